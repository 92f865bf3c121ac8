package anthropicsessions

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/anthropicmessages"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

type streamed = anthropic.BetaManagedAgentsStreamSessionEventsUnion

// run is one worker's part of one turn, over one connection.
type run struct {
	*Driver
	turn provider.Turn
	host provider.HostedHost
	at   checkpoint

	// state is the turn so far, from our message on.
	state turnState
	// sent holds the answers that were sent recently. resumed is set if Anthropic did not already have one of them.
	sent    map[string]bool
	resumed bool
	// previewable holds the messages that began on this connection, so that no delta of theirs was missed.
	previewable map[string]bool
	previewed   provider.AnswerSize
	// stagedUsage is the last usage that was staged, as JSON.
	stagedUsage string

	// A run stops with an end, or to wait for tools.
	end     *provider.End
	waiting bool
}

// Run starts or resumes a turn.
func (d *Driver) Run(ctx context.Context, turn provider.Turn, host provider.HostedHost) (*provider.End, error) {
	at, err := provider.ParseCheckpoint[checkpoint](turn.Checkpoint)
	if err != nil {
		return nil, err
	}
	if at.For != turn.ID {
		at = checkpoint{
			Session: at.Session, Creating: at.Creating, Unseeded: at.Unseeded && !at.Tried(), Web: at.Web, For: turn.ID,
		}
	}
	if at.Session != "" && !at.Tried() && !at.Web && opensForWebTools(turn.Agent.Bypass) {
		return nil, &provider.Lost{Reason: "Anthropic's session has no network for its web tools"}
	}
	r := &run{Driver: d, turn: turn, host: host, at: at, sent: map[string]bool{}, previewable: map[string]bool{}}
	r.state = buildState(nil)
	err = r.drive(ctx)
	return r.end, d.confirmLoss(ctx, &r.at, err)
}

func (r *run) stageCheckpoint() { r.host.Checkpoint(r.at) }

func (r *run) drive(ctx context.Context) error {
	if r.at.Session == "" {
		if err := r.ensureSession(ctx); err != nil {
			return err
		}
	}
	opening, cancel := context.WithTimeout(ctx, provider.ReadTimeout)
	defer cancel()
	connection, err := provider.Open(opening, r.Account, func(ctx context.Context) provider.EventStream[streamed] {
		return r.sessions.Events.StreamEvents(ctx, r.at.Session,
			anthropic.BetaSessionEventStreamParams{EventDeltas: []anthropic.BetaManagedAgentsDeltaType{"agent.message"}})
	})
	if err != nil {
		return err
	}
	defer connection.Close()

	// The stream is opened before the history is read, so that no event is missed in between.
	quiet := time.NewTimer(provider.QuietPeriod)
	defer quiet.Stop()
	for err = r.catchUp(ctx); err == nil && r.end == nil && !r.waiting; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-quiet.C:
			clear(r.sent)
			err = r.catchUp(ctx)
		case e, open := <-connection.Events:
			if !open {
				return connection.Broken()
			}
			err = r.handle(ctx, parseEvent(e.RawJSON()))
		}
		quiet.Reset(provider.QuietPeriod)
	}
	return err
}

func (r *run) handle(ctx context.Context, e wireEvent) error {
	switch {
	case e.Type == "event_start":
		r.previewable[e.Event.ID] = e.Event.Type == "agent.message"
		r.previewed.AddItem(len(e.Event.ID))
	case e.Type == "event_delta" && r.previewable[e.EventID]:
		r.previewed.Add(len(e.Delta.Content.Text))
		r.host.Delta(e.EventID, e.Delta.Content.Text)
	case e.ID == "" || r.state.seen[e.ID]:
	// A deleted session has no history left to read.
	case e.Type == "session.deleted" && r.state.begun:
		r.state.take(e)
		return r.act(ctx, true)
	// What stops a run is confirmed from the history, in case the stream has left something out.
	case e.Type == "session.status_idle", e.Type == "session.status_terminated", e.Type == "session.deleted":
		return r.catchUp(ctx)
	case r.state.begun || e.ID == r.at.Message && e.ProcessedAt != nil:
		r.state.take(e)
		return r.act(ctx, false)
	}
	return r.previewed.Err()
}

// catchUp reads what Anthropic has saved, acts on it, and sends whatever Anthropic is waiting for.
func (r *run) catchUp(ctx context.Context) error {
	saved, err := r.getSession(ctx, &r.at)
	if err != nil {
		return err
	}
	r.host.SetOrigin(session.Origin{Model: saved.model})
	if !r.at.Tried() {
		return r.sendFirst(ctx, saved)
	}
	known := r.at
	events, err := r.readEvents(ctx, &r.at)
	if r.at != known {
		r.stageCheckpoint()
	}
	if err != nil {
		return err
	}
	r.state = buildState(events)
	if !r.state.begun {
		return r.checkPendingMessage(ctx, saved)
	}
	r.state.terminated = r.state.terminated || saved.terminated
	return r.act(ctx, true)
}

