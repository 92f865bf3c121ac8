package api

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schema"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

const (
	maxMetadataBytes = 16 << 10
	maxKeyBytes      = 256
	maxParts         = 100
	maxSchemaBytes   = 64 << 10
)

const batchPriority = "batch"

// TurnRequest asks for a turn, over HTTP or from a producer.
type TurnRequest struct {
	Input        Input            `json:"input"`
	Agent        string           `json:"agent,omitempty" maxLength:"128" doc:"Opens the session if it is new."`
	User         string           `json:"user,omitempty" doc:"The app's end user. It never changes."`
	IfBusy       session.IfBusy   `json:"if_busy,omitempty" enum:"queue,reject,interrupt" doc:"What to do if another turn has not ended. The default is queue."`
	Stream       bool             `json:"stream,omitempty" doc:"Asks for text deltas on the event stream."`
	Priority     string           `json:"priority,omitempty" enum:"interactive,batch" doc:"A batch turn uses queues of its own, with capped concurrency."`
	Metadata     session.Metadata `json:"metadata,omitempty"`
	OutputSchema json.RawMessage  `json:"output_schema,omitempty" doc:"A JSON Schema that the answer must match. The turn then has output_json, or fails with invalid_output."`
}

// Input is a string or a list of parts, still as JSON.
type Input struct{ json.RawMessage }

// Schema makes an Input a huma.SchemaProvider. The choice is documented in an extension, which huma does not check:
// it would say only that no choice matched, where parts names the field.
func (Input) Schema(registry huma.Registry) *huma.Schema {
	return &huma.Schema{Extensions: map[string]any{"oneOf": []*huma.Schema{
		{Type: huma.TypeString}, {Type: huma.TypeArray, Items: schemaOf[session.Part](registry), MaxItems: new(maxParts)},
	}}}
}

