package session

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"
)

// Status is the state of a turn or a session.
type Status string

// The statuses. Only a session is ever Idle.
const (
	Idle      Status = "idle"
	Queued    Status = "queued"
	Running   Status = "running"
	Waiting   Status = "waiting"
	Completed Status = "completed"
	Failed    Status = "failed"
	Cancelled Status = "cancelled"
)

// Terminal reports whether a turn has ended.
func (s Status) Terminal() bool { return s == Completed || s == Failed || s == Cancelled }

// TurnKind is what a turn is for.
type TurnKind string

// The kinds of turn. A compaction is a turn so that it is queued, cancelled, recovered and billed like any other.
const (
	MessageTurn    TurnKind = "message"
	CompactionTurn TurnKind = "compaction"
)

// Turn is a turn's record. It says Queued until the turn ends; while the turn is active, its progress is in the head.
type Turn struct {
	ID          string   `json:"id"`
	Kind        TurnKind `json:"kind"`
	Status      Status   `json:"status"`
	RequestHash string   `json:"request_hash"`
	AcceptedSeq int64    `json:"accepted_seq"`
	Stream      bool     `json:"stream,omitzero"`
	Batch       bool     `json:"batch,omitzero"`
	Span        Span     `json:"span,omitzero"`
	WantsJSON   bool     `json:"wants_json,omitzero"`
	Metadata    Metadata `json:"metadata,omitempty"`
	// Notify is fixed when the turn is accepted, so that ending it needs no config. Key is kept for its notifications.
	Notify    []Subscription `json:"notify,omitempty"`
	Key       string         `json:"key,omitzero"`
	CreatedAt time.Time      `json:"created_at"`
	StartedAt time.Time      `json:"started_at,omitzero"`
	EndedAt   time.Time      `json:"ended_at,omitzero"`

	Trouble
	Origin     Origin          `json:"origin,omitzero"`
	Output     string          `json:"output,omitzero"`
	OutputJSON json.RawMessage `json:"output_json,omitempty"`
	StopReason string          `json:"stop_reason,omitzero"`
	Error      *Failure        `json:"error,omitzero"`
	Meters     []Meter         `json:"meters,omitempty"`
	// Unmetered means that a model call of our own loop ended without a figure.
	Unmetered bool `json:"unmetered,omitzero"`
	// CutOff means that the only figure missing is that of the model call which was running when the turn ended.
	CutOff bool   `json:"cut_off,omitzero"`
	Spent  Tally  `json:"spent,omitzero"`
	Posted Posted `json:"posted,omitzero"`
}

// Clone copies the parts that are edited in place.
func (t Turn) Clone() Turn {
	t.Meters = slices.Clone(t.Meters)
	return t
}

// Trouble counts what a turn has had to get over.
type Trouble struct {
	Retries    int `json:"retries,omitzero" required:"false" doc:"The provider's passing errors."`
	Recoveries int `json:"recoveries,omitzero" required:"false" doc:"The workers that were lost while they drove it."`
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

// MaxModelBytes bounds a model's name, which is in every row of the bill.
const MaxModelBytes = 512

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
	if c.unfinished(in.TurnID) {
		return c.endTurn(in.TurnID, ending{status: Cancelled, stopReason: "cancelled"})
	}
	_, err := c.peekTurn(in.TurnID)
	return err
}

// Start is what a turn begins with: the agent as the config defines it now.
type Start struct {
	Pin         Pin
	TurnTimeout time.Duration
	// Fingerprint covers what the provider is told about the agent. A provider session serves one fingerprint.
	Fingerprint string
}

