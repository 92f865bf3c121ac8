package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/agui"
	"github.com/turnbook/turnbook/pkg/internal/aisdk"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/batch"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/notify"
	openai "github.com/turnbook/turnbook/pkg/internal/responses"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const (
	healthPath  = "/healthz"
	openAPIPath = "/openapi.json"
	jsonType    = "application/json"
)

// schemaNames has the types whose name in the OpenAPI document is not their Go name. Generated clients are built on
// those names, so a type that is renamed gets a line here.
var schemaNames = map[reflect.Type]string{
	reflect.TypeFor[session.OwedEvent](): "NoticedEvent",
	reflect.TypeFor[batch.Summary]():     "Batch",
	reflect.TypeFor[batch.Counts]():      "BatchCounts",
	reflect.TypeFor[batch.Result]():      "BatchResult",
	reflect.TypeFor[agui.Input]():        "AGUIInput",
	reflect.TypeFor[agui.Message]():      "AGUIMessage",
	reflect.TypeFor[agui.Call]():         "AGUICall",
	reflect.TypeFor[agui.Tool]():         "AGUITool",
	reflect.TypeFor[agui.Context]():      "AGUIContext",
	reflect.TypeFor[agui.Resume]():       "AGUIResume",

	reflect.TypeFor[aisdk.Input]():         "ChatInput",
	reflect.TypeFor[aisdk.Message]():       "ChatMessage",
	reflect.TypeFor[aisdk.StoredMessage](): "StoredChatMessage",
	reflect.TypeFor[aisdk.Part]():          "ChatPart",
	reflect.TypeFor[aisdk.Tool]():          "ChatTool",
	reflect.TypeFor[aisdk.Approval]():      "ChatApproval",
	reflect.TypeFor[openai.Request]():      "OpenAIResponseInput",
	reflect.TypeFor[openai.Response]():     "OpenAIResponse",
}

func newRegistry() huma.Registry {
	return huma.NewMapRegistry("#/components/schemas/", func(t reflect.Type, hint string) string {
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		return cmp.Or(schemaNames[t], huma.DefaultSchemaNamer(t, hint))
	})
}

func openAPIConfig() huma.Config {
	bearer := func(description string) *huma.SecurityScheme {
		return &huma.SecurityScheme{Type: "http", Scheme: "bearer", Description: description}
	}
	return huma.Config{
		OpenAPI: &huma.OpenAPI{
			OpenAPI: "3.1.0",
			Info:    &huma.Info{Title: "Turnbook", Version: "1", Description: "Durable AI-agent turns."},
			// Relative, so that it keeps an API Gateway stage's prefix.
			Servers: []*huma.Server{{URL: "."}},
			Components: &huma.Components{
				Schemas: newRegistry(),
				SecuritySchemes: map[string]*huma.SecurityScheme{
					auth.OperatorKey:   bearer("May do everything, for any tenant."),
					auth.TenantKey:     bearer("May use its scopes, in its tenant."),
					auth.SessionToken:  bearer("May use its scopes, in its session."),
					auth.CallbackToken: bearer("May post the result of its one async call."),
				},
			},
		},
		Formats:                      huma.DefaultFormats,
		DefaultFormat:                jsonType,
		RejectUnknownQueryParameters: true,
	}
}

// Health is the answer of a server that is up.
type Health struct {
	Status string `json:"status" enum:"ok"`
}

func (s *Server) health(context.Context, *struct{}) (*reply[Health], error) {
	if s.CheckStorage != nil {
		if err := s.CheckStorage(); err != nil {
			return nil, newProblem(http.StatusInsufficientStorage, "storage_full", err.Error())
		}
	}
	return ok(Health{"ok"}, nil)
}

func (s *Server) routeMeta(api huma.API) {
	route(api, operation("health", http.MethodGet, healthPath, "Check that the server is up"), s.health)

	document := sync.OnceValues(func() (json.RawMessage, error) { return json.Marshal(api.OpenAPI()) })
	route(api, operation("openapi", http.MethodGet, openAPIPath, "Read this document"),
		func(context.Context, *struct{}) (*reply[json.RawMessage], error) { return ok(document()) })
}

