package openaiagents

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/openai/openai-go/v3"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// run is one worker's part of one turn, over one connection.
type run struct {
	*Driver
	turn provider.Turn
	host provider.HostedHost
	at   checkpoint

	model     string
	delivered map[string]bool
	// previewable holds the messages whose first part began on this connection, so that no delta of theirs was missed.
	previewable map[string]bool
	// streamed holds the items that came on this connection, in case the saved items lag behind.
	streamed []item
	// Everything comes twice, in pieces and then whole, so the two are counted apart.
	pieces, finished provider.AnswerSize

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
		at = checkpoint{Session: at.Session, For: turn.ID}
	}
	r := &run{Driver: d, turn: turn, host: host, at: at, delivered: map[string]bool{}, previewable: map[string]bool{}}
	err = r.drive(ctx)
	return r.end, d.confirmLoss(ctx, &r.at, err)
}

func (r *run) drive(ctx context.Context) error {
	if err := r.adopt(ctx); err != nil {
		return err
	}
	var events *connection
	var err error
	created := r.at.Session == ""
	if created {
		events, err = r.create(ctx)
	} else {
		events, err = r.attach(ctx)
	}
	if err != nil {
		return err
	}
	defer events.Close()
	// The stream is opened before the saved state is read, so that no event is missed in between.
	if !created {
		if err := r.catchUp(ctx); err != nil {
			return err
		}
	}
	return r.follow(ctx, events)
}

func (r *run) stopped() bool { return r.end != nil || r.waiting }

// stageCheckpoint stages the checkpoint, and the turn's origin once both its id and its model are known.
func (r *run) stageCheckpoint() {
	r.host.Checkpoint(r.at)
	if r.at.Turn != "" && r.model != "" {
		trace := &session.Trace{URL: traceViewer, SessionID: r.at.Session, TurnID: r.at.Turn}
		r.host.SetOrigin(session.Origin{Model: r.model, Trace: trace})
	}
}

// catchUp reads what OpenAI has saved, acts on it, and sends whatever OpenAI is waiting for.
func (r *run) catchUp(ctx context.Context) error {
	saved, err := r.getSession(ctx, &r.at)
	if err != nil {
		return err
	}
	r.model = saved.Agent.Model
	if !r.at.Tried() {
		return r.sendInput(ctx, saved)
	}
	// After a round of tools the results are all that is missing, and reading every item again would be quadratic.
	if answered, err := r.deliverResults(ctx, saved); answered || err != nil {
		return err
	}

	// The turn is read before its items, so that an ended turn's items are complete.
	turn, err := r.findTurn(ctx, &r.at)
	if err != nil {
		return err
	}
	if turn == nil {
		return r.checkPendingInput(ctx, saved)
	}
	r.stageCheckpoint()
	if ended(turn) {
		return r.finish(ctx, turn)
	}
	if err := r.readItems(ctx); err != nil {
		return err
	}
	if saved.Status == openai.AgentSessionStatusFailed {
		return r.sessionFailed(saved)
	}
	if err := r.requestCalls(saved); err != nil || r.waiting {
		return err
	}
	return r.host.Commit()
}

func (r *run) sessionFailed(saved *openai.AgentSession) error {
	return &provider.Lost{Reason: r.Scrub("OpenAI's session has failed: " + saved.Error), Begun: r.at.Turn != ""}
}

func (r *run) readItems(ctx context.Context) error {
	listed := map[string]bool{}
	var size provider.AnswerSize
	emit := func(saved item) {
		if payload := saved.payload(); payload != nil && !listed[saved.ID] && size.Err() == nil {
			listed[saved.ID] = true
			size.AddItem(saved.bytes)
			r.host.Emit(payload)
		}
	}
	if err := r.eachItem(ctx, &r.at, emit); err != nil {
		return err
	}
	for _, streamed := range r.streamed {
		emit(streamed)
	}
	return size.Err()
}

