package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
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

// moveCalls takes the open calls one after another, each as far as it goes.
func (p *player) moveCalls(ctx context.Context, head session.Head) error {
	calls := slices.Clone(head.Active.Calls)
	for _, call := range calls {
		if _, isKnown := p.answers[call.ID]; isKnown {
			continue
		}
		request, err := p.runtime.Engine.Ledger.Request(ctx, head, call)
		if err != nil {
			return err
		}
		p.answers[call.ID] = p.answer(request)
	}
	slices.SortStableFunc(calls, func(a, b session.Call) int {
		return cmp.Compare(p.answers[a.ID].Order, p.answers[b.ID].Order)
	})
	for _, call := range calls {
		for seq := int64(0); ; {
			head, err := p.runtime.Engine.Ledger.Head(ctx, p.ref)
			if err != nil {
				return err
			}
			if head.Seq == seq || head.Call(call.ID) == nil {
				break
			}
			seq = head.Seq
			if err := p.moveOn(ctx, head, *head.Call(call.ID)); err != nil {
				return err
			}
		}
	}
	return nil
}

// moveOn takes a call one state further, if it waits for a tool or a person.
func (p *player) moveOn(ctx context.Context, head session.Head, open session.Call) (err error) {
	if _, isUnanswered := p.Unanswered[open.ID]; isUnanswered {
		return nil
	}
	call := openCall{Call: open, head: head, answer: p.answers[open.ID]}
	call.request, err = p.runtime.Engine.Ledger.Request(ctx, head, open)
	if err != nil {
		return err
	}
	call.setting, err = p.runtime.Turns.Setting(ctx, head, call.request)
	awaitsResult := call.State == session.AwaitingResult || call.State == session.AwaitingResolution
	switch {
	case err != nil:
		return err
	case call.State == session.AwaitingApproval && call.answer.Decision == "", awaitsResult && call.answer.Result == nil:
		p.Unanswered[call.ID] = ""
		return nil
	case call.State == session.AwaitingApproval:
		return p.vote(ctx, call)
	case awaitsResult:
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
	if edit := call.editedArguments(); !gate.SameArguments(edit, call.request.Arguments) {
		vote.Edit, err = agent.Gate.Edit(call.request, edit, call.setting)
	}
	if err == nil {
		_, err = p.runtime.Engine.Apply(ctx, p.ref, vote)
	}
	// Nobody can say what a person whose edit is refused would have done instead.
	if refusal, isRefused := errors.AsType[*apierr.Error](err); isRefused && refusal.Code == session.CodeEditRefused {
		p.Unanswered[call.ID] = fmt.Sprintf("The edit to %s is refused: %s.", call.answer.Edit, refusal.Message)
		return nil
	}
	return err
}

// editedArguments keeps the bound ones, which no approver can change.
func (c openCall) editedArguments() json.RawMessage {
	var present, edited map[string]json.RawMessage
	if json.Unmarshal(c.answer.Edit, &edited) != nil || json.Unmarshal(c.request.Arguments, &present) != nil {
		return c.request.Arguments
	}
	for _, name := range c.request.Bound {
		edited[name] = present[name]
	}
	encoded, _ := plainjson.Marshal(edited)
	return encoded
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
	if start.Instead == nil && call.answer.Instead != nil {
		start.Instead = call.answer.Instead(start.Terms)
		p.Replaced[call.ID] = start.Instead != nil
	}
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
	if call.answer.Metadata != nil {
		if err := p.setMetadata(ctx, call.head, call.answer.Metadata); err != nil {
			return err
		}
	}
	result := *call.answer.Result
	// The ledger does not say whether a call that failed gave its share of a limit back. Most do.
	hadNoEffect := result.Outcome != event.OutcomeOK && result.Outcome != event.OutcomeUnknown
	_, err := p.runtime.Engine.Apply(
		ctx,
		p.ref,
		session.PostResult{CallID: call.ID, Result: result, NoEffect: hadNoEffect},
	)
	return err
}
