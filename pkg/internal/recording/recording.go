// Package recording sums up a ledger by turn and by call: what was asked for, what the gate said, and what came of it.
package recording

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Verdict is what the gate did with a call, all things considered.
type Verdict string

// The verdicts. Repeat is for a call that dedupe_by kept from running, and Invalid for one that does not fit its tool.
const (
	Allow   Verdict = "allow"
	Ask     Verdict = "ask"
	Deny    Verdict = "deny"
	Repeat  Verdict = "repeat"
	Invalid Verdict = "invalid"
)

// The ways that a turn can have ended.
const (
	Completed = "completed"
	Failed    = "failed"
	Cancelled = "cancelled"
)

// Session is a whole ledger.
type Session struct {
	ID string
	event.SessionOpened
	Events []event.Event
	// Turns has those that started, without the compactions.
	Turns []*Turn
}

// Turn is one turn.
type Turn struct {
	ID string
	event.TurnAccepted
	// SessionMetadata is as it was when the turn started.
	SessionMetadata event.Metadata
	StartedSeq      int64
	StartedAt       time.Time
	// Calls leaves out those that a provider or an agent ran by itself, which OwnCalls counts.
	Calls    []*Call
	OwnCalls int
	// Status is empty until the turn has ended.
	Status  string
	Answer  string
	Failure *event.Failure
	// Cost leaves out the turn's children. It is nil if it is not known.
	Cost *decimal.Decimal
}

// Call is one tool call.
type Call struct {
	event.ToolRequested
	At time.Time
	// Step is the same for the calls that the model asked for together.
	Step int
	// GateSeq is the last event in which the gate let the call through, asked about it or stopped it.
	GateSeq int64
	// Approvers is how many had to allow it, if more than one.
	Approvers int
	// Metadata is the session's when the call ended, if that was changed while it was open.
	Metadata event.Metadata
	// OverLimit is what approvers were told of limits, and Edited the arguments that they gave it.
	OverLimit string
	Edited    json.RawMessage
	// Resolved is nil unless an approval was settled.
	Resolved *event.ApprovalResolved
	// HasRun means that the call was handed to its tool.
	HasRun   bool
	Finished event.ToolFinished
	wasAsked bool
}

// Verdict is what the gate did with the call.
func (c *Call) Verdict() Verdict {
	outcome := c.Finished.Outcome
	wasRefused := c.Resolved != nil && c.Resolved.Decision != event.Allow
	switch {
	case c.Finished.DuplicateOf != "":
		return Repeat
	case outcome == event.OutcomeDenied && !c.HasRun && !wasRefused:
		return Deny
	case c.wasAsked:
		return Ask
	case outcome == event.OutcomeError && !c.HasRun && !strings.HasPrefix(c.Finished.Output, event.NotRun("").Output):
		return Invalid
	default:
		return Allow
	}
}

// FinalArguments are those that the call ran with, or would have.
func (c *Call) FinalArguments() json.RawMessage {
	if c.Edited != nil {
		return c.Edited
	}
	return c.Arguments
}

// Read reads an export.
func Read(id string, export io.Reader) (*Session, error) {
	var events []event.Event
	for decoder := json.NewDecoder(export); ; {
		var ev event.Event
		err := decoder.Decode(&ev)
		if errors.Is(err, io.EOF) {
			return Of(id, events)
		}
		if err != nil {
			return nil, fmt.Errorf("event %d cannot be read: %w", len(events)+1, err)
		}
		if ev.Seq != int64(len(events)+1) {
			return nil, fmt.Errorf("event %d is missing", len(events)+1)
		}
		events = append(events, ev)
	}
}

// Of sums up a session's events.
func Of(id string, events []event.Event) (*Session, error) {
	if len(events) == 0 || !event.Is[event.SessionOpened](events[0]) {
		return nil, errors.New("it does not start with session.opened")
	}
	b, err := build(events)
	b.ID = id
	b.Events = events
	return &b.Session, err
}

// TurnOf sums up the events from a turn's acceptance on. It returns nil if the turn has not started.
func TurnOf(events []event.Event) (*Turn, error) {
	b, err := build(events)
	if len(b.Turns) == 0 {
		return nil, err
	}
	return b.Turns[0], err
}

// Script is what the model did in the turn, as a script.
func (t *Turn) Script() (steps []config.ScriptedStep) {
	for i, call := range t.Calls {
		if i == 0 || call.Step != t.Calls[i-1].Step {
			steps = append(steps, config.ScriptedStep{})
		}
		step := &steps[len(steps)-1]
		step.Calls = append(step.Calls, config.ScriptedCall{Name: call.Name, Arguments: call.ForModel()})
	}
	return append(steps, config.ScriptedStep{Say: cmp.Or(t.Answer, "Done.")})
}

// Reason says why the gate stopped the call, or which limit made it ask.
func (c *Call) Reason() string {
	if verdict := c.Verdict(); verdict == Deny || verdict == Invalid {
		return c.Finished.Output
	}
	return c.OverLimit
}

// WasOverLimit reports whether the call met a limit whose description starts in a certain way.
func (c *Call) WasOverLimit(description string) bool {
	return strings.Contains(c.Reason(), session.PassesLimit+description)
}