// act stages what has happened. It also answers calls, waits or ends the turn, but only if the state is complete: read
// from the history, and not pieced together from the stream. Until then it leaves out the calls that are ours to run,
// so that a round is recorded together.
func (r *run) act(ctx context.Context, complete bool) error {
	if err := r.state.size.Err(); err != nil {
		return err
	}
	// Going over every output at each event would be quadratic.
	outputs := r.state.takeTouched()
	if complete {
		outputs = r.state.outputs
	}
	// The answers that are sent below change r.state, but what follows is decided on the state before them.
	state := r.state
	waiting := false
	r.resumed = false
	for _, e := range outputs {
		if e.Type == "agent.message" {
			r.host.Emit(event.Message{MessageID: e.ID, Role: event.AssistantRole, Text: textOf(e.Content)})
			continue
		}
		call := r.callOf(e, state)
		abandoned := call.Result == nil && (state.terminated || state.interrupted)
		postponed := !complete && !call.Remote
		if abandoned || postponed {
			continue
		}
		r.host.Call(call)
		if complete && !state.terminated {
			waits, err := r.answer(ctx, e, call)
			if err != nil {
				return err
			}
			waiting = waiting || waits
		}
	}
	figures, _ := json.Marshal(state.tokens)
	if state.tokens != (usage.Tokens{}) && string(figures) != r.stagedUsage {
		r.stagedUsage = string(figures)
		r.host.AddUsage(state.usage())
	}
	switch {
	// Even an end_turn does not end our turn while a call is open.
	case waiting:
		r.waiting = true
	case complete && (state.terminated || state.over() && !r.resumed):
		r.end = state.end(r.Account)
		if state.duplicate {
			slog.WarnContext(ctx, "Anthropic's session got a second message during the turn, so it will not be used again")
		}
	default:
		return r.host.Commit()
	}
	return nil
}

// sendFirst sends the turn's input once the session is idle. Any sooner, the message would be refused (while the
// session waits for something) or queued (while it runs).
func (r *run) sendFirst(ctx context.Context, saved savedSession) (err error) {
	for deadline := time.Now().Add(provider.IdleTimeout); !saved.idle || saved.terminated; {
		if saved.terminated || time.Now().After(deadline) {
			return &provider.Lost{Reason: "Anthropic's session has ended, or does not become idle"}
		}
		if err := provider.Pause(ctx); err != nil {
			return err
		}
		saved, err = r.getSession(ctx, &r.at)
		if err != nil {
			return err
		}
	}
	if !r.at.Unseeded {
		if err := r.findPrior(ctx, &r.at); err != nil {
			return err
		}
	}
	err = r.sendMessage(ctx)
	// An old session may be waiting for someone else, or be at its budget. A new one will take the message.
	if provider.Details(err).Status == http.StatusBadRequest && !r.at.Unseeded {
		return &provider.Lost{Reason: err.Error()}
	}
	return err
}

// checkPendingMessage handles a message that was sent and has not been processed. One read that lacks the message
// proves nothing, so it acts only on the second.
func (r *run) checkPendingMessage(ctx context.Context, saved savedSession) error {
	switch {
	case saved.terminated:
		return &provider.Lost{Reason: "Anthropic's session has ended"}
	case !saved.idle || !r.at.Overdue(messageLag):
		return nil
	case r.at.Absent == 0:
		r.at.Absent++
		r.stageCheckpoint()
		return nil
	case r.at.Accepted:
		return &provider.Lost{Reason: "Anthropic accepted the message and started no turn"}
	default:
		r.at.Absent = 0
		return r.sendMessage(ctx)
	}
}

func (r *run) sendMessage(ctx context.Context) error {
	parts, err := r.host.Input()
	if err != nil {
		return err
	}
	var content []object
	if r.at.Unseeded {
		seed, err := r.host.Seed()
		if err != nil {
			return err
		}
		if seed != "" {
			content = append(content, object{"type": "text", "text": seed})
		}
	}
	for _, part := range parts {
		content = append(content, anthropicmessages.Block(part))
	}
	return r.at.WriteAhead(ctx, r.host, r.stageCheckpoint, func(ctx context.Context) error {
		saved, err := r.send(ctx, &r.at, object{"type": userMessage, "content": content})
		if len(saved) > 0 {
			r.at.Message = saved[0].ID
		}
		return err
	})
}
