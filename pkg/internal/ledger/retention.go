package ledger

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// RetentionPass is where the search for idle sessions has got to.
type RetentionPass struct {
	StartedAt time.Time `json:"started_at"`
	Done      bool      `json:"done,omitzero"`
	// Tenants is the cursor of the tenant in hand, and Sessions that of its next sessions.
	Tenants  string         `json:"tenants,omitzero"`
	Sessions string         `json:"sessions,omitzero"`
	Clock    RetentionClock `json:"clock,omitzero"`
}

// RetentionClock guards against a clock that jumps ahead, which would make every session look idle.
// A long stop of the server looks the same, so a jump is believed once it has lasted a day.
type RetentionClock struct {
	// SeenAt is when retention last ran.
	SeenAt time.Time `json:"seen_at"`
	// Until TrustAt, sessions are only as old as they were at BeforeJump.
	BeforeJump time.Time `json:"before_jump,omitzero"`
	TrustAt    time.Time `json:"trust_at,omitzero"`
}

// Observe notes the time, which counts as a jump if it is more than maxGap after the last.
func (c *RetentionClock) Observe(now time.Time, maxGap time.Duration) {
	switch {
	case c.SeenAt.IsZero():
	case now.Sub(c.SeenAt) > maxGap:
		c.BeforeJump = c.SeenAt
		c.TrustAt = now.Add(24 * time.Hour)
	case c.SeenAt.Sub(now) > maxGap:
		// The clock has come back.
		c.TrustAt = time.Time{}
	}
	c.SeenAt = now
}

// Trusted is the time by which sessions' ages are measured.
func (c RetentionClock) Trusted() time.Time {
	if c.SeenAt.Before(c.TrustAt) {
		return c.BeforeJump
	}
	return c.SeenAt
}

var retentionKey = store.Key{Partition: "retention", Sort: "pass"}

// RetentionPass reads the latest pass, which is zero if there has been none.
func (l *Ledger) RetentionPass(ctx context.Context) (RetentionPass, error) {
	pass, _, err := getOrZero[RetentionPass](ctx, l, retentionKey)
	return pass, err
}

// SaveRetentionPass needs no guard, since going over a stretch again does no harm.
func (l *Ledger) SaveRetentionPass(ctx context.Context, pass RetentionPass) error {
	return l.put(ctx, store.Write{Item: store.Item{Key: retentionKey}}, pass)
}

// OpenedBefore lists a tenant's sessions that were opened before a time, newest first.
func (l *Ledger) OpenedBefore(ctx context.Context, tenant string, at time.Time, page Page) (refs []session.Ref, next string, err error) {
	return list(ctx, l, store.Page{List: sessionList(tenant, ""), Descending: true, After: PlaceAt(at)}, page, sessionOf)
}
