package session

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// MaxQueuedTurns is how many turns may wait behind the active one.
const MaxQueuedTurns = 100

// hash is empty for empty details, which are then not stored.
func (in Open) hash() (string, error) {
	if in.Context != nil {
		return ids.HashJSON([]any{in.Details, in.Context.ForkedFrom.SessionID, in.AskedSeq})
	}
	if d := in.Details; d.Title == "" && d.Instructions == "" && d.PermissionPolicy == "" && d.Empty() &&
		len(d.Metadata) == 0 {
		return "", nil
	}
	return ids.HashJSON(in.Details)
}

// Open opens a session, or confirms that it is open with the same options.
type Open struct {
	Agent, User string
	Details     event.Details
	// Unredacted, if set, is Details before redaction. It only recognises a session from before that was switched on.
	Unredacted *event.Details
	// Context, for a fork, is the conversation that the session begins with.
	Context *event.ContextAdded
	// AskedSeq is the event that a fork was asked for at, or 0 for the latest.
	AskedSeq int64
	// AgentErr, if set, refuses a session that is new: its agent does not exist.
	AgentErr error
}

func (in Open) apply(c *change) error { return in.open(c, nil) }

func (in Open) open(c *change, parent *Parent) error {
	if in.Details.PermissionPolicy == event.AskPerson {
		in.Details.PermissionPolicy = ""
	}
	hash, err := in.hash()
	if err != nil {
		return err
	}
	if c.Exists() {
		if hash != c.DetailsHash && !in.wasOpenedUnredacted(c.DetailsHash) {
			return apierr.New(apierr.Conflict, "session_conflict",
				"session %q is already open with other options; repeat them or choose another id", c.Ref.ID)
		}
		return c.checkIdentity(in.Agent, in.User)
	}
	if in.AgentErr != nil {
		return in.AgentErr
	}
	c.Head = Head{Ref: c.Ref, Incarnation: c.Incarnation + 1, CreatedAt: c.now}
	c.Agent = in.Agent
	c.User = in.User
	c.DetailsHash = hash
	c.Policy = in.Details.PermissionPolicy
	c.Servers = in.Details.MCPServers
	c.details = &in.Details
	c.reindexing = &Reindexing{After: in.Details.Metadata}
	c.Parent = parent
	c.emit("", event.SessionOpened{Agent: in.Agent, User: in.User, ParentID: c.ParentID(), Details: in.Details})
	if in.Context == nil {
		return nil
	}
	parts, err := in.Context.Split()
	for _, part := range parts {
		c.emit("", part)
	}
	return err
}

func (in Open) wasOpenedUnredacted(storedHash string) bool {
	if in.Unredacted == nil {
		return false
	}
	in.Details.Title = in.Unredacted.Title
	in.Details.Instructions = in.Unredacted.Instructions
	hash, err := in.hash()
	return err == nil && hash == storedHash
}

func (c *change) checkIdentity(agent, user string) error {
	for _, fixed := range []struct{ field, given, held string }{{"agent", agent, c.Agent}, {"user", user, c.User}} {
		if fixed.given != fixed.held {
			return apierr.New(
				apierr.Conflict,
				"session_conflict",
				"session %q was opened with %s %q, which cannot change; use another session",
				c.Ref.ID,
				fixed.field,
				fixed.held,
			).WithField(
				fixed.field,
			)
		}
	}
	return nil
}

// IfBusy says what a new turn does when another has not ended.
type IfBusy string

// The choices for IfBusy. Interrupt cancels the turn that runs, or would run next, and takes its place.
const (
	Enqueue   IfBusy = "queue"
	Reject    IfBusy = "reject"
	Interrupt IfBusy = "interrupt"
)

// TurnRequest is what a caller asks for. The hash of its JSON is stored with the turn, to tell a repeated request from
// another one under the same key. So its keys and their order never change, and a new field must be omitted when empty.
type TurnRequest struct {
	Kind         event.TurnKind  `json:"Kind"`
	Input        []event.Part    `json:"Input"`
	OutputSchema json.RawMessage `json:"OutputSchema"`
	Agent        string          `json:"Agent"`
	User         string          `json:"User"`
	IfBusy       IfBusy          `json:"IfBusy"`
	Stream       bool            `json:"Stream"`
	Metadata     event.Metadata  `json:"Metadata"`
	// Notify names targets besides the agent's.
	Notify []string  `json:"Notify,omitempty"`
	Batch  bool      `json:"Batch,omitempty"`
	RunAt  time.Time `json:"RunAt,omitzero"`
	// These are as in event.TurnAccepted.
	Context      string `json:"Context,omitempty"`
	Instructions string `json:"Instructions,omitempty"`
	ReplacesSeq  int64  `json:"ReplacesSeq,omitempty"`
}

// Accept adds a turn, opening the session if the request names an agent.
type Accept struct {
	TurnID  string
	Request TurnRequest
	// Unredacted, if set, is Request before redaction. It only recognises a turn from before that was switched on.
	Unredacted *TurnRequest
	// Key is the idempotency key, if the caller gave one.
	Key string
	// Streamed asks for text deltas, as Request.Stream does. It is not in the request's hash, so a request can be
	// repeated with or without it.
	Streamed bool
	Notify   []event.Subscription
	// FrontTools is the hash of the tools that a front end has brought. A session keeps one such list, so it also
	// applies to the turns that are still queued.
	FrontTools string
	Span       Span
	// Agent is the agent that Notify, Span and Mode were worked out from. If the session has since been replaced by one
	// with another agent, the turn is refused with ErrStale.
	Agent string
	// Mode is the mode of the agent as it is now.
	Mode Mode
	// AgentErr, if set, refuses a turn that is new: its agent does not exist, or cannot take this input.
	AgentErr error
}

