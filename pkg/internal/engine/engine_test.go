package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/db/dbtest"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

var (
	ref       = session.Ref{Tenant: "acme", ID: "s1"}
	errBroken = errors.New("the connection broke")
)

// rig is an engine on SQLite whose commits to the head can be spoilt. It is also the engine's queue.
type rig struct {
	*Engine
	store.Store
	disk store.Syncer
	t    *testing.T
	// around, if set, stands in for each such commit.
	around func(commit func() error) error

	mu    sync.Mutex
	wakes []session.Wake
	// commits has "synced" or "deferred" for each commit to the head, and "sync" for each sync without one.
	commits []string
}

func inRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		d := dbtest.Open(t)
		r := &rig{Store: d.Items, disk: d.Syncer, t: t}
		r.Engine = New(db.New(r, d.Blobs), r, Timing{Lease: 30 * time.Second, ReconcileEvery: time.Minute})
		test(r)
	})
}

func (r *rig) Send(_ context.Context, wakes ...session.Wake) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wakes = append(r.wakes, wakes...)
	return nil
}

func (r *rig) log(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.commits = append(r.commits, what)
}

func (r *rig) Sync(context.Context) error {
	r.log("sync")
	return nil
}

func (r *rig) Commit(ctx context.Context, writes ...store.Write) error {
	return r.commit(ctx, "synced", writes)
}

func (r *rig) CommitUnsynced(ctx context.Context, writes ...store.Write) error {
	return r.commit(ctx, "deferred", writes)
}

func (r *rig) commit(ctx context.Context, how string, writes []store.Write) error {
	commit := func() error { return r.disk.CommitUnsynced(ctx, writes...) }
	if writes[0].Sort != "head" {
		return commit()
	}
	r.log(how)
	if r.around != nil {
		return r.around(commit)
	}
	return commit()
}

func (r *rig) apply(inputs ...session.Input) (head session.Head) {
	r.t.Helper()
	for _, input := range inputs {
		var err error
		head, err = r.Apply(r.t.Context(), ref, input)
		require.NoError(r.t, err)
	}
	return head
}

func accept(turnID string) session.Accept {
	return session.Accept{TurnID: turnID, Request: session.TurnRequest{Agent: "support"}}
}

func claim(owner string, mode session.Mode) session.Claim {
	pin := session.Pin{Mode: mode, MaxSteps: 5, ApprovalTimeout: time.Hour}
	start := &session.Start{Pin: pin, TurnTimeout: time.Hour}
	return session.Claim{Owner: owner, Basis: session.Basis{Incarnation: 1}, Start: start}
}

// requestCall runs a turn up to its first call.
func (r *rig) requestCall(mode session.Mode, verdict event.Verdict) (callID string) {
	call := session.CallRequest{Arguments: []byte("{}"), Verdict: verdict, Runner: event.ByTurnbook}
	head := r.apply(accept("t1"), claim("w1", mode),
		session.Report{Owner: "w1", Seq: 1, Intent: session.Sending},
		session.Report{
			Owner: "w1", Seq: 2, Reading: &usage.Reading{}, Calls: []session.CallRequest{call}, Exit: session.Yield{},
		})
	return head.Active.Calls[0].ID
}

func TestWritersThatRaceAllGetTheirTurn(t *testing.T) {
	inRig(t, func(r *rig) {
		r.around = func(commit func() error) error {
			time.Sleep(time.Millisecond)
			return commit()
		}
		var writers sync.WaitGroup
		for n := range 10 {
			writers.Go(func() { r.apply(accept(fmt.Sprint("t", n))) })
		}
		writers.Wait()

		assert.Len(r.t, r.apply(session.Tick{}).Queue, 10)
		assert.Greater(r.t, len(r.commits), 10, "nobody lost a race")
	})
}

func TestACommitWhoseReplyIsLostHappensOnceAndIsStillSyncedAndActedOn(t *testing.T) {
	inRig(t, func(r *rig) {
		changed, stop := r.Watch(ref, nil)
		defer stop()
		r.around = func(commit func() error) error { return cmp.Or(commit(), errBroken) }

		head := r.apply(accept("t1"))

		assert.Equal(r.t, []string{"t1"}, head.Queue)
		assert.Equal(r.t, []string{"deferred", "sync"}, r.commits)
		assert.Equal(r.t, head.PendingWakes(), r.wakes)
		assert.Len(r.t, changed, 1)
	})
}

func TestAFailingStoreIsTriedAFewTimesAndAFullOneOnce(t *testing.T) {
	for failure, tries := range map[error]int{errBroken: maxStoreErrors, store.ErrUnwritable: 1} {
		inRig(t, func(r *rig) {
			r.around = func(func() error) error { return failure }
			_, err := r.Apply(r.t.Context(), ref, accept("t1"))
			assert.ErrorIs(r.t, err, failure)
			assert.Len(r.t, r.commits, tries)
			assert.Empty(r.t, r.wakes)
		})
	}
}

func TestOnlyOurOwnLoopSkipsSyncsAndNeverAheadOfARequest(t *testing.T) {
	// The commits are: accept, claim, intent, the model's answer, the tool's start and its result.
	for mode, want := range map[session.Mode][]string{
		session.OwnLoop: {"deferred", "deferred", "synced", "deferred", "synced", "deferred"},
		session.Hosted:  {"deferred", "synced", "synced", "synced", "synced", "synced"},
		session.Child:   {"deferred", "synced", "synced", "synced", "synced", "synced"},
	} {
		inRig(t, func(r *rig) {
			callID := r.requestCall(mode, event.Allow)
			head := r.apply(session.StartCall{CallID: callID, Owner: "w2"})
			worked := session.Attempt{Result: event.Result{Outcome: event.OutcomeOK}}
			r.apply(session.FinishCall{Call: *head.Call(callID), Attempt: worked})
			assert.Equal(r.t, want, r.commits, "mode %d", mode)
		})
	}
}

func TestAHeartbeatKeepsALeaseAndEndsItsContextOnceThatIsLost(t *testing.T) {
	inRig(t, func(r *rig) {
		r.apply(accept("t1"), claim("w1", session.OwnLoop))
		heartbeat := func() session.Heartbeat { return session.KeepStream{Owner: "w1"} }
		held, stop := r.Writer(ref).KeepAlive(r.t.Context(), heartbeat, nil)
		defer stop()

		time.Sleep(2 * time.Minute)
		assert.Equal(r.t, "w1", r.apply(claim("w2", session.OwnLoop)).Stream.Lease.Owner)
		require.NoError(r.t, held.Err())

		r.apply(session.Report{Owner: "w1", Seq: 1, Exit: session.Yield{}}, claim("w2", session.OwnLoop))
		time.Sleep(2 * time.Second)
		assert.ErrorIs(r.t, context.Cause(held), session.ErrFenced)
	})
}
