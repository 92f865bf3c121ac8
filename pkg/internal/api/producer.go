package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/session"
)

// producerMessage is what a producer puts on the intake queue.
type producerMessage struct {
	TurnRequest
	SessionID      string `json:"session_id"`
	Tenant         string `json:"tenant,omitempty"`
	IdempotencyKey string `json:"idempotency_key,omitempty"`
}

var producerSchema = sync.OnceValues(func() (huma.Registry, *huma.Schema) {
	registry := newRegistry()
	return registry, schemaOf[producerMessage](registry)
})

// Submit accepts a producer's message as a turn, by the rules of the HTTP API.
// A problem with a status below 500 is a refusal, which sending the message again would not change.
func (s *Server) Submit(ctx context.Context, messageID string, body []byte) *Problem {
	if err := s.submit(ctx, messageID, body); err != nil {
		return problemFor(ctx, err)
	}
	return nil
}

func (s *Server) submit(ctx context.Context, messageID string, body []byte) error {
	body, err := checkText(body)
	if err != nil {
		return err
	}
	var parsed any
	if err := json.Unmarshal(body, &parsed); err != nil {
		return invalid(http.StatusBadRequest, "", []error{&huma.ErrorDetail{Message: err.Error()}})
	}
	registry, schema := producerSchema()
	var result huma.ValidateResult
	path := huma.NewPathBuffer(nil, 0)
	path.Push("body")
	huma.Validate(registry, schema, path, huma.ModeWriteToServer, parsed, &result)
	var message producerMessage
	if len(result.Errors) > 0 || json.Unmarshal(body, &message) != nil {
		return invalid(http.StatusUnprocessableEntity, "the message is not a turn request", result.Errors)
	}

	ref := session.Ref{Tenant: cmp.Or(message.Tenant, session.DefaultTenant), ID: message.SessionID}
	key, keyErr := keyOrNew("idempotency_key", cmp.Or(message.IdempotencyKey, messageID))
	request, err := message.read()
	if err := cmp.Or(session.CheckID("tenant", ref.Tenant), session.CheckID("session_id", ref.ID), keyErr, err); err != nil {
		return err
	}
	_, err = s.accept(ctx, ref, key, request)
	return err
}
