// Package shop is the support agent's own Go code: two tools over a table of orders. The table is in memory, and stands
// in for your database and your payment provider.
package shop

import (
	"context"
	"fmt"
	"sync"

	"github.com/turnbook/turnbook/pkg/tool"
)

// Order is what the model learns of an order.
type Order struct {
	ID            string `json:"order_id"`
	Item          string `json:"item"`
	Card          string `json:"card"`
	PaidCents     int    `json:"paid_cents"`
	RefundedCents int    `json:"refunded_cents"`
}

// Lookup is the arguments of find_order.
type Lookup struct {
	OrderID string `json:"order_id" jsonschema:"The number on the receipt"`
}

// Refund is the arguments of refund_order.
type Refund struct {
	OrderID string `json:"order_id"`
	Cents   int    `json:"cents" jsonschema:"How much to give back"`
	Reason  string `json:"reason,omitempty"`
}

type shop struct {
	mu     sync.Mutex
	orders map[string]Order
}

// Tools returns the tools, over a shop with two orders.
func Tools() []tool.Extension {
	s := &shop{orders: map[string]Order{
		"1042": {ID: "1042", Item: "Teapot", Card: "4242424242424242", PaidCents: 5990},
		"1043": {ID: "1043", Item: "Tea towel", Card: "4242424242424242", PaidCents: 850},
	}}
	return []tool.Extension{
		tool.New("find_order", "Look up an order", s.find),
		tool.New("refund_order", "Refund an order, in full or in part", s.refund),
	}
}

func (s *shop) find(_ context.Context, _ tool.Call, in Lookup) (Order, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.order(in.OrderID)
}

func (s *shop) order(id string) (Order, error) {
	order, found := s.orders[id]
	if !found {
		return order, fmt.Errorf("there is no order %q", id)
	}
	return order, nil
}

// refund would pass call.ID to a payment provider as its idempotency key.
func (s *shop) refund(_ context.Context, call tool.Call, in Refund) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// ErrRefused says that nothing was paid, so the amount does not count toward the tool's limit.
	order, err := s.order(in.OrderID)
	if err != nil {
		return "", fmt.Errorf("%w: %w", tool.ErrRefused, err)
	}
	if left := order.PaidCents - order.RefundedCents; in.Cents < 1 || in.Cents > left {
		return "", fmt.Errorf("%w: only %d cents are left to refund", tool.ErrRefused, left)
	}
	order.RefundedCents += in.Cents
	s.orders[order.ID] = order
	return fmt.Sprintf("Refunded %d cents, with the reference %s.", in.Cents, call.ID), nil
}
