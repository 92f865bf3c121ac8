package reconcile

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/blob/files"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/queue/memory"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store/sqlite"
)

const day = 24 * time.Hour

// keptAfter runs a server with a retention of 10 days from one time to another, and reports whether its session,
// which is opened at time 0, is still there. Each synctest bubble starts at the same time, so time can go back.
func keptAfter(t *testing.T, dir string, from, to time.Duration) (kept bool) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(from)
		items, err := sqlite.Open(t.Context(), filepath.Join(dir, "test.db"))
		require.NoError(t, err)
		defer func() { require.NoError(t, items.Close()) }()
		timing := engine.Timing{Lease: time.Minute, ReconcileEvery: time.Minute}
		e := engine.New(db.New(items, files.Dir(dir)), memory.New(), timing)
		ref := session.Ref{Tenant: "acme", ID: "s1"}
		if from == 0 {
			_, err := e.Apply(t.Context(), ref, session.Open{Agent: "support"})
			require.NoError(t, err)
		}
		for at := from; at <= to; at += time.Hour {
			require.NoError(t, expire(t.Context(), e, 10*day, timeSlice(t.Context())))
			time.Sleep(time.Hour)
		}
		snapshot, err := e.Ledger.Load(t.Context(), ref)
		require.NoError(t, err)
		kept = snapshot.Exists()
	})
	return kept
}

func TestRetentionOutlastsAClockThatJumpsAheadAndBack(t *testing.T) {
	dir := t.TempDir()
	require.True(t, keptAfter(t, dir, 0, day))
	require.True(t, keptAfter(t, dir, 366*day, 366*day+20*time.Hour), "the jump deleted it")
	require.True(t, keptAfter(t, dir, 2*day, 9*day))
	assert.False(t, keptAfter(t, dir, 9*day, 11*day), "the jump stopped retention")
}

func TestRetentionCatchesUpADayAfterALongStop(t *testing.T) {
	dir := t.TempDir()
	require.True(t, keptAfter(t, dir, 0, day))
	assert.False(t, keptAfter(t, dir, 30*day, 31*day+7*time.Hour))
}

func TestRetentionWorksOnAServerThatRunsAnHourADay(t *testing.T) {
	dir := t.TempDir()
	for n := range time.Duration(12) {
		keptAfter(t, dir, n*day, n*day)
	}
	assert.False(t, keptAfter(t, dir, 12*day, 12*day))
}
