package api

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// maxEchoBytes is the largest refused message that is copied into its notification. A larger one could leave no room
// for the reason.
const maxEchoBytes = 32 << 10

// notifyRejection sends turn.rejected to the targets of a refused message, and to those of its agent. It reports
// whether the message itself named a target that takes this event, so that its producer will find out.
func (s *Server) notifyRejection(
	ctx context.Context,
	messageID string,
	body []byte,
	problem *Problem,
) (producerNotified bool, _ error) {
	// Whatever can be read of the message is used.
	var message struct {
		Tenant, Agent, User string
		SessionID           string `json:"session_id"`
		IdempotencyKey      string `json:"idempotency_key"`
		Metadata            event.Metadata
		Notify              []string
	}
	if checked, err := checkText(body, maxBodyValues); err == nil {
		_ = json.Unmarshal(checked, &message)
	}
	valid := func(id, otherwise string) string {
		if ids.Check("", id) != nil {
			return otherwise
		}
		return id
	}
	ref := session.Ref{Tenant: valid(message.Tenant, ids.DefaultTenant), ID: valid(message.SessionID, "")}
	rejection := &session.Rejection{IdempotencyKey: apierr.Shorten(cmp.Or(message.IdempotencyKey, messageID))}
	if turns.NormalizeMetadata(message.Metadata) == nil {
		rejection.Metadata = message.Metadata
	}
	data := map[string]any{"error": problem, "message_id": messageID}
	// A message that cannot be read cannot be redacted either.
	if len(body) <= maxEchoBytes && !s.Redact.AppliesTo(config.Input) {
		data["message"] = string(body)
	}
	var err error
	rejection.Data, err = plainjson.Marshal(data)
	if err != nil {
		return false, err
	}

	targets := message.Notify
	if agent, err := s.Turns.Agent(ctx, ref, message.Agent); err == nil {
		targets = slices.Concat(targets, agent.Notify)
		message.Agent = agent.Name
	}
	if ids.CheckUser(message.User) != nil {
		message.User = ""
	}
	// The user is how an erasure finds the copy of the message.
	if message.User == "" && ref.ID != "" {
		snapshot, err := s.Engine.Ledger.Load(ctx, ref)
		if err != nil {
			return false, err
		}
		message.User = snapshot.User
	}
	ev := session.OwedEvent{
		Type:           event.TurnRejected,
		NotificationID: session.NotificationID(ref, rejection.IdempotencyKey, problem.Code, string(body)),
	}
	for _, subscription := range s.Config.For(ref.Tenant).Subscriptions(targets...) {
		if !subscription.Wants(event.TurnRejected) {
			continue
		}
		delivery := session.NewDelivery(ref, subscription.Target, []session.OwedEvent{ev}, s.Engine.Env())
		delivery.Rejection = rejection
		delivery.Agent = valid(message.Agent, "")
		delivery.User = message.User
		if err := s.Engine.SaveDelivery(ctx, delivery, 0); err != nil {
			return false, err
		}
		producerNotified = producerNotified || slices.Contains(message.Notify, subscription.Target)
	}
	return producerNotified, nil
}
