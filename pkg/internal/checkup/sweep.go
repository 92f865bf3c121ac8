package checkup

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// A reconciler counts as stopped once it is this much later than a period: enough for a slow run and a late start.
const sweepGrace = 2 * time.Minute

var sweepKey = store.Key{Partition: "reconciler", Sort: "last"}

// Sweep is the end of one run of the reconciler.
type Sweep struct {
	At time.Time `json:"at"`
	// Failed means that the run left work behind.
	Failed bool `json:"failed,omitzero"`
}

// SaveSweep is for a reconciler that runs in a process of its own.
func SaveSweep(ctx context.Context, d *db.DB, sweep Sweep) error {
	return d.Put(ctx, store.Item{Key: sweepKey}, sweep)
}

// LoadSweep reads what SaveSweep stored, or a zero Sweep.
func LoadSweep(ctx context.Context, d *db.DB) (Sweep, error) {
	sweep, _, err := db.GetOrZero[Sweep](ctx, d, sweepKey)
	return sweep, err
}

// Check judges the last run of a reconciler that should run once in each period.
func (s Sweep) Check(period time.Duration) Check {
	const name = "reconciler"
	const remedy = "enable the stack's EventBridge rule, and read the reconciler's log"
	age := time.Since(s.At).Round(time.Second)
	switch {
	case s.At.IsZero():
		return result(name, Failed, "it has never run; after a first deploy, wait a minute, or else "+remedy)
	case age > period+sweepGrace:
		return result(name, Failed, "it last ran %s ago, so crashed turns and time-outs wait; "+remedy, age)
	case s.Failed:
		return result(name, Failed, "its last run, %s ago, left work behind; its log says why", age)
	}
	return result(name, OK, "it last ran %s ago", age)
}
