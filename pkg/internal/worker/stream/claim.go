package stream

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/catalogue"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// largeHistoryBytes divides the conversations that wait for memory into two queues, so that the small pass the large.
const largeHistoryBytes = 256 << 10

// claim is a worker's hold on a session. Pass it on by pointer: a copy of the head in each frame doubles the stack that
// a turn keeps while it waits for its provider.
type claim struct {
	writer *engine.Writer
	// head is what the claim has left, or will leave once it is committed.
	head session.Head
	// deferred is the claim until it is committed, with the first report.
	deferred atomic.Pointer[session.Claim]
}

// claimWithMemory waits for memory before it claims, so that the wait is off the turn's clock.
func (w *Worker) claimWithMemory(
	ctx context.Context, writer *engine.Writer, likelyTurnID string, mayDefer bool,
) (_ *claim, release func(), _ error) {
	nothing := func() {}
	head, err := writer.LoadWithTurn(ctx, likelyTurnID)
	if err != nil || head.Incarnation == 0 {
		return nil, nothing, err
	}
	historyBytes, err := w.historyBytes(ctx, head)
	if err != nil {
		return nil, nothing, err
	}
	key := admit.Key{Tenant: head.Ref.Tenant, Destination: "small"}
	if historyBytes > largeHistoryBytes {
		key.Destination = "large"
	}
	weight := admit.Copies * historyBytes
	isFunction := w.MaxHistoryBytes > 0
	// The last worker may have run out of memory, so this one takes no other session.
	if isFunction && head.Stream.Attempts > 0 {
		weight = admit.Copies * w.MaxHistoryBytes
	}
	release, hasRoom := w.Memory.Turns.TryAcquire(key, weight)
	if !hasRoom && isFunction {
		// Another invocation has memory of its own, so the batch is split.
		w.Engine.Wake(ctx, head.StreamWake()...)
		return nil, nothing, nil
	}
	if !hasRoom {
		release, err = w.awaitMemory(ctx, key, weight)
		if err != nil {
			// The wake-up is sent again, at the latest after the next start.
			return nil, nothing, nil //nolint:nilerr // The wait ends only when the server stops.
		}
		head, err = writer.Load(ctx)
	}
	if err != nil {
		return nil, release, err
	}
	claimed, err := w.claim(ctx, writer, head, historyBytes, mayDefer)
	return claimed, release, err
}

// historyBytes measures the conversation, an event at a time, if the head does not know its size.
func (w *Worker) historyBytes(ctx context.Context, head session.Head) (bytes int64, _ error) {
	if !head.IsUnmeasured() || head.Deleted() {
		return head.HistoryBytes, nil
	}
	for ev, err := range w.Engine.Ledger.Events(ctx, head, head.HistoryFrom, head.Seq) {
		if err != nil {
			return 0, err
		}
		bytes += int64(len(ev.Data))
	}
	return bytes, nil
}

// awaitMemory gives up at a shutdown, since no new model call is to start then.
func (w *Worker) awaitMemory(ctx context.Context, key admit.Key, weight int64) (release func(), _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-w.Draining:
			cancel()
		case <-ctx.Done():
		}
	}()
	return w.Memory.Turns.Acquire(ctx, key, weight)
}

// claim takes the stream lease. It returns nil if there is nothing for this worker to do.
func (w *Worker) claim(
	ctx context.Context, writer *engine.Writer, head session.Head, historyBytes int64, mayDefer bool,
) (*claim, error) {
	input := session.Claim{Owner: session.NewOwner(), Only: w.only, Basis: head.Basis(), HistoryBytes: historyBytes}
	var loadErr error
	input.Start, input.AgentErr, loadErr = w.nextStart(ctx, head)
	input.LoadFailed = loadErr != nil
	if mayDefer && head.MayDeferClaim() {
		next, err := writer.Preview(ctx, input)
		hasWon := err == nil && next.Stream.Lease.Owner == input.Owner
		if hasWon && next.Active != nil && next.Active.Pin.Mode == session.OwnLoop {
			claimed := &claim{writer: writer, head: next}
			claimed.deferred.Store(&input)
			return claimed, nil
		}
	}
	head, err := writer.Apply(ctx, input)
	if err != nil || head.Stream.Lease.Owner != input.Owner {
		return nil, err
	}
	if head.Active == nil && !head.Halting() {
		return nil, loadErr
	}
	return &claim{writer: writer, head: head}, nil
}

// commit stores a report, and with it the claim if that was deferred.
func (c *claim) commit(ctx context.Context, report session.Report) (session.Head, error) {
	deferred := c.deferred.Load()
	if deferred == nil {
		return c.writer.Record(ctx, report)
	}
	head, err := c.writer.Apply(ctx, session.ClaimAndReport{
		Claim: *deferred, Report: report, Seq: c.head.Seq, Claims: c.head.Stream.Claims,
	})
	if err == nil {
		c.deferred.Store(nil)
	}
	return head, err
}

// nextStart pins the agent as it is now, in case the claim starts a turn. agentErr says why the agent cannot run.
func (w *Worker) nextStart(ctx context.Context, head session.Head) (_ *session.Start, agentErr string, _ error) {
	if len(head.Queue) == 0 {
		return nil, "", nil
	}
	agent, err := w.Agents.Of(ctx, head)
	if err == nil {
		// Wait for the discovery of tools only if no turn is active or being halted.
		*agent, err = w.Catalogues.Complete(ctx, *agent, head.Active == nil && !head.Halting())
	}
	if refusal, ok := errors.AsType[*apierr.Error](err); ok {
		return nil, refusal.Message, nil
	}
	if errors.Is(err, catalogue.ErrNotYet) {
		return nil, "", nil
	}
	if err != nil {
		return nil, "", err
	}
	start, err := w.Agents.Pin(ctx, *agent)
	return start, "", err
}