func (c *change) startTurn(start Start) error {
	turn, err := c.peekTurn(c.Queue[0])
	if err != nil {
		return err
	}
	if turn.Kind == CompactionTurn {
		c.parkBinding()
	}
	if err := c.bind(start); err != nil {
		return err
	}
	c.Queue = c.Queue[1:]
	seq := c.emit(turn.ID, TurnStarted{AgentVersion: start.Pin.Hash, InputSeq: turn.AcceptedSeq, Stream: turn.Stream})
	c.Active = &Active{ID: turn.ID, Pin: start.Pin, StartedSeq: seq, StartedAt: c.now, Notify: turn.Notify, Deadline: c.now.Add(start.TurnTimeout)}
	c.Active.Span = turn.Span.Own
	if turn.Kind == CompactionTurn {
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
	failure    *Failure
	// byAgent means that the turn ended on the provider's side.
	byAgent bool
}

func failing(failure Failure) ending {
	return ending{status: Failed, stopReason: "error", failure: &failure}
}

// endTurn is the only way to a terminal event. The turn must be active or queued.
func (c *change) endTurn(id string, how ending) error {
	turn, err := c.editTurn(id)
	if err != nil {
		return err
	}
	if c.IsActive(id) {
		if err := c.deactivate(turn, how); err != nil {
			return err
		}
	} else if id == c.currentTurn() && !c.Halting() {
		// The failed attempts to start this turn must not count against the next.
		c.Stream.forgetTrouble()
	}
	c.Queue = slices.DeleteFunc(c.Queue, func(queued string) bool { return queued == id })
	if turn.Batch {
		c.BatchTurns--
	}
	turn.Status, turn.StopReason, turn.Output, turn.Error = how.status, how.stopReason, how.output, how.failure
	turn.OutputJSON, turn.EndedAt = how.outputJSON, c.now

	switch how.status {
	case Completed:
		c.emit(id, TurnCompleted{Output: turn.Output, OutputJSON: turn.OutputJSON, StopReason: turn.StopReason, Usage: turn.Usage(), Trouble: turn.Trouble})
	case Cancelled:
		c.emit(id, TurnCancelled{Reason: turn.StopReason, Usage: turn.Usage(), Trouble: turn.Trouble})
	default:
		c.emit(id, TurnFailed{Error: *turn.Error, Usage: turn.Usage(), Trouble: turn.Trouble})
	}
	return nil
}

func (c *change) deactivate(turn *Turn, how ending) error {
	cause := CauseCancelled
	if how.byAgent {
		cause = CauseAgentExited
	}
	c.closeOpenCalls(cause)
	turn.StartedAt, turn.Posted.Model = c.Active.StartedAt, cmp.Or(turn.Posted.Model, turn.Origin.Model, c.Active.Pin.Model)
	turn.Trouble = c.Active.Trouble
	if c.Binding.Turn == turn.ID {
		turn.meter(c.Binding.Generation)
	}
	if c.Active.InFlight {
		turn.CutOff = !turn.Unmetered && !c.Active.Pin.Child
		c.charge(turn, Reading{Model: turn.Posted.Model})
	}
	if c.Parked != nil {
		if err := c.unparkBinding(); err != nil {
			return err
		}
	}
	// A model that never heard how its tool ended might call it again. A new provider session is told, in its seed.
	if c.Active.Unreported && how.status != Completed {
		if err := c.abandonBinding(); err != nil {
			return err
		}
	}
	c.Active = nil
	c.Stream.forgetTrouble()
	return nil
}

// runClock stops the active turn's time while it waits for a person, or as a batch turn for a worker.
// A pause between tries counts, so the clock stops and starts at the end of that.
func (c *change) runClock() {
	active := c.Active
	if active == nil {
		return
	}
	running, at := !active.Deadline.IsZero(), c.nextTry()
	inQueue := c.batch() && !c.Stream.Lease.held() && len(c.Calls(Started)) == 0 && c.pickedUpCall() == nil
	switch {
	case running && (c.waiting() || inQueue && at.Before(active.Deadline)):
		active.Deadline, active.TimeLeft = time.Time{}, active.Deadline.Sub(at)
	case !running && !c.waiting() && !inQueue:
		active.Deadline, active.TimeLeft = at.Add(active.TimeLeft), 0
	}
}

func (c *change) nextTry() time.Time {
	if c.Stream.NotBefore.After(c.now) {
		return c.Stream.NotBefore
	}
	return c.now
}

func (a *Active) timedOut(now time.Time) bool {
	return a != nil && !a.Deadline.IsZero() && !now.Before(a.Deadline)
}
