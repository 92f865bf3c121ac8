package openaiagents

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"time"

	"github.com/openai/openai-go/v3"

	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// This file gets a turn's input to OpenAI exactly once.

// idlePatience is how long a new turn waits for the session to be idle, before it takes a new one instead.
const idlePatience = 30 * time.Second

// adopt settles a create whose answer was never seen: it takes over the session, or makes sure that there is none.
func (r *run) adopt(ctx context.Context) error {
	if r.at.Session != "" || !r.at.sent() {
		return nil
	}
	overdue := r.at.overdue()
	if err := r.findSession(ctx, &r.at); err != nil {
		return err
	}
	if r.at.Session != "" {
		r.note()
		return nil
	}
	if !overdue {
		waiting := provider.Passing("OpenAI did not confirm the new session; waiting to see whether it appears")
		waiting.After = min(listLag, time.Until(r.at.SendBy.Add(listLag)))
		return waiting
	}
	r.at = checkpoint{For: r.turn.ID}
	return nil
}

// create opens a session with the input, seeded with the conversation so far.
func (r *run) create(ctx context.Context) (*connection, error) {
	params, err := r.createParams()
	if err != nil {
		return nil, err
	}
	r.at.CreateKey = params.Metadata[createKeyName]
	var events *connection
	err = r.writeAhead(ctx, func(sending context.Context) (err error) {
		events, err = r.connect(sending, func(ctx context.Context) *eventStream { return r.sessions.NewStreaming(ctx, params) })
		if err != nil {
			return err
		}
		return r.awaitSession(sending, events)
	})
	if failed := details(err); failed.status == http.StatusNotFound && failed.cause.Code == session.CodeModelUnavailable {
		failed.cause.Message += ", which is " + r.turn.Agent.Model
	} else if failed.status == http.StatusNotFound {
		failed.cause.Message += "; check the provider's base_url, and that the project may use the Agents API"
	}
	if err == nil {
		err = r.host.Commit()
	}
	if err != nil && events != nil {
		events.close()
	}
	return events, err
}

func (r *run) createParams() (params openai.BetaAgentSessionNewParams, _ error) {
	transcript, err := r.host.Transcript()
	if err != nil {
		return params, err
	}
	input, err := r.host.Input()
	if err != nil {
		return params, err
	}
	var messages []openai.AgentSessionInputMessageParam
	if seed := transcript.Seed(); seed != "" {
		messages = append(messages, userMessage(session.Part{Type: session.TextPart, Text: seed}))
	}
	return openai.BetaAgentSessionNewParams{
		Environment: openai.EnvironmentParamUnion{OfParamNone: &openai.EnvironmentParamNone{}},
		Agent:       agentParams(r.turn.Agent),
		Input:       openai.BetaAgentSessionNewParamsInputUnion{OfArrayOfInputMessages: append(messages, userMessage(input...))},
		Metadata: map[string]string{
			createKeyName: rand.Text(), "turnbook_tenant": r.turn.Session.Tenant, "turnbook_session": r.turn.Session.ID,
		},
	}, nil
}

// awaitSession reads a create's stream as far as the new session's id.
func (r *run) awaitSession(ctx context.Context, events *connection) error {
	for {
		select {
		case event, open := <-events.events:
			if !open {
				return r.disconnected(events)
			}
			if event.Type == "agent.session.created" {
				r.model = event.Session.Agent.Model
				return adoptID(&r.at.Session, event.Session.ID)
			}
		case <-ctx.Done():
			return provider.Passing("OpenAI did not confirm the new session in time")
		}
	}
}

// sendInput starts a turn in an existing session. Sent any sooner than idle, the input would steer the last turn or be lost.
func (r *run) sendInput(ctx context.Context, saved *openai.AgentSession) (err error) {
	for patience := time.Now().Add(idlePatience); saved.Status != openai.AgentSessionStatusIdle; {
		if saved.Status == openai.AgentSessionStatusFailed {
			return r.sessionFailed(saved)
		}
		if time.Now().After(patience) {
			return &provider.Lost{Reason: "OpenAI's session does not become idle"}
		}
		if err := pause(ctx); err != nil {
			return err
		}
		if saved, err = r.getSession(ctx, &r.at); err != nil {
			return err
		}
	}
	prior, err := r.firstRootTurn(ctx, r.at.Session, openai.BetaAgentSessionTurnListParamsOrderDesc, "")
	if err != nil {
		return err
	}
	if prior != nil {
		r.at.Prior = prior.ID
	}
	return r.sendMessage(ctx)
}

// chaseInput acts on input that was sent and has not become a turn.
func (r *run) chaseInput(ctx context.Context, saved *openai.AgentSession) error {
	switch {
	case saved.Status == openai.AgentSessionStatusFailed:
		return r.sessionFailed(saved)
	case !r.at.Accepted:
		return r.sendMessage(ctx)
	case r.at.overdue():
		return &provider.Lost{Reason: "OpenAI accepted the input and started no turn"}
	default:
		return nil
	}
}

// sendMessage may be repeated, because its idempotency key is our turn's id.
func (r *run) sendMessage(ctx context.Context) error {
	input, err := r.host.Input()
	if err != nil {
		return err
	}
	return r.writeAhead(ctx, func(sending context.Context) error {
		return r.send(sending, r.at.Session, r.turn.ID, openai.AgentSessionInputParamUnion{
			OfParamAgentSessionInputMessage: &openai.AgentSessionInputParamAgentSessionInputMessage{
				Input: []openai.AgentSessionInputMessageParam{userMessage(input...)},
			},
		})
	})
}

// writeAhead commits the intent to send the input, sends it, and notes what became of it.
// A cancel or a hand-off does not interrupt the request, since that would only leave its fate unknown.
func (r *run) writeAhead(ctx context.Context, send func(context.Context) error) (err error) {
	firstSend := !r.at.sent()
	if r.at.SendBy, err = r.host.SendBy(); err != nil {
		return err
	}
	r.note()
	if err := r.host.Intend(); err != nil {
		return err
	}
	sending, cancel := context.WithDeadline(context.WithoutCancel(ctx), r.at.SendBy)
	defer cancel()
	err = send(sending)

	failed := details(err)
	if failed.notSent && firstSend {
		r.at = checkpoint{Session: r.at.Session, For: r.turn.ID}
		r.note()
		return cmp.Or(r.host.Retract(), err)
	}
	if err == nil || failed.status != 0 && failed.status != http.StatusGatewayTimeout {
		r.at.SendBy, r.at.Accepted = time.Now().UTC().Truncate(time.Millisecond), err == nil
		r.note()
	}
	return err
}
