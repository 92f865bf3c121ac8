package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/recording"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const (
	// lookEvery is how often a turn is looked at when nothing has woken its player. There is no reconciler.
	lookEvery = 250 * time.Millisecond
	// maxProviderErrors ends a turn that a server would go on retrying until its timeout.
	maxProviderErrors = 5
	// usageTimeout is how long to wait for usage that comes after the turn's end.
	usageTimeout = time.Minute
)

// Turn is a turn to play.
type Turn struct {
	Request session.TurnRequest
	// Script, if set, is what a scripted agent does.
	Script []config.ScriptedStep
	// Answer is asked once about each call that the gate does not stop at once.
	Answer func(event.ToolRequested) Answer
}

// Answer is what the people and the tool do with a call.
type Answer struct {
	// At is when the call is taken to be made, for the periods of limits and dedupe keys.
	At time.Time
	// Order says which of a step's calls comes to the gate first.
	Order int64
	// Instead, if set, is asked just before the call would start. A result from it ends the call, and takes no limit.
	Instead func(session.Terms) *event.Result
	// Decision is the approvers', if they are asked. Edit is all of the arguments, if they change any.
	Decision event.Verdict
	Reason   string
	Edit     json.RawMessage
	// Result is the tool's, if the call is let through. If it or a needed Decision is missing, the turn stops there.
	Result *event.Result
	// Metadata, if set, is what the session's has become by the time of the result.
	Metadata event.Metadata
}

// Played is a turn that has been played.
type Played struct {
	*recording.Turn
	// Unanswered has the calls, by id, at which the turn was stopped. If an edit was refused, the value says why.
	Unanswered map[string]string
	// Replaced is the set of calls that Answer.Instead ended.
	Replaced map[string]bool
}

// player is one turn in play.
type player struct {
	*Session
	Played
	id      string
	answer  func(event.ToolRequested) Answer
	answers map[string]Answer
}

// Play runs a turn to its end.
func (s *Session) Play(ctx context.Context, turn Turn) (Played, error) {
	s.scripts.Store(s.ref, turn.Script)
	defer s.scripts.Delete(s.ref)
	changed, stopWatching := s.runtime.Engine.Watch(s.ref, nil)
	defer stopWatching()
	turn.Request.Kind = event.MessageTurn
	id, err := s.runtime.Turns.Accept(ctx, turns.Submission{Ref: s.ref, Request: turn.Request, FrontTools: s.frontTools})
	if err != nil {
		return Played{}, err
	}
	p := &player{Session: s, id: id, answer: turn.Answer, answers: map[string]Answer{}}
	p.Unanswered = map[string]string{}
	p.Replaced = map[string]bool{}
	for {
		if isOver, err := p.advance(ctx); isOver || err != nil {
			return p.Played, err
		}
		select {
		case <-changed:
		case <-time.After(lookEvery):
		case <-ctx.Done():
			return Played{}, ctx.Err()
		}
	}
}

func (p *player) advance(ctx context.Context) (isOver bool, _ error) {
	e := p.runtime.Engine
	head, err := e.Apply(ctx, p.ref, session.Tick{})
	if err != nil {
		return false, err
	}
	if !head.IsUnfinished(p.id) {
		return p.finish(ctx, head)
	}
	if failure := head.Stream.LastError; failure != nil && head.Stream.Retries >= maxProviderErrors {
		return false, fmt.Errorf("the provider keeps failing: %s", failure.Message)
	}
	if head.Active == nil {
		return false, nil
	}
	mayMove := func(call session.Call) bool {
		_, isUnanswered := p.Unanswered[call.ID]
		return !isUnanswered && call.State != session.AwaitingOriginal
	}
	if calls := head.Active.Calls; len(calls) == 0 || slices.ContainsFunc(calls, mayMove) {
		return false, p.moveCalls(ctx, head)
	}
	_, err = e.Apply(ctx, p.ref, session.Cancel{TurnID: p.id})
	return false, err
}

// finish reads the turn, once its usage is known and its provider has stopped.
func (p *player) finish(ctx context.Context, head session.Head) (isOver bool, _ error) {
	records := p.runtime.Engine.Ledger
	record, err := records.Turn(ctx, head, p.id)
	if err != nil {
		return false, err
	}
	isSettling := record.Usage().Status == usage.Pending || head.Halting()
	if isSettling && time.Since(record.EndedAt) < usageTimeout {
		return false, nil
	}
	var events []event.Event
	for ev, err := range records.Events(ctx, head, record.AcceptedSeq, head.Seq) {
		if err != nil {
			return false, err
		}
		events = append(events, ev)
	}
	p.Turn, err = recording.TurnOf(events)
	if p.Turn == nil && record.Error != nil {
		err = fmt.Errorf("the turn could not start: %s", record.Error.Message)
	}
	return true, err
}
