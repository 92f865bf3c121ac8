package session

import (
	"cmp"
	"encoding/json"
	"slices"
)

// MaxQueuedTurns is how many turns may wait behind the active one.
const MaxQueuedTurns = 100

// Details are a session's options that only readers and the provider need.
type Details struct {
	Title            string           `json:"title,omitempty" maxLength:"512"`
	Instructions     string           `json:"instructions,omitempty" maxLength:"65536" doc:"Appended to the agent's instructions."`
	Metadata         Metadata         `json:"metadata,omitempty"`
	PermissionPolicy PermissionPolicy `json:"permission_policy,omitempty" enum:"ask,reject_all,allow_all" doc:"Answers what would otherwise wait for an approval. It never overrides a deny."`
	Workspace
}

// hash is empty for empty details, which are then not stored.
func (in Open) hash() (string, error) {
	if in.Context != nil {
		return ContentHash([]any{in.Details, in.Context.ForkedFrom.SessionID, in.AskedSeq})
	}
	if d := in.Details; d.Title == "" && d.Instructions == "" && d.PermissionPolicy == "" && d.Empty() && len(d.Metadata) == 0 {
		return "", nil
	}
	return ContentHash(in.Details)
}

// Open opens a session, or confirms that it is open with the same options.
type Open struct {
	Agent, User string
	Details     Details
	// Context, for a fork, is the conversation that the session begins with.
	Context *ContextAdded
	// AskedSeq is the event that a fork was asked for at, or 0 for the latest.
	AskedSeq int64
	// Unfit, if set, refuses a session that is new: its agent does not exist.
	Unfit error
}

func (in Open) apply(c *change) error {
	if in.Details.PermissionPolicy == AskPerson {
		in.Details.PermissionPolicy = ""
	}
	hash, err := in.hash()
	if err != nil {
		return err
	}
	if c.Exists() {
		if hash != c.DetailsHash {
			return Refuse(Conflict, "session_conflict",
				"session %q is already open with other options; repeat them or choose another id", c.Ref.ID)
		}
		return c.checkIdentity(in.Agent, in.User)
	}
	if in.Unfit != nil {
		return in.Unfit
	}
	c.Head = Head{Ref: c.Ref, Incarnation: c.Incarnation + 1, CreatedAt: c.now}
	c.Agent, c.User, c.DetailsHash, c.Policy = in.Agent, in.User, hash, in.Details.PermissionPolicy
	c.Servers, c.details = in.Details.MCPServers, &in.Details
	c.emit("", SessionOpened{Agent: in.Agent, User: in.User, Details: in.Details})
	if in.Context != nil {
		c.emit("", *in.Context)
	}
	return nil
}

func (c *change) checkIdentity(agent, user string) error {
	for _, fixed := range []struct{ field, given, held string }{{"agent", agent, c.Agent}, {"user", user, c.User}} {
		if fixed.given != fixed.held {
			return Refuse(Conflict, "session_conflict", "session %q was opened with %s %q, which cannot change; use another session",
				c.Ref.ID, fixed.field, fixed.held).About(fixed.field)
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
	Kind         TurnKind        `json:"Kind"`
	Input        []Part          `json:"Input"`
	OutputSchema json.RawMessage `json:"OutputSchema"`
	Agent        string          `json:"Agent"`
	User         string          `json:"User"`
	IfBusy       IfBusy          `json:"IfBusy"`
	Stream       bool            `json:"Stream"`
	Metadata     Metadata        `json:"Metadata"`
	// Notify names targets besides the agent's.
	Notify []string `json:"Notify,omitempty"`
	Batch  bool     `json:"Batch,omitempty"`
}

// Accept adds a turn, opening the session if the request names an agent.
type Accept struct {
	TurnID  string
	Request TurnRequest
	// Key is the idempotency key, if the caller gave one.
	Key    string
	Notify []Subscription
	// FrontTools is for this turn and, so that one list serves, for any others that have not ended.
	FrontTools string
	Span       Span
	// ForChild says that the agent runs as a child process.
	ForChild bool
	// Unfit, if set, refuses a turn that is new: its agent does not exist, or cannot take this input.
	Unfit error
}

func (in Accept) apply(c *change) error {
	hash, err := ContentHash(in.Request)
	if err != nil {
		return err
	}
	if c.Exists() {
		earlier, err := c.records.Turn(in.TurnID)
		switch {
		case err != nil:
			return err
		case earlier != nil && earlier.RequestHash == hash:
			return nil
		case earlier != nil:
			return Refuse(Conflict, "idempotency_conflict",
				"this idempotency key made turn %s from a different request; repeat that request or use a new key", earlier.ID)
		}
	}
	if err := c.checkSpent(in.TurnID); err != nil {
		return err
	}
	if err := in.openOrCheck(c); err != nil {
		return err
	}
	position, err := in.makeRoom(c)
	if err != nil {
		return err
	}
	if c.ForChild = in.ForChild; in.FrontTools != "" || !c.busy() {
		c.FrontTools = in.FrontTools
	}
	c.Queue = slices.Insert(c.Queue, position, in.TurnID)
	if in.Request.Batch {
		c.BatchTurns++
	}
	if len(in.Notify) == 0 {
		in.Key = ""
	}
	c.turns = append(c.turns, editedTurn{Turn: &Turn{
		ID: in.TurnID, Kind: in.Request.Kind, Status: Queued, RequestHash: hash, Stream: in.Request.Stream, Metadata: in.Request.Metadata,
		WantsJSON: in.Request.OutputSchema != nil, Notify: in.Notify, Key: in.Key, CreatedAt: c.now, Batch: in.Request.Batch, Span: in.Span,
		AcceptedSeq: c.emit(in.TurnID, TurnAccepted{
			Kind: in.Request.Kind, Input: in.Request.Input, OutputSchema: in.Request.OutputSchema, Metadata: in.Request.Metadata,
		}),
	}})
	return nil
}

func (in Accept) openOrCheck(c *change) error {
	agent, user := in.Request.Agent, in.Request.User
	if !c.Exists() {
		if agent == "" {
			return NoSession(c.Ref).About("agent")
		}
		return Open{Agent: agent, User: user, Unfit: in.Unfit}.apply(c)
	}
	if err := c.checkIdentity(cmp.Or(agent, c.Agent), cmp.Or(user, c.User)); err != nil {
		return err
	}
	return in.Unfit
}

// makeRoom applies if_busy and returns the new turn's place in the queue.
func (in Accept) makeRoom(c *change) (int, error) {
	if c.busy() {
		switch in.Request.IfBusy {
		case Reject:
			return 0, Refuse(Conflict, "session_busy",
				"turn %s has not ended; wait for it, or set if_busy to queue or interrupt", c.currentTurn())
		case Interrupt:
			if err := c.endTurn(c.currentTurn(), ending{status: Cancelled, stopReason: "interrupted"}); err != nil {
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
	return Refuse(OverLimit, "queue_full",
		"session %q has reached the limit of %d queued turns; wait for one to start, or cancel one", c.Ref.ID, MaxQueuedTurns)
}

// currentTurn is the turn that runs or is next to run, in a busy session.
func (h Head) currentTurn() string {
	if h.Active != nil {
		return h.Active.ID
	}
	return h.Queue[0]
}
