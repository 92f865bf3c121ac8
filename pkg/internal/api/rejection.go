package api

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// maxEchoBytes keeps a refused message's copy from crowding its reason out of the notification.
const maxEchoBytes = 32 << 10

// report tells the targets of a refused message, and of its agent. It returns whether the message named one that
// listens, and so whether its producer will hear.
func (s *Server) report(ctx context.Context, messageID string, body []byte, problem *Problem) (heard bool, _ error) {
	// Whatever can be read of the message is used.
	var message struct {
		Tenant, Agent  string
		SessionID      string `json:"session_id"`
		IdempotencyKey string `json:"idempotency_key"`
		Metadata       session.Metadata
		Notify         []string
	}
	if checked, err := checkText(body, maxBodyValues); err == nil {
		_ = json.Unmarshal(checked, &message)
	}
	valid := func(id, otherwise string) string {
		if session.CheckID("", id) != nil {
			return otherwise
		}
		return id
	}
	ref := session.Ref{Tenant: valid(message.Tenant, session.DefaultTenant), ID: valid(message.SessionID, "")}
	rejection := &session.Rejection{IdempotencyKey: shorten(cmp.Or(message.IdempotencyKey, messageID))}
	if normalizeMetadata(message.Metadata) == nil {
		rejection.Metadata = message.Metadata
	}
	data := map[string]any{"error": problem, "message_id": messageID}
	if len(body) <= maxEchoBytes {
		data["message"] = string(body)
	}
	var err error
	if rejection.Data, err = plainjson.Marshal(data); err != nil {
		return false, err
	}

	targets := message.Notify
	if agent, err := s.agentFor(ctx, ref, message.Agent); err == nil {
		targets = slices.Concat(targets, agent.Notify)
	}
	event := session.NoticedEvent{Type: session.TurnRejected, NotificationID: session.NotificationID(ref, rejection.IdempotencyKey, problem.Code, string(body))}
	for _, subscription := range s.Config.For(ref.Tenant).Subscriptions(targets...) {
		if !subscription.Wants(session.TurnRejected) {
			continue
		}
		notice := session.NewNotice(ref, subscription.Target, []session.NoticedEvent{event}, s.Engine.Env())
		notice.Rejection = rejection
		if err := s.Engine.SaveNotice(ctx, notice, 0); err != nil {
			return false, err
		}
		heard = heard || slices.Contains(message.Notify, subscription.Target)
	}
	return heard, nil
}