func (r *run) finish(ctx context.Context, turn *openai.Turn) error {
	if err := r.readItems(ctx); err != nil {
		return err
	}
	r.end = &provider.End{Failure: r.failure(turn), Usage: usage.Reading{Tokens: tokens(turn.Usage)}}
	// These errors are caused by the session's content, so every later turn in it would fail too.
	r.end.Lost = turn.Error.Code == "context_length_exceeded" || turn.Error.Code == "invalid_request"
	return nil
}

// functionCalls returns the required actions that are ours to answer.
func (r *run) functionCalls(saved *openai.AgentSession) (calls []openai.AgentSessionRequiredActionUnion) {
	for _, action := range saved.RequiredActions {
		if action.Type == "function_call" && action.TurnID == r.at.Turn {
			calls = append(calls, action)
		}
	}
	return calls
}

func (r *run) requestCalls(saved *openai.AgentSession) error {
	calls := r.functionCalls(saved)
	var size provider.AnswerSize
	for _, call := range calls {
		size.AddItem(len(call.RawJSON()))
	}
	if err := size.Err(); err != nil {
		return err
	}
	for _, call := range calls {
		if _, finished := r.host.Result(call.CallID); !finished {
			r.host.Call(provider.Call{ID: call.CallID, Name: call.Name, Arguments: arguments(call)})
			r.waiting = true
		}
	}
	return nil
}

// deliverResults sends the results that OpenAI waits for. It reports whether that answered every open call.
func (r *run) deliverResults(ctx context.Context, saved *openai.AgentSession) (answered bool, _ error) {
	calls := r.functionCalls(saved)
	answered = len(calls) > 0
	for _, call := range calls {
		result, finished := r.host.Result(call.CallID)
		if !finished || r.delivered[call.CallID] {
			answered = false
			continue
		}
		if err := r.deliver(ctx, call.CallID, result); err != nil {
			return false, err
		}
		r.delivered[call.CallID] = true
	}
	return answered, nil
}

// unregistered is part of OpenAI's error message for a result that was sent too soon.
const unregistered = "unknown pending tool call"

func textOnly(result event.Result) event.Result {
	return event.Result{Outcome: result.Outcome, Output: provider.WithoutAttachments(result.Output)}
}

func (r *run) deliver(ctx context.Context, callID string, result event.Result) error {
	send := func(result event.Result) error {
		return provider.Within(ctx, r.host, func(ctx context.Context) error {
			return r.send(ctx, r.at.Session, "", toolResult(r.at.Turn, callID, result))
		})
	}
	err := send(result)
	if provider.RefusedContent(err) && !provider.Details(err).Mentions(unregistered) && result.Blocks != nil {
		err = send(textOnly(result))
	}
	switch failed := provider.Details(err); {
	case failed.Status == http.StatusBadRequest && failed.Mentions(unregistered):
		return provider.Retryable("OpenAI has not registered the tool call yet")
	case failed.Status == http.StatusConflict:
		return r.checkConflict(ctx, callID, result, err)
	default:
		return err
	}
}

// checkConflict looks at what OpenAI holds for a call. A 409 alone does not say that our result arrived.
func (r *run) checkConflict(ctx context.Context, callID string, ours event.Result, conflict error) error {
	var held *string
	err := r.eachItem(ctx, &r.at, func(saved item) {
		if saved.Type == "function_call_output" && saved.CallID == callID {
			held = new(cmp.Or(strings.Join(saved.Error, ""), strings.Join(saved.Output, "")))
		}
	})
	switch {
	case err != nil:
		return err
	case held == nil:
		// The next try sends it again, or finds that the turn has ended.
		return conflict
	case *held != provider.ResultText(ours.Output) && *held != provider.ResultText(textOnly(ours).Output):
		return &provider.Lost{
			Reason: fmt.Sprintf("OpenAI's session holds another result for call %q than the tool gave", callID),
			Begun:  true,
		}
	default:
		return nil
	}
}
