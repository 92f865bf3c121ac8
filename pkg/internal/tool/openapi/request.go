package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

const (
	formType     = "application/x-www-form-urlencoded"
	maxNameBytes = 64
)

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// freeName makes a name that models take, and that is not in an object yet.
func freeName(wanted string, taken *object) string {
	base := cmp.Or(strings.Trim(unsafeInName.ReplaceAllString(wanted, "_"), "_"), "unnamed")
	name := base[:min(len(base), maxNameBytes)]
	for n := 2; taken.Has(name); n++ {
		suffix := fmt.Sprint("_", n)
		name = base[:min(len(base), maxNameBytes-len(suffix))] + suffix
	}
	return name
}

// request gathers an operation's arguments, and where each goes.
type request struct {
	*converter
	operation
	properties *object
	required   []any
	query      []string
	headers    *object
	// body is the argument that is the whole body, if one is.
	body   string
	isForm bool
}

func (r *request) addArgument(wanted string, described *object, isRequired bool) (name string) {
	name = freeName(wanted, r.properties)
	r.properties.Set(name, described)
	if isRequired {
		r.required = append(r.required, name)
	}
	return name
}

// addParameters lets an operation's own override those of its path. It returns version 2's body, if there is one.
func (r *request) addParameters() (body *object, _ error) {
	parameters := &object{}
	for _, listed := range slices.Concat(r.pathItem.List("parameters"), r.described.List("parameters")) {
		parameter, err := r.resolve(listed)
		if err != nil {
			return nil, err
		}
		parameters.Set(text(parameter, "in")+" "+text(parameter, "name"), parameter)
	}
	r.path = config.Placeholder.ReplaceAllStringFunc(r.path, func(placeholder string) string {
		name := strings.Trim(placeholder, "{}")
		return "{" + r.addArgument(name, r.schemaOf(parameters.Object("path "+name)), true) + "}"
	})
	for _, listed := range parameters.All() {
		parameter := listed.(*object)
		var err error
		switch text(parameter, "in") {
		case "path":
		case "query":
			err = r.addToQuery(parameter)
		case "body":
			body = objectOf("required", parameter.Get("required"), "content", objectOf("application/json", parameter))
		case "formData":
			err = r.addToForm(parameter)
		default:
			err = r.addHeader(parameter)
		}
		if err != nil {
			return nil, err
		}
	}
	return body, nil
}

// schemaOf reads a parameter of version 3, or one of version 2, which is its own schema.
func (r *request) schemaOf(parameter *object) *object {
	described := r.convert(cmp.Or(parameter.Object("schema"), parameter, objectOf("type", "string")), 1)
	if description := text(parameter, "description"); description != "" {
		described.Set("description", shorten(description))
	}
	return described
}

var separators = map[string]string{
	"form": "commas", "csv": "commas", "spaceDelimited": "spaces", "ssv": "spaces", "pipeDelimited": "|", "pipes": "|",
}

func (r *request) addToQuery(parameter *object) error {
	key := text(parameter, "name")
	described := r.schemaOf(parameter)
	isRequired := parameter.Get("required") == true
	style := cmp.Or(text(parameter, "style"), "form")
	isJoined := parameter.Get("explode") == false || !parameter.Has("explode") && style != "form"
	if r.root.Has("swagger") {
		style = cmp.Or(text(parameter, "collectionFormat"), "csv")
		isJoined = style != "multi"
	}
	switch kind := described.Get("type"); {
	case kind == "array" && style == "deepObject":
		key += "[]"
	case kind == "array" && isJoined:
		hint := " Separate the values with " + cmp.Or(separators[style], "tabs") + "."
		described = objectOf("description", strings.TrimSpace(text(described, "description")+hint), "type", "string")
	case kind == "object" && style != "deepObject" && isRequired:
		return fmt.Errorf("its query parameter %q is an object, in a style that a tool cannot write", key)
	case kind == "object" && style != "deepObject":
		return nil
	}
	r.query = append(r.query, url.QueryEscape(key)+"={"+r.addArgument(text(parameter, "name"), described, isRequired)+"}")
	return nil
}

func (r *request) addToForm(parameter *object) error {
	name := text(parameter, "name")
	isRequired := parameter.Get("required") == true
	if parameter.Get("type") == "file" || freeName(name, r.properties) != name {
		if isRequired {
			return fmt.Errorf("its form has %q, which a tool cannot send", name)
		}
		return nil
	}
	r.isForm = true
	r.addArgument(name, r.schemaOf(parameter), isRequired)
	return nil
}

// addHeader takes only what is required. A model cannot set a header, so the config must give its value.
func (r *request) addHeader(parameter *object) error {
	name := http.CanonicalHeaderKey(text(parameter, "name"))
	isOurs := slices.Contains([]string{"Idempotency-Key", "Content-Type", "Content-Length", "Host"}, name)
	if parameter.Get("required") != true || isOurs || r.headers.Has(name) {
		return nil
	}
	if text(parameter, "in") != "header" {
		return fmt.Errorf("it needs the %s %q, which a tool cannot send", text(parameter, "in"), text(parameter, "name"))
	}
	described := r.schemaOf(parameter)
	value := text(described, "default")
	if choices := described.List("enum"); len(choices) == 1 {
		value, _ = choices[0].(string)
	}
	// A document must not be able to name one of the operator's secrets.
	if value == "" || secret.Value(value).IsReference() || config.NamesACredential(name) {
		value = r.variableFor(name)
	}
	r.headers.Set(name, value)
	return nil
}

func (r *request) addBody(given any) error {
	body, err := r.resolve(given)
	if body == nil || r.method == http.MethodGet {
		return err
	}
	var content *object
	for mediaType, described := range body.Object("content").All() {
		isJSON := strings.HasPrefix(mediaType, "application/json") || mediaType == "*/*"
		isOtherJSON := strings.HasSuffix(mediaType, "+json")
		if isJSON || content == nil && (isOtherJSON || strings.HasPrefix(mediaType, formType)) {
			content, _ = described.(*object)
			r.isForm = !isJSON && !isOtherJSON
			r.headers.Delete("Content-Type")
		}
		if isOtherJSON && content == described {
			r.headers.Set("Content-Type", mediaType)
		}
	}
	if content == nil && body.Object("content") != nil {
		return errors.New("its body is neither JSON nor a URL-encoded form")
	}
	described := r.convert(content.Get("schema"), 0)
	if !r.addFlat(described) {
		r.body = r.addArgument("body", described, body.Get("required") == true)
	}
	return nil
}

// addFlat makes each member of a body an argument, where it can, so that rules and limits can name them.
func (r *request) addFlat(body *object) bool {
	members := body.Object("properties")
	// The arguments of a DELETE go in its query, unless one is named as its body.
	needsName := r.method == http.MethodDelete && members.Len() > 0
	if members == nil || needsName || body.Has("anyOf") || body.Has("additionalProperties") {
		return false
	}
	for name := range members.All() {
		if freeName(name, r.properties) != name {
			return false
		}
	}
	for name, member := range members.All() {
		r.addArgument(name, member.(*object), slices.Contains(body.List("required"), any(name)))
	}
	return true
}
