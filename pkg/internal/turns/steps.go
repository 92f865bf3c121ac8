package turns

import (
	"context"
	"math"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/agents"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// This file rebuilds what a turn sent to its model. No request is stored: each follows from the ledger and the pin.

// Step is one of a turn's model calls.
type Step struct {
	// Seq is the event with the model's response, or the turn's failure if there was none. Where the provider runs the
	// loop, a turn has one step, and it is the turn's start.
	Seq        int64
	IsAnswered bool
	// model counts the fallbacks so far, and rounds the responses with calls.
	model, rounds int
	fresh         bool
}

// Steps is what a turn has asked so far.
type Steps struct {
	// AgentVersion is empty, and Agent nil, if the turn has not started.
	AgentVersion string
	Agent        *config.Agent
	All          []Step

	reader       *ledger.Reader
	turnID       string
	accepted     event.TurnAccepted
	instructions string
}

// Steps finds a turn's steps. The summaries that a compaction asks for are not among them.
func (s *Service) Steps(ctx context.Context, head session.Head, turn *session.Turn) (*Steps, error) {
	steps := &Steps{reader: s.Engine.Ledger.Reader(head), turnID: turn.ID}
	startedSeq, err := steps.find(ctx, turn.AcceptedSeq)
	if err != nil || startedSeq == 0 {
		return steps, err
	}
	pinned, err := s.Agents.Pinned(ctx, steps.AgentVersion)
	if err != nil {
		return nil, err
	}
	steps.Agent = &pinned.Agent
	switch {
	case steps.accepted.Kind != event.MessageTurn:
		steps.All = nil
	case agents.ModeOf(pinned.Provider) != session.OwnLoop:
		steps.All = []Step{{Seq: startedSeq, IsAnswered: true}}
	}
	details, err := s.Engine.Ledger.Details(ctx, head)
	steps.instructions = details.Instructions
	return steps, err
}

func (s *Steps) find(ctx context.Context, acceptedSeq int64) (startedSeq int64, _ error) {
	var next Step
	for ev, err := range s.reader.Events(ctx, acceptedSeq, s.reader.Head.Seq) {
		if err != nil {
			return 0, err
		}
		if ev.TurnID != s.turnID {
			continue
		}
		next.Seq = ev.Seq
		switch data := ev.Payload.(type) {
		case event.TurnAccepted:
			s.accepted = data
		case event.TurnStarted:
			s.AgentVersion = data.AgentVersion
			startedSeq = ev.Seq
		case event.ModelResponded:
			answered := next
			answered.IsAnswered = true
			answered.fresh = data.Fresh
			s.All = append(s.All, answered)
			next.rounds += min(data.Calls, 1)
		case event.ModelFellBack:
			s.All = append(s.All, next)
			next.model++
		case event.TurnFailed:
			if data.Error.IsProviders() {
				s.All = append(s.All, next)
			}
			return startedSeq, nil
		case event.TurnCompleted, event.TurnCancelled:
			return startedSeq, nil
		}
	}
	return startedSeq, nil
}

// Request rebuilds a step's request.
func (s *Steps) Request(ctx context.Context, step Step) (loop.Request, error) {
	head := s.reader.Head
	agent := s.Agent.OnModel(step.model)
	agent.AddInstructions(s.instructions)
	agent.AddInstructions(s.accepted.Instructions)
	entries := []event.Entry{{
		Role: event.UserRole, TurnID: s.turnID,
		Content: s.accepted.Input, Context: s.accepted.Context, OutputSchema: s.accepted.OutputSchema,
	}}
	if agents.ModeOf(agent.Provider) == session.OwnLoop {
		var err error
		entries, err = history.ForModel(ctx, s.reader, history.Current(head, step.Seq-1), agent.ModelKey())
		if err != nil {
			return loop.Request{}, err
		}
	}
	turn := provider.Turn{Session: head.Ref, ID: s.turnID, Agent: &agent, Rounds: step.rounds}
	return loop.Rebuild(turn, entries, step.fresh)
}

// ExpectMemory tells the server how much memory the requests may take.
func (s *Steps) ExpectMemory(ctx context.Context) {
	first := int64(math.MaxInt64)
	if len(s.All) > 0 {
		first = s.All[0].Seq - 1
	}
	admit.Expect(ctx, conversationMemory(s.reader.Head, first), admit.RequestTimeout)
}
