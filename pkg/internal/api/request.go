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

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const (
	maxMetadataBytes = 16 << 10
	maxKeyBytes      = 256
	maxParts         = 100
)

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// TurnRequest asks for a turn, over HTTP or from a producer.
type TurnRequest struct {
	Input    Input            `json:"input"`
	Agent    string           `json:"agent,omitempty" maxLength:"128" doc:"Opens the session if it is new."`
	User     string           `json:"user,omitempty" doc:"The app's end user. It never changes."`
	IfBusy   session.IfBusy   `json:"if_busy,omitempty" enum:"queue,reject,interrupt" doc:"What to do if another turn has not ended. The default is queue."`
	Stream   bool             `json:"stream,omitempty" doc:"Asks for text deltas on the event stream."`
	Metadata session.Metadata `json:"metadata,omitempty"`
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

func (in Input) parts() ([]session.Part, error) {
	var text string
	if json.Unmarshal(in.RawMessage, &text) == nil {
		if strings.TrimSpace(text) == "" {
			return nil, session.Invalid("input", "it is empty; send some text")
		}
		return []session.Part{{Type: session.TextPart, Text: text}}, nil
	}
	var list []json.RawMessage
	if json.Unmarshal(in.RawMessage, &list) != nil || len(list) == 0 || len(list) > maxParts {
		return nil, session.Invalid("input", "send a string, or a list of 1 to %d parts", maxParts)
	}
	parts := make([]session.Part, len(list))
	for i, encoded := range list {
		var err error
		if parts[i], err = readPart(fmt.Sprintf("input[%d]", i), encoded); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

func readPart(field string, encoded json.RawMessage) (part session.Part, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&part); err != nil {
		return part, session.Invalid(field, "send {type: text, text} or {type: image, media_type, data}, all strings (%s)", shorten(err.Error()))
	}
	switch part.Type {
	case session.TextPart:
		if strings.TrimSpace(part.Text) == "" || part.MediaType+part.Data != "" {
			return part, session.Invalid(field+".text", "a text part needs text, and nothing else")
		}
	case session.ImagePart:
		image, err := base64.StdEncoding.DecodeString(part.Data)
		switch {
		case part.Text != "":
			return part, session.Invalid(field+".text", "an image has no text; send it as a part of its own")
		case !slices.Contains(imageTypes, part.MediaType):
			return part, session.Invalid(field+".media_type", "use one of: %s", strings.Join(imageTypes, ", "))
		case err != nil || len(image) == 0:
			return part, session.Invalid(field+".data", "send the image's bytes in standard base64, without a data: prefix")
		}
		// Encoding it again drops the line breaks that base64 tools add.
		part.Data = base64.StdEncoding.EncodeToString(image)
	default:
		return part, session.Invalid(field+".type", "use text or image")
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

// accept stores a turn. Without an idempotency key, every request is a new turn.
func (s *Server) accept(ctx context.Context, ref session.Ref, keyField, key string, request TurnRequest) (turnID string, _ error) {
	if len(key) > maxKeyBytes {
		return "", session.Invalid(keyField, "it is over the limit of %d bytes; use a hash of it", maxKeyBytes)
	}
	input, err := request.Input.parts()
	if err := cmp.Or(err, checkUser(request.User), normalizeMetadata(request.Metadata)); err != nil {
		return "", err
	}
	if len(request.Metadata) == 0 {
		request.Metadata = nil
	}
	turnID = session.TurnID(ref, cmp.Or(key, rand.Text()))
	_, err = s.Engine.Apply(ctx, ref, session.Accept{TurnID: turnID, Agents: s.Config.AgentNames(), Request: session.TurnRequest{
		Input: input, Agent: request.Agent, User: request.User, IfBusy: cmp.Or(request.IfBusy, session.Enqueue),
		Stream: request.Stream, Metadata: request.Metadata,
	}})
	return turnID, err
}
