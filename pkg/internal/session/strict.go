package session

import (
	"fmt"
	"slices"
	"time"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/period"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file keeps strict budgets: a model call holds its worst case from its intent until its usage is known.

// minOutputTokens is the lowest output limit that every model API takes.
const minOutputTokens = 16

// WorstCase is the most that a model call can use.
type WorstCase struct {
	InputTokens, OutputTokens int64
	Price                     usage.Price
	// Agent is the agent's own budget.
	Agent usage.Budget
}

// Hold is what one model call has reserved.
type Hold struct {
	Amount decimal.Decimal `json:"amount"`
	// OutputLimit is what the call's output must be held to.
	OutputLimit int64 `json:"output_limit"`
	// Month is that of the counters which it is in. Spenders names those: the session's user, and "" for the tenant.
	Month    time.Time `json:"month"`
	Spenders []string  `json:"spenders,omitempty"`
}

// BudgetError refuses a model call.
type BudgetError struct {
	event.Failure
	// MayPass means that there is room for the call once those in flight have ended, unless they use it.
	MayPass bool
}

func (e *BudgetError) Error() string { return e.Message }

// room is one budget, as it stands.
type room struct {
	budgetKind
	limit, taken, held decimal.Decimal
	isStrict           bool
}

func (r room) left() decimal.Decimal { return r.limit.Sub(r.taken) }

// holdFor replaces the hold of the last model call, which was not sent if it is still there, with one for the next.
func (c *change) holdFor(worst *WorstCase) error {
	if unused := c.takeHold(); unused != nil {
		c.releases = append(c.releases, release{Hold: *unused, held: unused.Amount})
	}
	if worst == nil {
		return nil
	}
	if err := c.settleSpending(); err != nil {
		return err
	}
	turn, err := c.peekTurn(c.Active.ID)
	if err != nil {
		return err
	}
	rooms := slices.DeleteFunc(c.rooms(turn, worst.Agent), func(r room) bool { return !r.isStrict })
	hold := &Hold{OutputLimit: worst.OutputTokens, Month: period.Month.Start(c.now)}
	var counters []*Counter
	for _, budget := range c.strictMonthBudgets() {
		counter, err := c.spending(budget.spender, hold.Month)
		if err != nil {
			return err
		}
		rooms = append(rooms, room{budget.budgetKind, budget.limit, counter.Used.Add(counter.Kept), counter.Held, true})
		counters = append(counters, counter)
		hold.Spenders = append(hold.Spenders, budget.spender)
	}
	if err := worst.fit(hold, rooms); err != nil {
		return err
	}
	for _, counter := range counters {
		counter.Held = counter.Held.Add(hold.Amount)
		c.save(counter)
	}
	c.Active.Hold = hold
	return nil
}

func (c *change) strictMonthBudgets() []countedBudget {
	if !c.budgets.Strict {
		return nil
	}
	return c.countedBudgets()
}

// rooms are the budgets of the active turn and of its session.
func (c *change) rooms(turn *Turn, agent usage.Budget) (rooms []room) {
	add := func(kind budgetKind, limit *decimal.Decimal, taken decimal.Decimal, isStrict bool) {
		if limit != nil {
			rooms = append(rooms, room{budgetKind: kind, limit: *limit, taken: taken, isStrict: isStrict})
		}
	}
	takenByTurn := turn.Spent.CostOrZero().Add(c.Active.Kept)
	inherited := c.InheritedBudget()
	add(turnBudget, agent.Turn, takenByTurn, agent.Strict)
	add(sessionBudget, agent.Session, c.Spent.CostOrZero().Add(c.Kept), agent.Strict)
	add(sharedBudget, inherited.Turn, takenByTurn, inherited.Strict)
	return rooms
}

// fit lowers a hold's output limit until the call fits in every room, and sets its amount.
func (w WorstCase) fit(hold *Hold, rooms []room) error {
	inputRate, outputRate := w.Price.WorstRates(w.InputTokens)
	perToken := outputRate.Shift(-6)
	input := inputRate.Shift(-6).Mul(decimal.NewFromInt(w.InputTokens))
	cost := func(outputTokens int64) decimal.Decimal {
		return input.Add(perToken.Mul(decimal.NewFromInt(outputTokens)))
	}
	least := cost(min(minOutputTokens, w.OutputTokens))
	for _, r := range rooms {
		left := r.left()
		if left.LessThan(least) {
			return r.refusal(least)
		}
		if left.LessThan(cost(hold.OutputLimit)) {
			tokens, _ := left.Sub(input).QuoRem(perToken, 0)
			hold.OutputLimit = tokens.IntPart()
		}
	}
	hold.Amount = cost(hold.OutputLimit)
	// Other calls will give back most of what they hold, so waiting for them is better than cutting this answer short.
	for _, r := range rooms {
		if r.left().Sub(r.held).LessThan(hold.Amount) {
			return &BudgetError{MayPass: true, Failure: event.Failure{
				Code: event.CodeBudgetExceeded, Message: "other model calls have reserved what is left of a strict budget",
			}}
		}
	}
	return nil
}

func (r room) refusal(least decimal.Decimal) *BudgetError {
	return &BudgetError{Failure: event.Failure{Code: event.CodeBudgetExceeded, Message: fmt.Sprintf(
		"%s has spent or reserved $%s of a strict budget of $%s, "+
			"and the next model call could cost $%s even with a short answer; %s",
		r.holder, r.taken, r.limit, least, r.remedy,
	)}}
}

func (c *change) takeHold() *Hold {
	hold := c.Active.Hold
	c.Active.Hold = nil
	return hold
}

func isComplete(reading usage.Reading) bool { return reading.Tokens != nil && !reading.Incomplete }

// endHold follows the billing of a model call. If its usage is not complete, the rest of its hold is kept.
func (c *change) endHold(turn *Turn, reading usage.Reading, billed decimal.Decimal) {
	hold := c.Active.Hold
	switch {
	case hold == nil:
	case isComplete(reading):
		c.releases = append(c.releases, release{Hold: *c.takeHold(), held: hold.Amount})
	default:
		c.keep(decimal.Max(decimal.Zero, hold.Amount.Sub(billed)))
		if turn.CutOff {
			turn.CutOffHold = hold
		}
	}
}

// keepHold is for a model call whose worker is lost. Others must not go on waiting for it to end.
func (c *change) keepHold() {
	if hold := c.Active.Hold; hold != nil {
		c.keep(hold.Amount)
	}
}

func (c *change) keep(amount decimal.Decimal) {
	hold := c.takeHold()
	c.Kept = c.Kept.Add(amount)
	c.Active.Kept = c.Active.Kept.Add(amount)
	c.releases = append(c.releases, release{Hold: *hold, held: hold.Amount, kept: amount})
}

// releaseCutOff gives back what was kept for a model call whose usage has come after its turn's end.
func (c *change) releaseCutOff(turn *Turn, reading usage.Reading) {
	hold := turn.CutOffHold
	turn.CutOffHold = nil
	if hold != nil && isComplete(reading) {
		c.Kept = c.Kept.Sub(hold.Amount)
		c.releases = append(c.releases, release{Hold: *hold, kept: hold.Amount.Neg()})
	}
}
