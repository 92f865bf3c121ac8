package session

import (
	"slices"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// maxSettlingWrites keeps a commit that ends many calls within a transaction. The other calls keep their reservations.
const maxSettlingWrites = 40

// Reservation is what a call took when it started.
type Reservation struct {
	Shares []Share `json:"shares,omitempty"`
	// Returned means that the shares have been given back.
	Returned bool `json:"returned,omitzero"`
	// Dedupe is the counter of its dedupe key, if that is wider than the session.
	Dedupe *CounterKey `json:"dedupe,omitzero"`
}

// Share is a call's part of a tool limit.
type Share struct {
	Counter CounterKey      `json:"counter"`
	Amount  decimal.Decimal `json:"amount"`
}

func reservationPointer(callID string) string { return "reserved." + callID }

// reserve takes the call's dedupe key, and its share of each limit.
func (c *change) reserve(call *Call, terms Terms) error {
	var reservation Reservation
	var err error
	reservation.Dedupe, err = c.holdDedupeKey(*call, terms.Dedupe)
	if err != nil {
		return err
	}
	for _, limit := range terms.Limits {
		key := limit.Key(c.now)
		if !slices.ContainsFunc(reservation.Shares, func(share Share) bool { return share.Counter.ID == key.ID }) {
			reservation.Shares = append(reservation.Shares, Share{key, limit.Amount})
		}
	}
	call.Reserved = reservation.Shares != nil || reservation.Dedupe != nil
	if call.Reserved {
		c.pointers = append(c.pointers, Pointer{ID: reservationPointer(call.ID), Reservation: &reservation})
	}
	return c.moveShares(reservation.Shares, decimal.Decimal.Add)
}

func (c *change) moveShares(shares []Share, move func(used, amount decimal.Decimal) decimal.Decimal) error {
	for _, share := range shares {
		if expires := share.Counter.Expires; !expires.IsZero() && !c.now.Before(expires) {
			continue
		}
		counter, err := c.counter(share.Counter)
		if err != nil {
			return err
		}
		counter.Used = move(counter.Used, share.Amount)
		c.save(counter)
	}
	return nil
}

// settlement is how a call that may have a reservation has ended.
type settlement struct {
	callID   string
	outcome  event.Outcome
	noEffect bool
}

// settleReservations does nothing for a deleted session, whose commits have no room for more.
func (c *change) settleReservations() error {
	for _, ended := range c.settlements {
		if c.Deleted() || len(c.editedCounters)+len(c.pointers) > maxSettlingWrites {
			break
		}
		if ended.outcome == event.OutcomeUnknown {
			continue
		}
		if err := c.settle(ended); err != nil {
			return err
		}
	}
	return nil
}

func (c *change) settle(ended settlement) error {
	pointer, err := c.records.Pointer(reservationPointer(ended.callID))
	if pointer == nil {
		return err
	}
	reservation := *pointer.Reservation
	if err := c.settleDedupeKey(reservation.Dedupe, ended); err != nil {
		return err
	}
	move := decimal.Decimal.Sub
	switch {
	case ended.noEffect && !reservation.Returned:
	// The tool's own late result proves wrong whoever said that the call had failed.
	case ended.outcome == event.OutcomeOK && reservation.Returned:
		move = decimal.Decimal.Add
	default:
		return nil
	}
	reservation.Returned = !reservation.Returned
	c.pointers = append(c.pointers, Pointer{ID: reservationPointer(ended.callID), Reservation: &reservation})
	return c.moveShares(reservation.Shares, move)
}
