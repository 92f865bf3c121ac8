package session

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Status is the state of a turn or a session.
type Status string

// The statuses. Only a session is ever Idle.
const (
	Idle      Status = "idle"
	Scheduled Status = "scheduled"
	Queued    Status = "queued"
	Running   Status = "running"
	Waiting   Status = "waiting"
	Completed Status = "completed"
	Failed    Status = "failed"
	Cancelled Status = "cancelled"
)

// Terminal reports whether a turn has ended.
func (s Status) Terminal() bool { return s == Completed || s == Failed || s == Cancelled }

// Turn is a turn's record. Its Status stays Queued until the turn ends, because an active turn's progress is in the
// head.
type Turn struct {
	ID          string         `json:"id"`
	Kind        event.TurnKind `json:"kind"`
	Status      Status         `json:"status"`
	RequestHash string         `json:"request_hash"`
	AcceptedSeq int64          `json:"accepted_seq"`
	Stream      bool           `json:"stream,omitzero"`
	Batch       bool           `json:"batch,omitzero"`
	Span        Span           `json:"span,omitzero"`
	WantsJSON   bool           `json:"wants_json,omitzero"`
	Metadata    event.Metadata `json:"metadata,omitempty"`
	// Notify is fixed when the turn is accepted, so that ending it needs no config. Key is kept for its notifications.
	Notify    []event.Subscription `json:"notify,omitempty"`
	Key       string               `json:"key,omitzero"`
	CreatedAt time.Time            `json:"created_at"`
	StartedAt time.Time            `json:"started_at,omitzero"`
	EndedAt   time.Time            `json:"ended_at,omitzero"`

	event.RetryCounts
	Origin     Origin          `json:"origin,omitzero"`
	Output     string          `json:"output,omitzero"`
	OutputJSON json.RawMessage `json:"output_json,omitempty"`
	StopReason string          `json:"stop_reason,omitzero"`
	Error      *event.Failure  `json:"error,omitzero"`
	Meters     []Meter         `json:"meters,omitempty"`
	// Rounds counts a hosted turn's rounds of calls, for pricing usage that comes late.
	Rounds int `json:"rounds,omitzero"`
	// Unmetered means that a model call ended without usage figures, so the turn's usage is unknown.
	Unmetered bool `json:"unmetered,omitzero"`
	// CutOff means that the only figure missing is that of the model call which was running when the turn ended.
	CutOff bool `json:"cut_off,omitzero"`
	// CutOffHold is what that call had reserved of strict budgets.
	CutOffHold *Hold       `json:"cut_off_hold,omitzero"`
	Spent      usage.Tally `json:"spent,omitzero"`
	Posted     Posted      `json:"posted,omitzero"`

	// InstructionsHash is set if the turn has instructions of its own.
	InstructionsHash string `json:"instructions,omitzero"`
	ReplacesSeq      int64  `json:"replaces_seq,omitzero"`

	RunAt time.Time `json:"run_at,omitzero"`
	// Children's usage is part of Spent.
	Children []ChildSession `json:"children,omitempty"`
	Item     *BatchItem     `json:"item,omitzero"`
	// Handoff is the one that reports this record, for an ended turn that a parent or a batch follows.
	Handoff int `json:"handoff,omitzero"`
}

// Clone copies the parts that are edited in place.
func (t Turn) Clone() Turn {
	t.Meters = slices.Clone(t.Meters)
	t.Children = slices.Clone(t.Children)
	return t
}

// Answer is the turn's output as callers see it. It is nil until the turn has ended, and if it failed without any.
func (t *Turn) Answer() *string {
	if t.Status == Completed || t.Output != "" {
		return &t.Output
	}
	return nil
}

// Span is a turn's place in a distributed trace. It is zero unless the turn is traced.
type Span struct {
	// Own and Caller are in the form of a traceparent header.
	Own    string `json:"own"`
	Caller string `json:"caller,omitzero"`
	// Provider and Model are kept for the span, since ending a turn needs no config.
	Provider string `json:"provider"`
	Model    string `json:"model,omitzero"`
}

// Origin says where at the provider a turn ran.
type Origin struct {
	Model string `json:"model,omitzero"`
	Trace *Trace `json:"trace,omitzero"`
}

// Trace leads to the provider's own record of a turn.
type Trace struct {
	URL       string `json:"url" doc:"The provider's trace viewer."`
	SessionID string `json:"session_id" doc:"The provider's id for the session."`
	TurnID    string `json:"turn_id" doc:"The provider's id for the turn."`
}

// Cancel ends a turn at once, whatever its workers are doing.
type Cancel struct{ TurnID string }

func (in Cancel) apply(c *change) error {
	if c.IsUnfinished(in.TurnID) {
		return c.endTurn(in.TurnID, ending{status: Cancelled, stopReason: "cancelled"})
	}
	_, err := c.peekTurn(in.TurnID)
	return err
}

