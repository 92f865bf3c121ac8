// Package anthropicsessions drives Anthropic's Managed Agents.
//
// The API has no turns and no idempotency keys. A turn is the part of a session's history from our message until the
// session is idle and waits for nothing. To learn whether a request took effect, the driver reads that history.
package anthropicsessions

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/anthropics/anthropic-sdk-go/v2/packages/param"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/anthropicmessages"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// messageLag is how long a message that was queued may stay out of the history.
const messageLag = 30 * time.Second

type object = map[string]any

var readTimeout = option.WithRequestTimeout(provider.ReadTimeout)

// checkpoint is all that the driver remembers between workers.
type checkpoint struct {
	Session string `json:"session,omitzero"`
	// Creating is saved before a session is created. A new session is idle, so one that we lose track of costs nothing.
	Creating creation `json:"creating,omitzero"`
	// Unseeded means that the session has had no message yet.
	Unseeded bool `json:"unseeded,omitzero"`
	// Web means that the session's network was opened for its web tools. An older session of such an agent lacks that.
	Web bool `json:"web,omitzero"`

	// For is our turn, to which the fields below belong.
	For string `json:"for"`
	provider.Sent
	// Prior is the session's last user message before ours, and Message ours.
	Prior   string `json:"prior,omitzero"`
	Message string `json:"message,omitzero"`
	// Absent counts the reads that found an idle session without our message.
	Absent int `json:"absent,omitzero"`
}

// Driver is a provider.HostedDriver for one Anthropic workspace.
type Driver struct {
	provider.Account
	sessions     anthropic.BetaSessionService
	agents       anthropic.BetaAgentService
	environments anthropic.BetaEnvironmentService
	provisions   *Provisions
}

var _ provider.HostedDriver = (*Driver)(nil)

// New returns the driver for an account.
func New(account provider.Account, provisions *Provisions) *Driver {
	options := anthropicmessages.Options(account)
	return &Driver{
		account, anthropic.NewBetaSessionService(options...), anthropic.NewBetaAgentService(options...),
		anthropic.NewBetaEnvironmentService(options...), provisions,
	}
}

// Halt interrupts the checkpoint's turn and waits for it to end.
func (d *Driver) Halt(ctx context.Context, saved json.RawMessage) (json.RawMessage, error) {
	return provider.Advance(saved, func(at *checkpoint) error { return d.confirmLoss(ctx, at, d.halt(ctx, at)) })
}

func (d *Driver) halt(ctx context.Context, at *checkpoint) error {
	for interrupted := false; at.Tried(); {
		state, err := d.readTurn(ctx, at)
		switch {
		case err != nil:
			return err
		case state.terminated || !state.begun && at.Overdue(messageLag):
			return &provider.Lost{Reason: "Anthropic's session has ended, or shows no turn for the message that was sent"}
		case state.over():
			return nil
		// An interrupt overtakes a message that is still queued, which would then run after all.
		case state.begun && !interrupted:
			if _, err := d.send(ctx, at, object{"type": "user.interrupt"}); err != nil {
				return err
			}
			interrupted = true
			continue
		}
		if provider.Pause(ctx) != nil {
			return provider.Retryable("Anthropic has not stopped the turn yet")
		}
	}
	return nil
}

// Usage adds up the model requests of the checkpoint's turn, once it has ended.
func (d *Driver) Usage(ctx context.Context, saved json.RawMessage) (usage.Reading, error) {
	at, err := provider.ParseCheckpoint[checkpoint](saved)
	if err != nil || !at.Tried() {
		return usage.Reading{NeverRan: err == nil}, err
	}
	state, err := d.readTurn(ctx, &at)
	err = d.confirmLoss(ctx, &at, err)
	switch _, lost := errors.AsType[*provider.Lost](err); {
	case lost:
		return usage.Reading{Gone: true}, nil
	case err != nil:
		return usage.Reading{}, err
	case state.over() || state.terminated:
		return state.usage(), nil
	default:
		return usage.Reading{NeverRan: at.Message == "" && at.Overdue(messageLag)}, nil
	}
}

// Delete removes the checkpoint's session, if there is one.
func (d *Driver) Delete(ctx context.Context, saved json.RawMessage) error {
	at, err := provider.ParseCheckpoint[checkpoint](saved)
	if err == nil {
		err = d.findSession(ctx, &at)
	}
	// A create request may run until its worker's lease ends, and its session may be listed later still.
	if err == nil && at.Session == "" && time.Since(at.Creating.At) < config.MaxLease+provider.ListLag {
		return provider.Retryable("a session that was not confirmed may still appear")
	}
	if err != nil || at.Session == "" {
		return err
	}
	_, err = d.sessions.Delete(ctx, at.Session, anthropic.BetaSessionDeleteParams{})
	err = d.Explain(err)
	if provider.Details(err).Status == http.StatusNotFound {
		return nil
	}
	return err
}

// send posts an event and returns it as Anthropic saved it. It returns none if the event answers a finished call.
func (d *Driver) send(ctx context.Context, at *checkpoint, sent object) ([]wireEvent, error) {
	answer, err := d.sessions.Events.Send(
		ctx,
		at.Session,
		param.Override[anthropic.BetaSessionEventSendParams](object{"events": []object{sent}}),
	)
	if err != nil {
		return nil, d.Explain(err)
	}
	var saved []wireEvent
	for _, echo := range answer.Data {
		saved = append(saved, parseEvent(echo.RawJSON()))
	}
	return saved, nil
}

// confirmLoss turns a 404 into a *provider.Lost if the session is really gone.
func (d *Driver) confirmLoss(ctx context.Context, at *checkpoint, err error) error {
	if at.Session == "" {
		return err
	}
	return d.ConfirmLoss(err, at.Message != "", func() error {
		_, err := d.getSession(ctx, at)
		return err
	})
}
