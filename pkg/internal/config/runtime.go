package config

import (
	"time"

	"github.com/turnbook/turnbook/internal/stackspec"
)

// Runtime sets how soon stalled work is noticed, and how much batch work runs at once.
type Runtime struct {
	Place
	Lease          time.Duration
	ReconcileEvery time.Duration
	// BatchConcurrency caps the workers of each kind that batch turns have at once.
	BatchConcurrency int

	// The rest is only for the embedded server.
	Slots Slots
	// TenantShare and DestinationShare are the parts of the slots and the memory that one tenant, and one tool or
	// target, may hold.
	TenantShare, DestinationShare float64
	MemoryMB                      int
}

// Slots is how many of each kind of worker run at once.
type Slots struct{ Turns, Children, Tools, Notifications int }

// With these shares, a server with one tenant runs 2,048 turns, 32 children, and 655 calls of one tool at once.
var defaultRuntime = Runtime{
	Lease:            30 * time.Second,
	ReconcileEvery:   stackspec.ReconcileEvery,
	BatchConcurrency: 20,
	Slots:            Slots{Turns: 2560, Children: 40, Tools: 1024, Notifications: 512},
	TenantShare:      0.8,
	DestinationShare: 0.8,
	MemoryMB:         1024,
}

func (c *Config) readRuntime(f field) {
	f.object(keys{
		"lease":             func(f field) { c.Runtime.Lease = f.duration(time.Second, MaxLease) },
		"reconcile_every":   func(f field) { c.Runtime.ReconcileEvery = f.duration(time.Second, time.Hour) },
		"batch_concurrency": func(f field) { c.Runtime.BatchConcurrency = f.count(2, 1000) },
		"slots":             c.Runtime.Slots.read,
		"tenant_share":      func(f field) { c.Runtime.TenantShare = f.number(0.01, 1) },
		"destination_share": func(f field) { c.Runtime.DestinationShare = f.number(0.01, 1) },
		"memory_mb":         func(f field) { c.Runtime.MemoryMB = f.count(256, 1_000_000) },
	})
	c.Runtime.Place = f.Place
}

func (s *Slots) read(f field) {
	const least, most = 2, 100_000
	f.object(keys{
		"turns":         func(f field) { s.Turns = f.count(least, most) },
		"children":      func(f field) { s.Children = f.count(least, most) },
		"tools":         func(f field) { s.Tools = f.count(least, most) },
		"notifications": func(f field) { s.Notifications = f.count(least, most) },
	})
}
