package session

import (
	"slices"
	"time"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Ref names a session.
type Ref struct {
	Tenant string `json:"tenant"`
	ID     string `json:"session_id"`
}

// Head is a session's present state, stored as one small item. It does not grow with history, which is in the events.
type Head struct {
	Ref Ref `json:"-"`
	// Incarnation tells this session from an earlier one with the same id. It is 0 until the session opens.
	Incarnation int       `json:"incarnation"`
	Agent       string    `json:"agent"`
	User        string    `json:"user,omitzero"`
	DetailsHash string    `json:"details,omitzero"`
	CreatedAt   time.Time `json:"created_at"`
	UpdatedAt   time.Time `json:"updated_at"`
	Seq         int64     `json:"seq"`
	// UpdatedSeq is the last session.updated event, which has the present title and metadata.
	UpdatedSeq int64 `json:"updated_seq,omitzero"`
	// Tail has the latest events, until the ledger moves them to an item of their own. It is replaced, never edited.
	Tail []event.Event `json:"tail,omitempty"`
	// DeletedAt is set from the delete on. Purged means that the content is gone too, and the id is free.
	DeletedAt time.Time `json:"deleted_at,omitzero"`
	Purged    bool      `json:"purged,omitzero"`
	// ClosedTokens are the hashes of the callback tokens that were open at the delete. A tool that calls back with one
	// is told that the session was deleted, and not that its token is wrong.
	ClosedTokens []string `json:"closed_tokens,omitempty"`

	Policy event.PermissionPolicy `json:"policy,omitzero"`
	// Remembered has the standing answers, by tool name. It is replaced, never edited.
	Remembered map[string]Remembered `json:"remembered,omitempty"`

	// Servers are the MCP servers that the session adds to its agent's.
	Servers []string `json:"servers,omitempty"`
	// FrontTools is the hash of the stored list of tools that a front end has brought.
	FrontTools string `json:"front_tools,omitzero"`
	// NextMode is the mode that the next turn is expected to have. It decides which worker is woken.
	NextMode CoarseMode `json:"for_child,omitzero"`
	Child    ChildState `json:"child,omitzero"`

	// BatchTurns counts the unfinished turns of batch priority.
	BatchTurns int `json:"batch_turns,omitzero"`

	// Scheduled has the turns that wait for their time. TimersInARow counts the timers set since any other turn came.
	Scheduled    []ScheduledTurn `json:"scheduled,omitempty"`
	TimersInARow int             `json:"timers_in_a_row,omitzero"`
	// Parent is set for a child session. It is never edited.
	Parent      *Parent `json:"parent,omitzero"`
	HasChildren bool    `json:"has_children,omitzero"`
	// Handoffs counts the handoffs that have been scheduled.
	Handoffs int `json:"handoffs,omitzero"`

	Queue      []string   `json:"queue,omitempty"`
	Active     *Active    `json:"active,omitzero"`
	Stream     Stream     `json:"stream,omitzero"`
	Binding    Binding    `json:"binding,omitzero"`
	Redelivery Redelivery `json:"nudge,omitzero"`
	// Suspended is the session's own binding, while a compaction uses provider sessions of its own.
	Suspended *Binding `json:"parked,omitzero"`
	// Generations is the last Binding.Generation that was given out.
	Generations int `json:"generations,omitzero"`
	// HistoryFrom is the last event that cleared or compacted the conversation.
	HistoryFrom int64 `json:"history_from,omitzero"`
	// HistoryBytes is about how much of the ledger a stream worker must hold in memory.
	HistoryBytes int64 `json:"bytes,omitzero"`
	// BytesArePartial means that HistoryBytes leaves out earlier turns, which only our own loop would read.
	BytesArePartial bool `json:"bytes_partial,omitzero"`
	// LastEdit is the key of the latest EditHistory or Configure.
	LastEdit string `json:"last_edit,omitzero"`

	Spent usage.Tally `json:"spent,omitzero"`
	// Kept is what strict budgets still count for model calls whose usage is unknown, and for children.
	Kept decimal.Decimal `json:"kept,omitzero"`
	// Unsettled counts the ended turns whose usage is not final.
	Unsettled struct {
		Pending int `json:"pending,omitzero"`
		Unknown int `json:"unknown,omitzero"`
	} `json:"unsettled,omitzero"`
}

// Active is the progress of the turn that has started.
type Active struct {
	ID         string               `json:"id"`
	Pin        Pin                  `json:"pin"`
	StartedSeq int64                `json:"started_seq"`
	StartedAt  time.Time            `json:"started_at"`
	Notify     []event.Subscription `json:"notify,omitempty"`
	Span       string               `json:"span,omitzero"`
	event.RetryCounts
	// DeltaFloor is the seq of the event after which the present text deltas belong. It is 0 if the turn does not
	// stream.
	DeltaFloor int64 `json:"delta_floor,omitzero"`
	// Rounds counts the rounds of calls, which max_steps limits.
	Rounds int    `json:"steps,omitzero"`
	Calls  []Call `json:"calls,omitempty"`
	// ResultUnseen means that a tool has started, and the model has not yet answered its result.
	ResultUnseen bool `json:"unreported,omitzero"`
	// Verdicts counts the calls that have become Decided. VerdictsSent counts those that a stream worker has checked
	// with the provider. While they differ, a stream worker is wanted.
	Verdicts     int `json:"verdicts,omitzero"`
	VerdictsSent int `json:"told,omitzero"`
	// InFlight means that tokens may be being spent: in a model call of our own loop or a child's, or in a whole ACP
	// prompt. If it is still set when the worker is lost, the turn's usage is unknown.
	InFlight bool `json:"in_flight,omitzero"`
	// Hold is what the model call in flight has reserved of strict budgets. It is replaced, never edited.
	Hold *Hold `json:"hold,omitzero"`
	// Kept is this turn's part of Head.Kept.
	Kept       decimal.Decimal `json:"kept,omitzero"`
	Compaction Compaction      `json:"compaction,omitzero"`
	// Resume is what the turn had done by its last compaction, so that no worker need read the events before that.
	Resume ResumePoint `json:"resume,omitzero"`
	// Compacted is set from a compaction until the model next answers.
	Compacted bool `json:"compacted,omitzero"`
	// IsItem means that the turn is an item of a batch.
	IsItem bool `json:"item,omitzero"`
	// Children counts the turn's child sessions. If it costs MaxCost while any runs, it fails.
	Children int              `json:"children,omitzero"`
	MaxCost  *decimal.Decimal `json:"max_cost,omitempty"`
	Tries
	// HeardAt is when the provider last sent anything. While a worker waits for more, it lags by up to a third of a lease.
	HeardAt time.Time `json:"heard_at,omitzero"`
	// Deadline is zero while the turn waits, and TimeLeft then holds the rest of its time.
	Deadline time.Time     `json:"deadline,omitzero"`
	TimeLeft time.Duration `json:"time_left,omitzero"`
}

// Lease is one worker's sole right to act. After Until another may take it, and the old holder's commits then fail with
// ErrFenced.
type Lease struct {
	Owner string    `json:"owner"`
	Until time.Time `json:"until"`
}

func (l Lease) held() bool                 { return l.Owner != "" }
func (l Lease) expired(now time.Time) bool { return l.held() && !now.Before(l.Until) }

// NeedsRenewal reports whether a third of a full lease has gone.
func (l Lease) NeedsRenewal(now time.Time, full time.Duration) bool {
	return l.Until.Sub(now) <= full*2/3
}

// Exists reports whether the session has been opened, and not deleted.
func (h Head) Exists() bool { return h.Incarnation > 0 && !h.Deleted() }

// Status is idle, running or waiting.
func (h Head) Status() Status {
	switch {
	case h.waiting():
		return Waiting
	case h.busy():
		return Running
	default:
		return Idle
	}
}

// NothingRuns reports whether no worker is at work, and none is about to be. The session may have a turn that waits:
// for an answer, for its next try at the provider or a tool, or for a batch worker.
func (h Head) NothingRuns(now time.Time) bool {
	if h.Status() != Running {
		return true
	}
	if h.Stream.Lease.held() || h.HasCall(Started) || h.hasChild(Running) || h.hasChild(Queued) && !h.IsBatch() {
		return false
	}
	return !slices.ContainsFunc(h.PendingWakes(), func(wake Wake) bool {
		return !wake.Batch && !wake.NotBefore.After(now.Add(briefPause))
	})
}

// briefPause is the longest pause between tries for which a turn still counts as running.
const briefPause = 5 * time.Second

// IsWaiting reports whether a turn is the active one, and needs an answer from outside.
func (h Head) IsWaiting(turnID string) bool { return h.IsActive(turnID) && h.waiting() }

func (h Head) busy() bool { return h.Active != nil || len(h.Queue) > 0 }

// IsUnfinished reports whether a turn is scheduled, queued or active.
func (h Head) IsUnfinished(turnID string) bool {
	return h.IsActive(turnID) || slices.Contains(h.Queue, turnID) || h.IsScheduled(turnID)
}

func (h Head) checkIdle() error {
	if h.busy() {
		return apierr.New(
			apierr.Conflict,
			"session_busy",
			"turn %s has not ended; wait for it, or cancel it",
			h.CurrentTurn(),
		)
	}
	return nil
}

// waiting reports whether only a person, a client or an async tool can move the active turn on.
func (h Head) waiting() bool {
	return (h.HasCall(PendingStates...) || h.hasChild(Waiting)) &&
		!h.HasCall(workingStates...) && !h.hasChild(Queued, Running) &&
		(h.Active.Pin.Mode == ResidentChild || !h.Stream.Lease.held()) && h.streamWork() == ""
}

// IsBatch reports whether every unfinished turn has batch priority. A batch turn that is ahead of an interactive one
// uses the interactive queues, so as not to hold that up.
func (h Head) IsBatch() bool {
	unfinished := len(h.Queue)
	if h.Active != nil {
		unfinished++
	}
	return unfinished > 0 && h.BatchTurns == unfinished
}

// IsActive reports whether a turn has started and not ended.
func (h Head) IsActive(turnID string) bool { return h.Active != nil && h.Active.ID == turnID }

// Clone copies the parts that are edited in place. The others are only ever replaced.
func (h Head) Clone() Head {
	h.Queue = slices.Clone(h.Queue)
	h.Scheduled = slices.Clone(h.Scheduled)
	if h.Active != nil {
		active := *h.Active
		active.Calls = slices.Clone(active.Calls)
		h.Active = &active
	}
	return h
}
