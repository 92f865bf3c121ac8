package httptool

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

const (
	jsonType = "application/json"
	formType = "application/x-www-form-urlencoded"
	// maxURLBytes is about what common servers take.
	maxURLBytes = 8 << 10
)

// Layout is a call's arguments, placed in a request.
type Layout struct {
	Method, URL string
	// ContentType is empty if there is no body.
	ContentType string
	Body        []byte
}

// LayOut places the arguments. Whatever they hold stays one value: it cannot change the host, leave its segment of the
// path, or add to the query. The error is for the model.
func LayOut(tool config.Tool, arguments json.RawMessage) (Layout, error) {
	target := tool.HTTP
	layout := Layout{Method: cmp.Or(target.Method, http.MethodPost), URL: target.URL}
	if target.InURL == nil && target.Body == "" && !target.Form && target.HasBody() {
		layout.ContentType = jsonType
		layout.Body = arguments
		return layout, nil
	}
	decoded, _ := plainjson.Decode(arguments)
	values, _ := decoded.(*plainjson.Object)
	address, _, _ := strings.Cut(target.URL, "#")
	pathTemplate, queryTemplate, _ := strings.Cut(address, "?")
	path, err := fillPath(pathTemplate, target.InURL, values)
	if err != nil {
		return layout, err
	}
	query := fillQuery(queryTemplate, target.InURL, values)
	rest := &plainjson.Object{}
	for name, value := range values.All() {
		if !slices.Contains(target.InURL, name) && name != target.Body {
			rest.Set(name, value)
		}
	}
	var body any = rest
	if target.Body != "" || !target.HasBody() {
		body = values.Get(target.Body)
		query, err = addToQuery(query, tool.ToolSpec, rest)
	}
	// Servers read a form's names as they do a query's, so the same ones are refused.
	if target.Form && target.Body == "" {
		_, err = addToQuery(slices.Clip(query), tool.ToolSpec, rest)
	}
	if target.HasBody() && body != nil {
		layout.ContentType, layout.Body = encodeBody(body, target.Form)
	}
	layout.URL = strings.TrimSuffix(path+"?"+strings.Join(query, "&"), "?")
	if len(layout.URL) > maxURLBytes {
		err = fmt.Errorf("they make a URL of over %d bytes", maxURLBytes)
	}
	return layout, err
}

// textOf is a value as a URL or a form has it.
func textOf(value any) string {
	if text, isText := value.(string); isText {
		return text
	}
	return string(plainjson.Encode(value))
}

// fill replaces the placeholders in one pass, so that braces in a value are not read as another.
func fill(template string, names []string, replace func(name string) string) string {
	return config.Placeholder.ReplaceAllStringFunc(template, func(placeholder string) string {
		if name := strings.Trim(placeholder, "{}"); slices.Contains(names, name) {
			return replace(name)
		}
		return placeholder
	})
}

func fillPath(template string, names []string, values *plainjson.Object) (path string, err error) {
	// net/http sends a path as it is written only if all of it is escaped. Otherwise it would turn %2F back into /.
	escaped := escapeAround(template, names)
	path = fill(escaped, names, func(name string) string {
		value := values.Get(name)
		switch value.(type) {
		case string, json.Number, bool:
			if text := textOf(value); text != "" && !climbs(text) {
				return url.PathEscape(text)
			}
		}
		err = fmt.Errorf(`%s goes in a path, so it must be a number, or text that is not empty and has no "." or ".." `+
			"between slashes", name)
		return ""
	})
	return path, err
}

// escapeAround escapes what a URL may not hold as it is, in the path of a template, except in its placeholders.
func escapeAround(template string, names []string) string {
	const mark = "\x00"
	var placeholders []string
	marked := fill(template, names, func(name string) string {
		placeholders = append(placeholders, "{"+name+"}")
		return mark
	})
	scheme, rest, _ := strings.Cut(marked, "://")
	host, path, hasPath := strings.Cut(rest, "/")
	if !hasPath {
		return template
	}
	escaped := scheme + "://" + host + "/"
	for i, literal := range strings.Split(path, mark) {
		if i > 0 {
			escaped += placeholders[i-1]
		}
		plain, _ := url.PathUnescape(literal)
		escaped += (&url.URL{Path: plain, RawPath: literal}).EscapedPath()
	}
	return escaped
}

// climbs looks between slashes too, since some servers decode those before they resolve a path.
func climbs(text string) bool {
	segments := strings.FieldsFunc(text, func(r rune) bool { return r == '/' || r == '\\' || r == ';' })
	return slices.Contains(segments, "..") || slices.Contains(segments, ".")
}

// fillQuery returns the query's pairs. One whose argument is absent is left out.
func fillQuery(template string, names []string, values *plainjson.Object) (pairs []string) {
	for pair := range strings.SplitSeq(template, "&") {
		key, value, _ := strings.Cut(pair, "=")
		if name := strings.Trim(value, "{}"); value == "{"+name+"}" && slices.Contains(names, name) {
			pairs = append(pairs, pairsOf(key, values.Get(name))...)
			continue
		}
		isWhole := pair != ""
		filled := fill(pair, names, func(name string) string {
			isWhole = isWhole && values.Get(name) != nil
			return url.QueryEscape(textOf(values.Get(name)))
		})
		if isWhole {
			pairs = append(pairs, filled)
		}
	}
	return pairs
}

// pairsOf repeats the key for each item of a list, and writes an object's members as key[member]. The key is escaped.
func pairsOf(key string, value any) (pairs []string) {
	switch value := value.(type) {
	case nil:
	case []any:
		for _, item := range value {
			pairs = append(pairs, key+"="+url.QueryEscape(textOf(item)))
		}
	case *plainjson.Object:
		pairs = formPairs(key, value)
	default:
		pairs = []string{key + "=" + url.QueryEscape(textOf(value))}
	}
	return pairs
}

// addToQuery takes only declared arguments. Any other might override a value that the operator has fixed.
func addToQuery(pairs []string, tool config.ToolSpec, values *plainjson.Object) ([]string, error) {
	for name, value := range values.All() {
		key := url.QueryEscape(name)
		isTaken := slices.ContainsFunc(pairs, func(pair string) bool { return strings.HasPrefix(pair, key+"=") })
		if isTaken || !tool.Declares(name) {
			return nil, fmt.Errorf("the tool takes no argument %.100q", name)
		}
		pairs = append(pairs, pairsOf(key, value)...)
	}
	return pairs, nil
}

func encodeBody(value any, asForm bool) (contentType string, _ []byte) {
	if asForm {
		return formType, []byte(strings.Join(formPairs("", value), "&"))
	}
	return jsonType, plainjson.Encode(value)
}

// formPairs writes what is nested as key[member] and key[0], as Rails and PHP read it. The key is escaped.
func formPairs(key string, value any) (pairs []string) {
	inner := func(name string) string {
		if key == "" {
			return url.QueryEscape(name)
		}
		return key + url.QueryEscape("["+name+"]")
	}
	switch value := value.(type) {
	case nil:
	case []any:
		for i, item := range value {
			pairs = append(pairs, formPairs(inner(fmt.Sprint(i)), item)...)
		}
	case *plainjson.Object:
		for name, member := range value.All() {
			pairs = append(pairs, formPairs(inner(name), member)...)
		}
	default:
		pairs = []string{key + "=" + url.QueryEscape(textOf(value))}
	}
	return pairs
}
