package scenario

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/api"
)

// documented is the OpenAPI document, with every response's schema compiled.
type documented struct {
	Paths map[string]map[string]struct {
		Responses map[string]struct {
			Content map[string]any
			Stream  any `json:"x-event-stream"`
		}
	}
	routes  *http.ServeMux
	schemas map[string]*jsonschema.Schema
}

var openAPI = sync.OnceValues(func() (*documented, error) {
	recorder := httptest.NewRecorder()
	new(api.Server).Handler().ServeHTTP(recorder, &http.Request{Method: "GET", URL: &url.URL{Path: "/openapi.json"}})
	d := &documented{routes: http.NewServeMux(), schemas: map[string]*jsonschema.Schema{}}
	compiler := jsonschema.NewCompiler()
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(recorder.Body.Bytes()))
	if err := cmp.Or(
		err,
		json.Unmarshal(recorder.Body.Bytes(), d),
		compiler.AddResource("urn:openapi", document),
	); err != nil {
		return nil, err
	}
	escape := func(name string) string { return url.PathEscape(strings.ReplaceAll(name, "/", "~1")) }
	for path, operations := range d.Paths {
		for method, operation := range operations {
			route := strings.ToUpper(method) + " " + path
			d.routes.Handle(route, http.NotFoundHandler())
			for status, response := range operation.Responses {
				if response.Stream != nil {
					d.schemas[route+status+"text/event-stream"] = &jsonschema.Schema{}
				}
				for mediaType := range response.Content {
					location := fmt.Sprintf(
						"urn:openapi#/paths/%s/%s/responses/%s/content/%s/schema",
						escape(path),
						method,
						status,
						escape(mediaType),
					)
					d.schemas[route+status+mediaType], err = compiler.Compile(location)
					if err != nil {
						return nil, err
					}
				}
			}
		}
	}
	return d, nil
})

// checkAgainstOpenAPI holds every response in the suite to the document.
func checkAgainstOpenAPI(w *world, method, path string, r response) {
	w.Helper()
	d, err := openAPI()
	require.NoError(w, err)
	address, err := url.Parse(path)
	require.NoError(w, err)
	_, route := d.routes.Handler(&http.Request{Method: method, URL: address})
	if route == "" {
		require.GreaterOrEqual(w, r.StatusCode, 400, "an undocumented route answered")
		return
	}
	status := strconv.Itoa(r.StatusCode)
	if r.StatusCode == http.StatusNoContent {
		_, path, _ := strings.Cut(route, " ")
		require.Contains(w, d.Paths[path][strings.ToLower(method)].Responses, status)
		return
	}
	if r.StatusCode >= 400 {
		status = "default"
	}
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	schema := d.schemas[route+status+mediaType]
	require.NotNil(w, schema, "%s does not document %d %s", route, r.StatusCode, r.Header.Get("Content-Type"))
	if mediaType != "application/json" && mediaType != "application/problem+json" {
		return
	}
	body, err := jsonschema.UnmarshalJSON(bytes.NewReader(r.body))
	require.NoError(w, err)
	require.NoError(w, schema.Validate(body), route)
}