// finishOpenAPI lets responses gain fields later. Requests stay closed, so that a misspelt field is refused.
func finishOpenAPI(document *huma.OpenAPI) {
	documentOpenAIErrors(document)
	documentNotifications(document)
	for name, schema := range document.Components.Schemas.Map() {
		isRequest := strings.HasSuffix(name, "Request") || name == "Fallback"
		if !isRequest && schema.AdditionalProperties == false {
			schema.AdditionalProperties = nil
		}
	}
}

func documentOpenAIErrors(document *huma.OpenAPI) {
	problem := map[string]*huma.MediaType{jsonType: {Schema: schemaOf[OpenAIProblem](document.Components.Schemas)}}
	for path, item := range document.Paths {
		for _, op := range []*huma.Operation{item.Get, item.Post, item.Delete} {
			if op != nil && openAIPaths.MatchString(path) {
				op.Responses["default"] = &huma.Response{Description: "Error", Content: problem}
			}
		}
	}
}

func documentNotifications(document *huma.OpenAPI) {
	body := &huma.MediaType{Schema: schemaOf[notify.Notification](document.Components.Schemas)}
	document.Webhooks = map[string]*huma.PathItem{"notification": {Post: &huma.Operation{
		OperationID: "notify",
		Summary:     "What a target gets",
		Description: "A queue or an event bus gets the same JSON. A webhook's request is signed as Standard Webhooks says.",
		RequestBody: &huma.RequestBody{Required: true, Content: map[string]*huma.MediaType{jsonType: body}},
		Responses:   map[string]*huma.Response{"2XX": {Description: "The target has taken it."}},
	}}}
}

func schemaOf[T any](registry huma.Registry) *huma.Schema {
	return registry.Schema(reflect.TypeFor[T](), true, "")
}

// responses documents an operation's successful statuses, which share one type of body, and its error response.
func responses[T any](api huma.API, descriptions map[int]string) map[string]*huma.Response {
	registry := api.OpenAPI().Components.Schemas
	all := map[string]*huma.Response{
		"default": {
			Description: "Error",
			Content:     map[string]*huma.MediaType{problemType: {Schema: schemaOf[Problem](registry)}},
		},
	}
	for status, description := range descriptions {
		all[strconv.Itoa(status)] = &huma.Response{
			Description: description, Content: map[string]*huma.MediaType{jsonType: {Schema: schemaOf[T](registry)}},
		}
	}
	return all
}

// allowNull documents object fields that may be null, which huma's tags cannot say.
func allowNull(schema *huma.Schema, fields ...string) *huma.Schema {
	for _, name := range fields {
		if object := schema.Properties[name]; object.Ref != "" {
			schema.Properties[name] = &huma.Schema{
				Description: object.Description,
				AnyOf:       []*huma.Schema{{Ref: object.Ref}, {Type: "null"}},
			}
		}
	}
	return schema
}

// Event is a ledger event, documented as one shape for each type.
type Event event.Event

// Schema makes an Event a huma.SchemaProvider.
func (Event) Schema(registry huma.Registry) *huma.Schema {
	ev := &huma.Schema{Description: "Later versions may add types, which readers should skip."}
	for _, data := range event.Registered {
		ev.OneOf = append(ev.OneOf, &huma.Schema{
			Title: data.EventType(), Type: huma.TypeObject, Required: []string{"seq", "type", "time", "data"},
			Properties: map[string]*huma.Schema{
				"seq":     {Type: huma.TypeInteger, Format: "int64", Description: "Counts from 1 in each session, without a gap."},
				"type":    {Type: huma.TypeString, Enum: []any{data.EventType()}},
				"time":    {Type: huma.TypeString, Format: "date-time"},
				"turn_id": {Type: huma.TypeString},
				"data":    registry.Schema(reflect.TypeOf(data), true, ""),
			},
		})
	}
	registry.Map()["Event"] = ev
	return &huma.Schema{Ref: "#/components/schemas/Event"}
}
