package session

import (
	"fmt"
	"strings"
	"time"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/period"
)

// Terms are what the present config asks of one call, with its arguments.
type Terms struct {
	// Approvers is how many must allow the call, and ApproversPastLimit how many if it passes a limit that asks.
	// Each is 0 unless it is more than one.
	Approvers, ApproversPastLimit int
	Editable                      []string
	Limits                        []Limit
	// Binds means that some of the arguments must be the session's values.
	Binds bool
	// Dedupe is set if the call's dedupe key is wider than its session.
	Dedupe *WideDedupe
}

// IsZero reports whether the config asks nothing.
func (t Terms) IsZero() bool {
	return t.Approvers+len(t.Editable)+len(t.Limits) == 0 && !t.Binds && t.Dedupe == nil
}

// Limit is a tool limit as it applies to one call.
type Limit struct {
	// Subject is a hash of what is counted, and for whom. Limits that differ only in Max and Asks share a counter.
	Subject   string
	InSession bool
	Period    period.Period
	// Amount is what the call takes of Max.
	Amount, Max decimal.Decimal
	// Asks means that a person may let a call pass the limit.
	Asks bool
	// Description is as in "500 of amount per user per day".
	Description string
}

// Key names the limit's counter at a time.
func (l Limit) Key(now time.Time) CounterKey {
	key := CounterKey{ID: ids.Digest("limit", l.Subject, fmt.Sprint(l.Period.Start(now).Unix())), InSession: l.InSession}
	if end := l.Period.End(now); !end.IsZero() {
		key.Expires = end.Add(counterGrace)
	}
	return key
}

// Left is how much more may be taken.
func (l Limit) Left(counter *Counter) decimal.Decimal {
	return decimal.Max(decimal.Zero, l.Max.Sub(counter.Used))
}

// PassesLimit comes before a limit's Description, in the reason for a denial or a question.
const PassesLimit = "it would pass the limit of "

// excess is the limits that a call would pass. It is zero if there are none.
type excess struct {
	reason string
	denies bool
}

func (e excess) denial() event.Result {
	return event.Result{Outcome: event.OutcomeDenied, Output: "This call did not run, because " + e.reason + "."}
}

func (c *change) overLimits(limits []Limit) (excess, error) {
	var asking []string
	for _, limit := range limits {
		counter, err := c.counter(limit.Key(c.now))
		if err != nil {
			return excess{}, err
		}
		if limit.Amount.LessThanOrEqual(limit.Left(counter)) {
			continue
		}
		reason := fmt.Sprintf("%s%s, of which %s is left", PassesLimit, limit.Description, limit.Left(counter))
		if end := limit.Period.End(c.now); !end.IsZero() {
			reason += " until " + end.Format(time.RFC3339)
		}
		if !limit.Asks {
			return excess{reason: reason, denies: true}, nil
		}
		asking = append(asking, reason)
	}
	return excess{reason: strings.Join(asking, "; ")}, nil
}
