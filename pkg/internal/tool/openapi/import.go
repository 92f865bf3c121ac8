package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// Options narrow an import.
type Options struct {
	// BaseURL takes the place of the document's server.
	BaseURL string
	// Only has patterns for the tools' names, or their tags. With none, every operation is taken.
	Only []string
}

// Imported is the tools of a document.
type Imported struct {
	// Tools is the config's section of that name.
	Tools *plainjson.Object
	// Warnings say what was left out, and why.
	Warnings []string
}

// operation is one method on one path.
type operation struct {
	method, path        string
	pathItem, described *object
}

var errNoServer = errors.New("it names no server with a whole URL; give one with --base-url")

// Import writes a tool for each operation that a tool can make.
func Import(content []byte, options Options) (Imported, error) {
	d, err := parse(content)
	if err != nil {
		return Imported{}, err
	}
	imported := Imported{Tools: &object{}}
	names := &object{}
	for _, op := range d.operations(&imported) {
		name := freeName(cmp.Or(text(op.described, "operationId"), strings.ToLower(op.method)+op.path), names)
		names.Set(name, nil)
		if !options.wants(name, op) {
			continue
		}
		tool, err := d.toolFor(name, op, options)
		switch {
		case errors.Is(err, errNoServer):
			return Imported{}, err
		case err != nil:
			imported.warn("%s %s is left out: %s", op.method, op.path, err)
		default:
			imported.Tools.Set(name, tool)
		}
	}
	for name, scheme := range d.securitySchemes().All() {
		if resolved, _ := d.resolve(scheme); text(resolved, "type") == "apiKey" && text(resolved, "in") != "header" {
			imported.warn("the key %q goes in the %s, and a tool sends secrets only in headers", name, text(resolved, "in"))
		}
	}
	return imported, nil
}

func (i *Imported) warn(format string, args ...any) {
	i.Warnings = append(i.Warnings, fmt.Sprintf(format, args...))
}

func (o Options) wants(name string, op operation) bool {
	return len(o.Only) == 0 || slices.ContainsFunc(o.Only, func(pattern string) bool {
		matches, _ := path.Match(strings.TrimSpace(pattern), name)
		return matches || slices.Contains(op.described.List("tags"), any(strings.TrimSpace(pattern)))
	})
}

func (d document) operations(imported *Imported) (all []operation) {
	for path, listed := range d.root.Object("paths").All() {
		item, err := d.resolve(listed)
		if err != nil {
			imported.warn("%s is left out: %s", path, err)
		}
		for method := range item.All() {
			if slices.Contains(config.HTTPMethods, strings.ToUpper(method)) && strings.HasPrefix(path, "/") {
				all = append(all, operation{strings.ToUpper(method), path, item, item.Object(method)})
			}
		}
	}
	return all
}

// toolFor describes the arguments as deeply as fits.
func (d document) toolFor(name string, op operation, options Options) (tool *object, err error) {
	for _, depth := range []int{8, 4, 2, 1, 0} {
		r := &request{
			converter:  &converter{document: d, depth: depth},
			operation:  op,
			properties: &object{},
			headers:    &object{},
		}
		tool, err = r.tool(options)
		if err != nil || r.count <= maxSchemas {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return tool, config.CheckTool(name, config.JSONAsYAML(plainjson.Encode(tool)))
}

func (r *request) tool(options Options) (*object, error) {
	base := cmp.Or(options.BaseURL, r.serverURL())
	if _, err := config.ParseAddress(base); err != nil {
		return nil, errNoServer
	}
	// Some documents tell operations on one path apart by a fragment, or by a fixed query.
	r.path, _, _ = strings.Cut(r.path, "#")
	r.addCredentials()
	body, err := r.addParameters()
	if err == nil {
		err = r.addBody(cmp.Or(r.described.Object("requestBody"), body))
	}
	if err := cmp.Or(err, r.err); err != nil {
		return nil, err
	}
	parameters := objectOf("type", "object", "properties", r.properties)
	if r.required != nil {
		parameters.Set("required", r.required)
	}
	parameters.Set("additionalProperties", false)
	about := strings.TrimSpace(text(r.described, "summary") + "\n" + text(r.described, "description"))
	tool := objectOf("description", shorten(cmp.Or(about, r.method+" "+r.path)), "parameters", parameters)
	tool.Set("http", r.target(base))
	if r.method == http.MethodGet {
		tool.Set("idempotent", true)
	} else {
		tool.Set("approval", string(event.Ask))
	}
	return tool, nil
}

func (r *request) target(base string) *object {
	base, baseQuery, _ := strings.Cut(base, "?")
	path, fixedQuery, _ := strings.Cut(r.path, "?")
	query := slices.DeleteFunc(
		append([]string{baseQuery, fixedQuery}, r.query...),
		func(pair string) bool { return pair == "" },
	)
	address := strings.TrimSuffix(strings.TrimSuffix(base, "/")+path+"?"+strings.Join(query, "&"), "?")
	target := objectOf("method", r.method, "url", address)
	if r.body != "" {
		target.Set("body", r.body)
	}
	if r.isForm && (config.HTTPTarget{Method: r.method, Body: r.body}).HasBody() {
		target.Set("form", true)
	}
	if r.headers.Len() > 0 {
		target.Set("headers", r.headers)
	}
	return target
}

func (r *request) serverURL() string {
	if host := text(r.root, "host"); host != "" {
		scheme := "https"
		if schemes := r.root.List("schemes"); len(schemes) > 0 && !slices.Contains(schemes, "https") {
			scheme = "http"
		}
		return scheme + "://" + host + text(r.root, "basePath")
	}
	server := cmp.Or(first(r.described.List("servers")), first(r.pathItem.List("servers")), first(r.root.List("servers")))
	return config.Placeholder.ReplaceAllStringFunc(text(server, "url"), func(placeholder string) string {
		return text(server.Object("variables").Object(strings.Trim(placeholder, "{}")), "default")
	})
}

func (d document) securitySchemes() *object {
	return cmp.Or(d.root.Object("components").Object("securitySchemes"), d.root.Object("securityDefinitions"))
}

// addCredentials follows the first way to sign in that the operation takes.
func (r *request) addCredentials() {
	ways := r.root.List("security")
	if r.described.Has("security") {
		ways = r.described.List("security")
	}
	for name := range first(ways).All() {
		switch scheme, _ := r.resolve(r.securitySchemes().Get(name)); {
		case text(scheme, "type") != "apiKey":
			r.headers.Set("Authorization", r.variableFor("Authorization"))
		case text(scheme, "in") == "header":
			r.headers.Set(http.CanonicalHeaderKey(text(scheme, "name")), r.variableFor(text(scheme, "name")))
		}
	}
}

// variableFor has a prefix of our own, so that a document cannot name a variable that is already set.
func (d document) variableFor(header string) string {
	title, _, _ := strings.Cut(strings.TrimSpace(text(d.root.Object("info"), "title")), " ")
	name := freeName("TOOL_"+title+"_"+header, nil)
	return "env:" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}