func (in Input) parts(field string) ([]session.Part, error) {
	var text string
	if json.Unmarshal(in.RawMessage, &text) == nil {
		if strings.TrimSpace(text) == "" {
			return nil, session.Invalid(field, "it is empty; send some text")
		}
		return []session.Part{{Type: session.TextPart, Text: text}}, nil
	}
	var list []json.RawMessage
	if json.Unmarshal(in.RawMessage, &list) != nil || len(list) == 0 || len(list) > maxParts {
		return nil, session.Invalid(field, "send a string, or a list of 1 to %d parts", maxParts)
	}
	parts := make([]session.Part, len(list))
	for i, encoded := range list {
		var err error
		if parts[i], err = readPart(fmt.Sprintf("%s[%d]", field, i), encoded); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

func readPart(field string, encoded json.RawMessage) (part session.Part, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&part); err != nil {
		return part, session.Invalid(field, "send {type: text, text} or {type: image or document, media_type, data}, all strings (%s)", shorten(err.Error()))
	}
	switch part.Type {
	case session.TextPart:
		if strings.TrimSpace(part.Text) == "" || part.MediaType+part.Data != "" {
			return part, session.Invalid(field+".text", "a text part needs text, and nothing else")
		}
	case session.ImagePart, session.DocumentPart:
		content, err := base64.StdEncoding.DecodeString(part.Data)
		switch {
		case part.Text != "":
			return part, session.Invalid(field+".text", "this part has no text; send that as a part of its own")
		case !slices.Contains(session.MediaTypes[part.Type], part.MediaType):
			return part, session.Invalid(field+".media_type", "use one of: %s", strings.Join(session.MediaTypes[part.Type], ", "))
		case err != nil || len(content) == 0:
			return part, session.Invalid(field+".data", "send the bytes in standard base64, without a data: prefix")
		case part.MediaType == session.PlainText && (!utf8.Valid(content) || len(bytes.TrimSpace(content)) == 0):
			return part, session.Invalid(field+".data", "a text document must be UTF-8, and not blank")
		}
		// Encoding it again drops the line breaks that base64 tools add.
		part.Data = base64.StdEncoding.EncodeToString(content)
	default:
		return part, session.Invalid(field+".type", "use text, image or document")
	}
	return part, nil
}

func checkUser(user string) error {
	if user == "" {
		return nil
	}
	return session.CheckID("user", user)
}

// normalizeMetadata makes equal metadata equal in bytes, so that a repeated request is recognised.
func normalizeMetadata(metadata session.Metadata) (err error) {
	size := 0
	for key, value := range metadata {
		if size += len(key) + len(value); size > maxMetadataBytes {
			return session.Invalid("metadata", "it is over the limit of 16 KiB; keep the rest in your own store")
		}
		if metadata[key], err = plainjson.Canonical(value); err != nil {
			return err
		}
	}
	return nil
}

func readOutputSchema(document json.RawMessage) (json.RawMessage, error) {
	if document == nil || string(document) == "null" {
		return nil, nil
	}
	if len(document) > maxSchemaBytes {
		return nil, session.Invalid("output_schema", "it is over the limit of 64 KiB; shorten it")
	}
	if _, err := schema.Compile(document); err != nil {
		return nil, session.Invalid("output_schema", "this is not a valid JSON Schema; correct it: %s", shorten(err.Error()))
	}
	return plainjson.Canonical(document)
}

func (r TurnRequest) read() (session.TurnRequest, error) {
	input, inputErr := r.Input.parts("input")
	outputSchema, schemaErr := readOutputSchema(r.OutputSchema)
	err := cmp.Or(inputErr, schemaErr, checkUser(r.User), normalizeMetadata(r.Metadata))
	if len(r.Metadata) == 0 {
		r.Metadata = nil
	}
	return session.TurnRequest{
		Kind: session.MessageTurn, Input: input, OutputSchema: outputSchema, Agent: r.Agent, User: r.User,
		IfBusy: cmp.Or(r.IfBusy, session.Enqueue), Stream: r.Stream, Metadata: r.Metadata, Batch: r.Priority == batchPriority,
	}, err
}

func checkKey(field, key string) error {
	if len(key) > maxKeyBytes {
		return session.Invalid(field, "it is over the limit of %d bytes; use a hash of it", maxKeyBytes)
	}
	return nil
}

// agentFor finds the agent that a request names, or else its session's.
func (s *Server) agentFor(ctx context.Context, ref session.Ref, name string) (*config.Agent, error) {
	if name == "" {
		snapshot, err := s.Engine.Ledger.Load(ctx, ref)
		if name = snapshot.Agent; err != nil || name == "" {
			return nil, cmp.Or(err, error(session.NoSession(ref).About("agent")))
		}
	}
	return s.Agents.Find(ctx, ref.Tenant, name)
}

// accept stores a turn. Without a key, it is a new one.
func (s *Server) accept(ctx context.Context, ref session.Ref, key string, request session.TurnRequest, frontTools string) (turnID string, _ error) {
	agent, unfit := s.agentFor(ctx, ref, request.Agent)
	document := slices.IndexFunc(request.Input, func(part session.Part) bool { return part.Type == session.DocumentPart })
	if unfit == nil && document >= 0 && !agent.Provider.Can().Documents {
		unfit = session.Invalid(fmt.Sprintf("input[%d].type", document), "a provider of kind %s takes no documents; send text", agent.Provider.Kind)
	}
	accept := session.Accept{TurnID: session.TurnID(ref, cmp.Or(key, rand.Text())), Key: key, Request: request, Unfit: unfit, FrontTools: frontTools}
	if unfit == nil {
		accept.Notify = s.Config.Subscriptions(slices.Concat(agent.Notify, request.Notify)...)
		accept.ForChild, accept.Span = agent.Provider.Can().Child, telemetry.PlanTurnSpan(ctx, *agent)
	}
	_, err := s.Engine.Apply(ctx, ref, accept)
	return accept.TurnID, err
}
