package session

import (
	"fmt"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file is the parent's side of a call to another agent. That agent runs in a child session, which has one turn.

// MaxChildren is how many agents one turn may call.
const MaxChildren = 32

// Caller is a call that waits for a child session.
type Caller struct {
	SessionID   string `json:"session_id"`
	Incarnation int    `json:"incarnation"`
	TurnID      string `json:"turn_id"`
	CallID      string `json:"call_id"`
}

// Parent is what a child session keeps of the sessions above it.
type Parent struct {
	// Callers begins with the root's call, and ends with the parent's.
	Callers []Caller `json:"callers"`
	// Budget is the child's part of their budgets, as a budget for its turn.
	Budget usage.Budget `json:"budget,omitzero"`
	// Targets are the notification targets that hear of the child through them.
	Targets []string `json:"targets,omitempty"`
}

// Caller is the parent's own call.
func (p *Parent) Caller() Caller { return p.Callers[len(p.Callers)-1] }

// ParentID is empty unless the session is a child.
func (h Head) ParentID() string {
	if h.Parent == nil {
		return ""
	}
	return h.Parent.Caller().SessionID
}

// Root is the session at the top of this one's ancestors, or else this one. Only its id and incarnation are set.
func (h Head) Root() Head {
	if h.Parent == nil {
		return Head{Ref: h.Ref, Incarnation: h.Incarnation}
	}
	root := h.Parent.Callers[0]
	return Head{Ref: Ref{h.Ref.Tenant, root.SessionID}, Incarnation: root.Incarnation}
}

// InheritedBudget is zero unless the session is a child, and one above it has a budget.
func (h Head) InheritedBudget() usage.Budget {
	if h.Parent == nil {
		return usage.Budget{}
	}
	return h.Parent.Budget
}

func errChildSession(ref Ref) error {
	return apierr.New(apierr.Conflict, "child_session",
		"session %q is for one call from another agent, and takes no other turn; fork it to go on", ref.ID)
}

// ChildSession is what a turn's record keeps of one of its children.
type ChildSession struct {
	CallID    string       `json:"call_id"`
	SessionID string       `json:"session_id"`
	Agent     string       `json:"agent"`
	Budget    usage.Budget `json:"budget,omitzero"`
	// TurnReport is the child's last report. Its Kept is what the parent keeps for it.
	TurnReport
	// RelayedSeq is the last of its events that has been looked at for relaying.
	RelayedSeq int64 `json:"relayed_seq,omitzero"`
}

// ChildSession returns the child of one of the turn's calls, or nil.
func (t *Turn) ChildSession(callID string) *ChildSession {
	if i := slices.IndexFunc(t.Children, func(child ChildSession) bool { return child.CallID == callID }); i >= 0 {
		return &t.Children[i]
	}
	return nil
}

func (h Head) hasChild(statuses ...Status) bool {
	for call := range h.callsIn(AwaitingChild) {
		if slices.Contains(statuses, call.ChildStatus) {
			return true
		}
	}
	return false
}

// AgentCall is a call of an agent tool.
type AgentCall struct {
	Agent string
	// Budget is that of the agent which calls.
	Budget usage.Budget
}

func (AgentCall) obstacle(c *change) string {
	if c.Active.Children >= MaxChildren {
		return fmt.Sprintf("a turn can call other agents at most %d times", MaxChildren)
	}
	return ""
}

func (a AgentCall) start(c *change, call *Call) error {
	turn, err := c.editTurn(c.Active.ID)
	if err != nil {
		return err
	}
	child := ChildSession{
		CallID: call.ID, SessionID: c.ChildSessionID(call.ID), Agent: a.Agent, Budget: c.allot(turn, a.Budget),
		TurnReport: TurnReport{Status: Queued, Usage: usage.Pending},
	}
	c.keepForChild(turn.ID, &child, decimal.Zero)
	turn.Children = append(turn.Children, child)
	c.Active.Children++
	c.HasChildren = true
	call.State = AwaitingChild
	call.ChildStatus = Queued
	c.markStarted(call, event.ToolStarted{ChildSessionID: child.SessionID})
	return c.handOff(SteerChildren, turn.ID)
}

// allot returns a new child's budget: what is left of the turn's and the session's. If that is strict, each call of
// the round gets an equal part, which is kept for it. Children then cannot pass it together.
func (c *change) allot(turn *Turn, own usage.Budget) usage.Budget {
	rooms := c.rooms(turn, own)
	if len(rooms) == 0 {
		return usage.Budget{}
	}
	left := rooms[0].left()
	isStrict := false
	for _, r := range rooms {
		left = decimal.Min(left, r.left())
		isStrict = isStrict || r.isStrict
	}
	left = decimal.Max(decimal.Zero, left)
	if !isStrict {
		c.Active.MaxCost = new(turn.Spent.CostOrZero().Add(left))
		return usage.Budget{Turn: &left}
	}
	var sharers int64
	for _, call := range c.OpenCalls() {
		if call.CallsAgent && call.State != AwaitingChild {
			sharers++
		}
	}
	const places = 12
	part, _ := left.QuoRem(decimal.NewFromInt(sharers), places)
	return usage.Budget{Turn: &part, Strict: true}
}

// keepForChild counts the unspent part of a child's strict budget as taken until the child ends. From then on it
// counts what the child itself still keeps.
func (c *change) keepForChild(turnID string, child *ChildSession, keptBefore decimal.Decimal) {
	switch {
	case !child.Budget.Strict:
		child.Kept = decimal.Decimal{}
		return
	case !child.Status.Terminal():
		child.Kept = decimal.Max(decimal.Zero, child.Budget.Turn.Sub(child.Spent.CostOrZero()))
	}
	change := child.Kept.Sub(keptBefore)
	c.Kept = c.Kept.Add(change)
	if c.IsActive(turnID) {
		c.Active.Kept = c.Active.Kept.Add(change)
	}
}

// ChildReport brings a parent up to date with its child.
type ChildReport struct {
	Caller Caller
	TurnReport
	// Events are those to relay, out of the child's events past AfterSeq and up to ThroughSeq. If the parent has got
	// further meanwhile, the report is refused with ErrStale.
	Events               []event.Payload
	AfterSeq, ThroughSeq int64
	// Result is set once the child's turn has ended.
	Result event.Result
}

func (in ChildReport) apply(c *change) error {
	if c.Purged || c.Incarnation != in.Caller.Incarnation {
		return nil
	}
	turn, err := c.peekTurn(in.Caller.TurnID)
	if err != nil {
		return err
	}
	switch known := turn.ChildSession(in.Caller.CallID); {
	case known == nil:
		return ErrStale
	case in.Handoff <= known.Handoff:
		return nil
	case c.Deleted() && known.Usage != usage.Pending:
		// The purge waits only for pending usage, so it may have begun.
		return nil
	case in.AfterSeq != known.RelayedSeq:
		return ErrStale
	}
	turn, err = c.editTurn(turn.ID)
	if err != nil {
		return err
	}
	in.account(c, turn)
	call := c.Call(in.Caller.CallID)
	if call == nil {
		return nil
	}
	for _, relayed := range in.Events {
		c.emit(turn.ID, relayed)
	}
	call.ChildStatus = in.Status
	if in.Status.Terminal() {
		c.finishCall(*call, in.Result)
	}
	if limit := c.Active.MaxCost; limit != nil && c.HasCall(AwaitingChild) {
		if failure := (SpendLimits{Inherited: limit}).Exceeded(turn.Spent, c.Spent); failure != nil {
			return c.endTurn(turn.ID, failing(*failure))
		}
	}
	return nil
}

// account adds the child's usage to the parent's totals. It posts nothing, since the child has billed that.
func (in ChildReport) account(c *change, turn *Turn) {
	child := turn.ChildSession(in.Caller.CallID)
	before := child.TurnReport
	child.TurnReport = in.TurnReport
	child.RelayedSeq = max(child.RelayedSeq, in.ThroughSeq)
	c.keepForChild(turn.ID, child, before.Kept)
	change := in.Spent.Since(before.Spent)
	if change == (usage.Tally{}) && in.Usage == before.Usage {
		return
	}
	turn.Spent = turn.Spent.Plus(change)
	c.Spent = c.Spent.Plus(change)
	recorded := event.UsageRecorded{Change: change.Figures(), Usage: turn.Usage()}
	recorded.SessionID = child.SessionID
	c.emit(turn.ID, recorded)
}
