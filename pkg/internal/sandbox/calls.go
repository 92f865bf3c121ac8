package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/gate"
)

// This file stands in for the tool worker and for the approvers.

// openCall is a call with all that it takes to move it on.
type openCall struct {
	session.Call
	head    session.Head
	request event.ToolRequested
	setting gate.Setting
	answer  Answer
}

// moveOn takes a call one state further, if it waits for a tool or a person.
func (p *player) moveOn(ctx context.Context, id string) error {
	head, err := p.runtime.Engine.Ledger.Head(ctx, p.ref)
	if err != nil || head.Call(id) == nil {
		return err
	}
	call := openCall{Call: *head.Call(id), head: head}
	call.request, err = p.runtime.Engine.Ledger.Request(ctx, head, call.Call)
	if err != nil {
		return err
	}
	call.setting, err = p.runtime.Turns.Setting(ctx, head, call.request)
	if err != nil {
		return err
	}
	if _, isKnown := p.answers[id]; !isKnown {
		p.answers[id] = p.answer(call.request)
	}
	call.answer = p.answers[id]
	switch {
	case call.State == session.AwaitingApproval && call.answer.Decision == "",
		call.State == session.AwaitingResult && call.answer.Result == nil:
		p.Unanswered[id] = true
		return nil
	case call.State == session.AwaitingApproval:
		return p.vote(ctx, call)
	case call.State == session.AwaitingResult:
		return p.postResult(ctx, call)
	case call.Startable(time.Now()):
		return p.start(ctx, call)
	default:
		return nil
	}
}

func (p *player) vote(ctx context.Context, call openCall) error {
	agent, err := p.runtime.Agents.Pinned(ctx, call.head.Active.Pin.Hash)
	if err != nil {
		return err
	}
	vote := session.ResolveApproval{
		CallID: call.ID, Decision: call.answer.Decision, Reason: call.answer.Reason, Repeats: call.Repeats,
		Voter: session.Voter{Root: fmt.Sprint("approver ", len(call.Votes))},
	}
	vote.Terms, _ = gate.Recheck(&agent.Agent, call.request, call.setting)
	if edit := call.answer.Edit; edit != nil && !gate.SameArguments(edit, call.request.Arguments) {
		vote.Edit, err = agent.Gate.Edit(call.request, edit, call.setting)
	}
	if err == nil {
		_, err = p.runtime.Engine.Apply(ctx, p.ref, vote)
	}
	// Nobody can say what a person whose edit is refused would have done instead.
	if isRefusal(err) {
		call.answer.Decision = ""
		p.answers[call.ID] = call.answer
		return nil
	}
	return err
}

func isRefusal(err error) bool {
	refusal, isRefused := errors.AsType[*apierr.Error](err)
	return isRefused && refusal.Code == "edit_refused"
}

// start has the engine check and reserve as it does for a real call. The call then waits for its result.
func (p *player) start(ctx context.Context, call openCall) error {
	agent, err := p.runtime.Agents.Of(ctx, call.head)
	if err != nil {
		return err
	}
	start := session.StartCall{
		CallID: call.ID, Owner: session.NewOwner(), Arguments: call.request.Arguments, Repeats: call.Repeats,
	}
	start.Terms, start.Instead = gate.Recheck(agent, call.request, call.setting)
	p.Terms[call.ID] = start.Terms
	start.Terms = p.asAt(start.Terms, call.answer.At)
	head, err := p.runtime.Engine.Apply(ctx, p.ref, start)
	started := head.Call(call.ID)
	if err != nil || started == nil || started.State != session.Started {
		return err
	}
	_, err = p.runtime.Engine.Apply(
		ctx,
		p.ref,
		session.FinishCall{Call: *started, Attempt: session.Attempt{ResultLater: true}},
	)
	return err
}

func (p *player) postResult(ctx context.Context, call openCall) error {
	result := *call.answer.Result
	hadNoEffect := result.Outcome == event.OutcomeDenied || result.Outcome == event.OutcomeCancelled
	_, err := p.runtime.Engine.Apply(
		ctx,
		p.ref,
		session.PostResult{CallID: call.ID, Result: result, NoEffect: hadNoEffect},
	)
	return err
}

// asAt moves a call's counters to the periods of another time. The engine's own clock would put a month's calls in one.
func (s *Sandbox) asAt(terms session.Terms, at time.Time) session.Terms {
	if at.IsZero() {
		return terms
	}
	terms.Limits = slices.Clone(terms.Limits)
	for i, limit := range terms.Limits {
		terms.Limits[i].Subject = ids.Digest(limit.Subject, limit.Period.Start(at).String())
		terms.Limits[i].Period = ""
	}
	if wide := terms.Dedupe; wide != nil {
		const longerThanAnyReplay = 365 * 24 * time.Hour
		id := ids.Digest(wide.ID, s.windows.since(*wide, at).String())
		terms.Dedupe = &session.WideDedupe{ID: id, For: longerThanAnyReplay}
	}
	return terms
}

// dedupeWindows knows since when each dedupe key has been held.
type dedupeWindows struct {
	mu     sync.Mutex
	starts map[string]time.Time
}

func (w *dedupeWindows) since(key session.WideDedupe, at time.Time) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.starts == nil {
		w.starts = map[string]time.Time{}
	}
	if !at.Before(w.starts[key.ID].Add(key.For)) {
		w.starts[key.ID] = at
	}
	return w.starts[key.ID]
}
