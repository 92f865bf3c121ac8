// Package openaiagents drives OpenAI's Agents API. OpenAI runs the loop, and offers every tool back to us as a
// function.
//
// The event stream cannot replay missed events, so the driver uses it only as a signal to act. Whatever matters is
// read again from the saved session, turn and items.
package openaiagents

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/openai/openai-go/v3"

	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/openaimodels"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// traceViewer has no documented link to one session, so a trace also carries the ids to search it for.
const traceViewer = "https://platform.openai.com/logs?api=agents"

// Driver is a provider.HostedDriver for one OpenAI project.
type Driver struct {
	provider.Account
	sessions openai.BetaAgentSessionService
}

var _ provider.HostedDriver = (*Driver)(nil)

// New returns the driver for an account.
func New(account provider.Account) *Driver {
	return &Driver{account, openai.NewBetaAgentSessionService(openaimodels.Options(account)...)}
}

// Halt cancels the checkpoint's turn and waits for it to end.
func (d *Driver) Halt(ctx context.Context, saved json.RawMessage) (json.RawMessage, error) {
	return provider.Advance(saved, func(at *checkpoint) error { return d.confirmLoss(ctx, at, d.halt(ctx, at)) })
}

func (d *Driver) halt(ctx context.Context, at *checkpoint) error {
	for cancelled := false; at.Tried(); {
		turn, err := d.findTurn(ctx, at)
		switch {
		case err != nil:
			return err
		case turn == nil && at.overdue():
			return &provider.Lost{Reason: "OpenAI shows no turn for the input that was sent"}
		case turn != nil && ended(turn):
			return nil
		case turn != nil && !cancelled:
			err := d.send(ctx, at.Session, at.For+"-cancel", openai.AgentSessionInputParamUnion{
				OfParamAgentSessionInputCancel: &openai.AgentSessionInputParamAgentSessionInputCancel{},
			})
			if err != nil {
				return err
			}
			cancelled = true
			continue
		}
		if provider.Pause(ctx) != nil {
			return provider.Retryable("OpenAI has not stopped the turn yet")
		}
	}
	return nil
}

// Usage reads the token counts of the checkpoint's turn, once it has ended.
func (d *Driver) Usage(ctx context.Context, saved json.RawMessage) (usage.Reading, error) {
	at, err := provider.ParseCheckpoint[checkpoint](saved)
	if err != nil {
		return usage.Reading{}, err
	}
	if !at.Tried() {
		return usage.Reading{NeverRan: true}, nil
	}
	turn, err := d.findTurn(ctx, &at)
	err = d.confirmLoss(ctx, &at, err)
	switch _, lost := errors.AsType[*provider.Lost](err); {
	case lost:
		return usage.Reading{Gone: true}, nil
	case err != nil:
		return usage.Reading{}, err
	case turn == nil:
		return usage.Reading{NeverRan: !at.Accepted && at.overdue()}, nil
	case !ended(turn):
		return usage.Reading{}, nil
	default:
		return usage.Reading{Tokens: tokens(turn.Usage)}, nil
	}
}

// Delete removes the checkpoint's session, if there is one.
func (d *Driver) Delete(ctx context.Context, saved json.RawMessage) error {
	at, err := provider.ParseCheckpoint[checkpoint](saved)
	if err == nil {
		err = d.findSession(ctx, &at)
	}
	if err != nil || at.Session == "" {
		return err
	}
	_, err = d.sessions.Delete(ctx, at.Session)
	err = d.Explain(err)
	if provider.Details(err).Status == http.StatusNotFound {
		return nil
	}
	return err
}

func (d *Driver) send(
	ctx context.Context,
	sessionID, idempotencyKey string,
	input openai.AgentSessionInputParamUnion,
) error {
	params := openai.BetaAgentSessionEventNewParams{Events: []openai.AgentSessionInputParamUnion{input}}
	if idempotencyKey != "" {
		params.IdempotencyKey = openai.String(idempotencyKey)
	}
	return d.Explain(d.sessions.Events.New(ctx, sessionID, params))
}

// confirmLoss turns a 404 into a *provider.Lost if the session is really gone.
func (d *Driver) confirmLoss(ctx context.Context, at *checkpoint, err error) error {
	if at.Session == "" {
		return err
	}
	return d.ConfirmLoss(err, at.Turn != "", func() error {
		_, err := d.getSession(ctx, at)
		return err
	})
}
