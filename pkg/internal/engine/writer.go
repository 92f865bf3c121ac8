package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

// Writer commits one caller's inputs to one session. It decides on the head that it last read or wrote, which saves a
// read. That is safe because a commit depends on the head's version. Any other answer is given, and a blob is stored,
// only from a head that has just been read: nothing would remove a blob that came after the session's purge.
type Writer struct {
	engine *Engine
	// executor guards the rest, which a worker shares with its heartbeat.
	executor *SerialExecutor
	snapshot ledger.Snapshot
	// mayBeCurrent is false until the first read, and after a commit that failed.
	mayBeCurrent bool
	// leaseSeenAt is when a heartbeat last found the caller's lease in force.
	leaseSeenAt time.Time
}

// Writer returns a writer that has read nothing yet.
func (e *Engine) Writer(ref session.Ref) *Writer {
	return &Writer{engine: e, executor: NewSerialExecutor(), snapshot: e.Ledger.Unread(ref)}
}

// Load reads the head, which is empty if the session does not exist.
func (w *Writer) Load(ctx context.Context) (session.Head, error) { return w.LoadWithTurn(ctx, "") }

// LoadWithTurn is Load for a caller whose input is about a turn.
func (w *Writer) LoadWithTurn(ctx context.Context, turnID string) (head session.Head, err error) {
	w.executor.Do(func() {
		err = w.snapshot.ReloadWithTurn(ctx, turnID)
		w.mayBeCurrent = err == nil
		head = w.snapshot.Head
	})
	return head, err
}

func (w *Writer) reload(ctx context.Context) error {
	err := w.snapshot.Reload(ctx)
	w.mayBeCurrent = err == nil
	return err
}

// Turn returns a turn's record, or nil, as of the last read or write.
func (w *Writer) Turn(ctx context.Context, id string) (turn *session.Turn, err error) {
	w.executor.Do(func() { turn, err = w.snapshot.Turn(ctx, id) })
	return turn, err
}

// Preview returns the head that an input would leave if nothing has changed since the last read, with the new events
// in its Tail. It commits nothing.
func (w *Writer) Preview(ctx context.Context, input session.Input) (head session.Head, err error) {
	w.executor.Do(func() {
		var decision session.Decision
		decision, err = w.decide(ctx, input)
		head = decision.Head
		head.Tail = slices.Concat(head.Tail, decision.Events)
	})
	return head, err
}

func (w *Writer) tryWhenFree(
	ctx context.Context,
	input session.Input,
	retried bool,
) (decision *session.Decision, err error) {
	w.executor.Do(func() {
		w.engine.slots <- struct{}{}
		defer func() { <-w.engine.slots }()
		decision, err = w.try(ctx, input, retried)
	})
	return decision, err
}

func (w *Writer) try(ctx context.Context, input session.Input, retried bool) (*session.Decision, error) {
	e := w.engine
	unchanged := func() *session.Decision { return &session.Decision{Head: w.snapshot.Head} }
	var decision session.Decision
	var err error
	// Several open calls mean several writers, and DynamoDB charges for a commit that loses.
	if w.mayBeCurrent && len(w.snapshot.OpenCalls()) <= 1 {
		decision, err = w.decide(ctx, input)
	}
	if err != nil || !decision.Changed || ledger.MayStoreBlob(&decision) {
		if err := w.reload(ctx); err != nil {
			return unchanged(), storeError{err}
		}
		decision, err = w.decide(ctx, input)
	}
	if err != nil || !decision.Changed {
		// An earlier try may have been stored although it reported an error. It was then not synced, and woke nobody.
		if retried {
			err = cmp.Or(err, e.Ledger.Sync(ctx))
			e.Wake(ctx, w.snapshot.PendingWakes()...)
			e.watchers.notify(&w.snapshot.Head)
		}
		e.Wake(ctx, decision.Wakes...)
		return unchanged(), err
	}
	if err := e.Ledger.Commit(ctx, &w.snapshot, &decision, e.Timing.ReconcileEvery); err != nil {
		w.mayBeCurrent = false
		return unchanged(), storeError{err}
	}
	e.Spending.Add(decision.Head.Ref.Tenant, decision.Postings)
	e.Wake(ctx, decision.Wakes...)
	e.watchers.notify(&decision.Head)
	telemetry.Committed(ctx, &decision)
	return &decision, nil
}

func (w *Writer) decide(ctx context.Context, input session.Input) (session.Decision, error) {
	env := w.engine.Env()
	env.Records = records{ctx, &w.snapshot}
	if w.engine.Budgets != nil {
		env.Budgets = w.engine.Budgets(w.snapshot.Ref.Tenant)
	}
	return session.Apply(w.snapshot.Head, input, env)
}

// records is the session.Records of one try. Its errors make the engine try again.
type records struct {
	ctx      context.Context
	snapshot *ledger.Snapshot
}

func (r records) Turn(id string) (*session.Turn, error) {
	return retryable(r.snapshot.Turn(r.ctx, id))
}

func (r records) Job(id string) (*session.Job, error) {
	return retryable(r.snapshot.Job(r.ctx, id))
}

func (r records) Pointer(id string) (*session.Pointer, error) {
	return retryable(r.snapshot.Pointer(r.ctx, id))
}

func (r records) SpentKey(turnID string) (*session.SpentKey, error) {
	return retryable(r.snapshot.SpentKey(r.ctx, turnID))
}

func (r records) CallHistory(callID string) (event.CallHistory, error) {
	return retryable(r.snapshot.CallHistory(r.ctx, callID))
}

func (r records) Counter(key session.CounterKey) (*session.Counter, error) {
	return retryable(r.snapshot.Counter(r.ctx, key))
}

func (r records) Spending(user string, month time.Time) (*session.Counter, error) {
	return retryable(r.snapshot.Spending(r.ctx, user, month))
}

func (r records) OtherCall(holder session.Holder) (*session.OtherCall, error) {
	return retryable(r.snapshot.OtherCall(r.ctx, holder))
}

func retryable[T any](record T, err error) (T, error) {
	if err != nil {
		return record, storeError{err}
	}
	return record, nil
}