// Start is what a turn begins with: the agent as the config defines it now.
type Start struct {
	Pin         Pin
	TurnTimeout time.Duration
	// Fingerprint is a hash of what the provider is told about the agent. When it changes, a new provider session
	// starts.
	Fingerprint string
	// Omitted lists the agent's tools that the turn must do without.
	Omitted []event.OmittedTools
}

func (c *change) startTurn(start Start) error {
	turn, err := c.peekTurn(c.Queue[0])
	if err != nil {
		return err
	}
	if turn.Kind == event.CompactionTurn {
		c.suspendBinding()
	}
	if err := c.bind(start, turn); err != nil {
		return err
	}
	c.Queue = c.Queue[1:]
	seq := c.emit(
		turn.ID,
		event.TurnStarted{AgentVersion: start.Pin.Hash, InputSeq: turn.AcceptedSeq, Stream: turn.Stream},
	)
	c.Active = &Active{
		ID:         turn.ID,
		Pin:        start.Pin,
		StartedSeq: seq,
		StartedAt:  c.now,
		Notify:     turn.Notify,
		IsItem:     turn.Item != nil,
		Deadline:   c.now.Add(start.TurnTimeout),
	}
	c.Active.Seeded = start.Pin.Mode != OwnLoop && c.Binding.Checkpoint == nil
	if len(start.Omitted) > 0 && turn.Kind == event.MessageTurn {
		c.emit(turn.ID, event.ToolsOmitted{Tools: start.Omitted})
	}
	c.Active.Span = turn.Span.Own
	if turn.Kind == event.CompactionTurn {
		c.beginCompaction()
	}
	if turn.Stream {
		c.Active.DeltaFloor = seq
	}
	return nil
}

type ending struct {
	status     Status
	stopReason string
	output     string
	outputJSON json.RawMessage
	failure    *event.Failure
	// byAgent means that the turn ended on the provider's side.
	byAgent bool
}

func failing(failure event.Failure) ending {
	return ending{status: Failed, stopReason: "error", failure: &failure}
}

// endTurn is the only way to a terminal event. The turn must be unfinished.
func (c *change) endTurn(id string, how ending) error {
	turn, err := c.editTurn(id)
	if err != nil {
		return err
	}
	if c.IsActive(id) {
		if err := c.deactivate(turn, how); err != nil {
			return err
		}
	} else if c.busy() && id == c.CurrentTurn() && !c.Halting() {
		// The failed attempts to start this turn must not count against the next.
		c.Stream.resetRetries()
	}
	c.Queue = slices.DeleteFunc(c.Queue, func(queued string) bool { return queued == id })
	if turn.Status == Scheduled {
		c.unschedule(id)
	} else if turn.Batch {
		c.BatchTurns--
	}
	turn.Status = how.status
	turn.StopReason = how.stopReason
	turn.Output = how.output
	turn.Error = how.failure
	turn.OutputJSON = how.outputJSON
	turn.EndedAt = c.now

	switch how.status {
	case Completed:
		c.emit(
			id,
			event.TurnCompleted{
				Output:      turn.Output,
				OutputJSON:  turn.OutputJSON,
				StopReason:  turn.StopReason,
				Usage:       turn.Usage(),
				RetryCounts: turn.RetryCounts,
			},
		)
	case Cancelled:
		c.emit(id, event.TurnCancelled{Reason: turn.StopReason, Usage: turn.Usage(), RetryCounts: turn.RetryCounts})
	default:
		c.emit(id, event.TurnFailed{Error: *turn.Error, Usage: turn.Usage(), RetryCounts: turn.RetryCounts})
	}
	return nil
}

func (c *change) deactivate(turn *Turn, how ending) error {
	cause := event.CauseCancelled
	if how.byAgent {
		cause = event.CauseAgentExited
	}
	if c.HasCall(AwaitingChild) {
		if err := c.handOff(SteerChildren, turn.ID); err != nil {
			return err
		}
	}
	c.closeOpenCalls(cause)
	turn.StartedAt, turn.Posted.Model = c.Active.StartedAt, cmp.Or(
		turn.Posted.Model,
		turn.Origin.Model,
		c.Active.Pin.Model,
	)
	turn.RetryCounts = c.Active.RetryCounts
	if c.Active.Pin.Mode == Hosted {
		turn.Rounds = c.Active.Rounds
	}
	if c.Binding.Turn == turn.ID {
		turn.meter(c.Binding.Generation)
	}
	if c.Active.InFlight {
		turn.CutOff = !turn.Unmetered && c.Active.Pin.Mode == OwnLoop
		c.charge(turn, usage.Reading{Model: turn.Posted.Model})
	}
	if c.Suspended != nil {
		if err := c.resumeBinding(); err != nil {
			return err
		}
	}
	// A model that never saw its tool's result might call the tool again. A new provider session gets the conversation
	// from the ledger, with that result in it.
	if c.Active.ResultUnseen && how.status != Completed {
		if err := c.abandonBinding(); err != nil {
			return err
		}
	}
	c.endedAtProvider = c.Active.Pin.Mode != OwnLoop
	c.Active = nil
	c.Stream.resetRetries()
	return nil
}