func (in Accept) apply(c *change) error {
	if c.Parent != nil {
		return errChildSession(c.Ref)
	}
	return in.accept(c)
}

func (in Accept) accept(c *change) error {
	hash, err := ids.HashJSON(in.Request)
	if err != nil {
		return err
	}
	if c.Exists() {
		earlier, err := c.records.Turn(in.TurnID)
		switch {
		case err != nil:
			return err
		case earlier != nil && (earlier.RequestHash == hash || in.wasAcceptedUnredacted(earlier)):
			return nil
		case earlier != nil:
			return apierr.New(apierr.Conflict, CodeIdempotencyConflict,
				"this idempotency key made turn %s from a different request; repeat that request or use a new key", earlier.ID)
		}
	}
	if err := c.checkSpent(in.TurnID); err != nil {
		return err
	}
	if err := in.openOrCheck(c); err != nil {
		return err
	}
	isForLater := in.Request.RunAt.After(c.now)
	var position int
	if isForLater {
		err = c.checkSchedule(in.Request.RunAt)
	} else {
		position, err = in.makeRoom(c)
	}
	if err != nil {
		return err
	}
	c.NextMode = in.Mode.Coarse()
	c.TimersInARow = 0
	turn := in.record(hash)
	c.addTurn(turn, event.TurnAccepted{
		Input:        in.Request.Input,
		Context:      in.Request.Context,
		Instructions: in.Request.Instructions,
		ReplacesSeq:  in.Request.ReplacesSeq,
		OutputSchema: in.Request.OutputSchema,
	})
	if isForLater {
		c.scheduleTurn(turn, false)
		return nil
	}
	if in.FrontTools != "" || !c.busy() {
		c.FrontTools = in.FrontTools
	}
	c.enqueue(turn, position)
	return nil
}

func (in Accept) record(requestHash string) *Turn {
	turn := &Turn{
		ID:          in.TurnID,
		Kind:        in.Request.Kind,
		RequestHash: requestHash,
		Stream:      in.Request.Stream || in.Streamed,
		Metadata:    in.Request.Metadata,
		WantsJSON:   in.Request.OutputSchema != nil,
		Notify:      in.Notify,
		Batch:       in.Request.Batch,
		RunAt:       in.Request.RunAt,
		Span:        in.Span,
		ReplacesSeq: in.Request.ReplacesSeq,
	}
	if in.Request.Instructions != "" {
		turn.InstructionsHash = ids.Digest(in.Request.Instructions)
	}
	if len(in.Notify) > 0 {
		turn.Key = in.Key
	}
	return turn
}

// addTurn writes a new turn's record and its first event. The caller then queues or schedules it.
func (c *change) addTurn(turn *Turn, accepted event.TurnAccepted) {
	accepted.Kind = turn.Kind
	accepted.Metadata = turn.Metadata
	accepted.RunAt = plainjson.OrNull(turn.RunAt)
	turn.CreatedAt = c.now
	turn.AcceptedSeq = c.emit(turn.ID, accepted)
	c.turns = append(c.turns, editedTurn{Turn: turn})
}

func (c *change) enqueue(turn *Turn, position int) {
	turn.Status = Queued
	c.Queue = slices.Insert(c.Queue, position, turn.ID)
	if turn.Batch {
		c.BatchTurns++
	}
}

func (in Accept) wasAcceptedUnredacted(earlier *Turn) bool {
	hash, err := ids.HashJSON(in.Unredacted)
	return in.Unredacted != nil && err == nil && hash == earlier.RequestHash
}

func (in Accept) openOrCheck(c *change) error {
	agent := in.Request.Agent
	user := in.Request.User
	if !c.Exists() {
		if agent == "" {
			return NoSession(c.Ref).WithField("agent")
		}
		return Open{Agent: agent, User: user, AgentErr: in.AgentErr}.apply(c)
	}
	if err := c.checkIdentity(cmp.Or(agent, c.Agent), cmp.Or(user, c.User)); err != nil {
		return err
	}
	if in.Agent != "" && in.Agent != c.Agent {
		return ErrStale
	}
	return in.AgentErr
}

// makeRoom applies if_busy and returns the new turn's place in the queue.
func (in Accept) makeRoom(c *change) (int, error) {
	if c.busy() {
		switch in.Request.IfBusy {
		case Reject:
			return 0, apierr.New(apierr.Conflict, "session_busy",
				"turn %s has not ended; wait for it, or set if_busy to queue or interrupt", c.CurrentTurn())
		case Interrupt:
			if err := c.endTurn(c.CurrentTurn(), ending{status: Cancelled, stopReason: "interrupted"}); err != nil {
				return 0, err
			}
			return 0, c.checkQueue()
		}
	}
	return len(c.Queue), c.checkQueue()
}

func (c *change) checkQueue() error {
	if len(c.Queue) < MaxQueuedTurns {
		return nil
	}
	return apierr.New(apierr.OverLimit, "queue_full",
		"session %q has reached the limit of %d queued turns; wait for one to start, or cancel one", c.Ref.ID, MaxQueuedTurns)
}

// CurrentTurn is the turn that runs or is next to run, in a busy session.
func (h Head) CurrentTurn() string {
	if h.Active != nil {
		return h.Active.ID
	}
	return h.Queue[0]
}
