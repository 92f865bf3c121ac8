package openaiagents

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/param"

	"github.com/turnbook/turnbook/pkg/internal/agents/openaiconfig"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// This file gets a turn's input to OpenAI exactly once.

// adopt handles a create request whose response was lost: it takes over the session, or makes sure that there is none.
func (r *run) adopt(ctx context.Context) error {
	if r.at.Session != "" || !r.at.Tried() {
		return nil
	}
	overdue := r.at.overdue()
	if err := r.findSession(ctx, &r.at); err != nil {
		return err
	}
	if r.at.Session != "" {
		r.stageCheckpoint()
		return nil
	}
	if !overdue {
		waiting := provider.Retryable("OpenAI did not confirm the new session; waiting to see whether it appears")
		waiting.After = min(provider.ListLag, time.Until(r.at.SendBy.Add(provider.ListLag)))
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
	var events *connection
	err = r.at.WriteAhead(ctx, r.host, r.stageCheckpoint, func(sending context.Context) (err error) {
		events, err = provider.Open(sending, r.Account, func(ctx context.Context) eventStream {
			return r.sessions.NewStreaming(ctx, params)
		})
		if err != nil {
			return err
		}
		return r.awaitSession(sending, events)
	})
	if failed := provider.Details(err); failed.Code == event.CodeModelUnavailable {
		err = provider.NoSuchModel(err, r.turn.Agent.Model)
	} else if failed.Status == http.StatusNotFound {
		err = provider.Final(failed.Message + "; check the provider's base_url, and that the project may use the Agents API")
	}
	if err == nil {
		err = r.host.Commit()
	}
	if err != nil && events != nil {
		events.Close()
	}
	return events, err
}

func (r *run) createParams() (params openai.BetaAgentSessionNewParams, _ error) {
	seed, err := r.host.Seed()
	if err != nil {
		return params, err
	}
	input, err := r.host.Input()
	if err != nil {
		return params, err
	}
	var messages []openai.AgentSessionInputMessageParam
	if seed != "" {
		messages = append(messages, userMessage(event.Part{Type: event.TextPart, Text: seed}))
	}
	r.at.CreateKey = rand.Text()
	agent := *r.turn.Agent
	agent.Tools = slices.Clone(agent.Tools)
	for i, tool := range agent.Tools {
		agent.Tools[i].ToolSpec = tool.Offered()
	}
	body := openaiconfig.Export(agent)
	body["input"] = append(messages, userMessage(input...))
	body["metadata"] = provider.Metadata(r.at.CreateKey, r.turn.Session)
	return param.Override[openai.BetaAgentSessionNewParams](body), nil
}

// awaitSession reads a create's stream as far as the new session's id.
func (r *run) awaitSession(ctx context.Context, events *connection) error {
	for {
		select {
		case e, open := <-events.Events:
			if !open {
				return events.Broken()
			}
			if e.Type == "agent.session.created" {
				r.model = e.Session.Agent.Model
				return provider.AdoptID(&r.at.Session, e.Session.ID)
			}
		case <-ctx.Done():
			return provider.Retryable("OpenAI did not confirm the new session in time")
		}
	}
}

// sendInput starts a turn in an existing session. It waits for the session to be idle, since input that is sent sooner
// would join the previous turn or be lost.
func (r *run) sendInput(ctx context.Context, saved *openai.AgentSession) (err error) {
	for deadline := time.Now().Add(provider.IdleTimeout); saved.Status != openai.AgentSessionStatusIdle; {
		if saved.Status == openai.AgentSessionStatusFailed {
			return r.sessionFailed(saved)
		}
		if time.Now().After(deadline) {
			return &provider.Lost{Reason: "OpenAI's session does not become idle"}
		}
		if err := provider.Pause(ctx); err != nil {
			return err
		}
		saved, err = r.getSession(ctx, &r.at)
		if err != nil {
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

// checkPendingInput handles input that was sent and has not become a turn.
func (r *run) checkPendingInput(ctx context.Context, saved *openai.AgentSession) error {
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
	return r.at.WriteAhead(ctx, r.host, r.stageCheckpoint, func(sending context.Context) error {
		return r.send(sending, r.at.Session, r.turn.ID, openai.AgentSessionInputParamUnion{
			OfParamAgentSessionInputMessage: &openai.AgentSessionInputParamAgentSessionInputMessage{
				Input: []openai.AgentSessionInputMessageParam{userMessage(input...)},
			},
		})
	})
}
