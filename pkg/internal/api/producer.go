package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// producerMessage is what a producer puts on the intake queue.
type producerMessage struct {
	TurnRequest
	SessionID      string   `json:"session_id"`
	Tenant         string   `json:"tenant,omitempty"`
	IdempotencyKey string   `json:"idempotency_key,omitempty"`
	Notify         []string `json:"notify,omitempty"`
}

var producerSchema = sync.OnceValues(func() (huma.Registry, *huma.Schema) {
	registry := newRegistry()
	return registry, schemaOf[producerMessage](registry)
})

// Submit accepts a producer's message as a turn, by the rules of the HTTP API.
// A problem with a status below 500 is a refusal, which sending the message again would not change. reported then says
// whether it is on its way to a target that the message named.
func (s *Server) Submit(ctx context.Context, messageID string, body []byte) (problem *Problem, reported bool) {
	ctx = db.WithPatience(ctx, throttlingPatience)
	err := s.submit(ctx, messageID, body)
	if err == nil {
		return nil, false
	}
	problem = problemFor(ctx, err)
	if problem.Status >= http.StatusInternalServerError {
		return problem, false
	}
	reported, err = s.notifyRejection(ctx, messageID, body, problem)
	if err != nil {
		return problemFor(ctx, err), false
	}
	return problem, reported
}

func (s *Server) submit(ctx context.Context, messageID string, body []byte) error {
	body, err := checkText(body, maxBodyValues)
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

	ref := session.Ref{Tenant: cmp.Or(message.Tenant, ids.DefaultTenant), ID: message.SessionID}
	key := cmp.Or(message.IdempotencyKey, messageID)
	request, err := message.read()
	err = cmp.Or(
		ids.Check("tenant", ref.Tenant),
		ids.Check("session_id", ref.ID),
		turns.CheckKey("idempotency_key", key),
		err,
	)
	if err != nil {
		return err
	}
	request.Notify = message.Notify
	_, err = s.Turns.Accept(ctx, turns.Submission{Ref: ref, Key: key, Request: request})
	return err
}
