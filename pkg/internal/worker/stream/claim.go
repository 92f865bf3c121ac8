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
	input, loadErr := w.prepareClaim(ctx, head)
	historyBytes := max(head.HistoryBytes, input.HistoryBytes)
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
		release, hasRoom = w.awaitMemory(ctx, head.Ref, key, weight)
		if !hasRoom {
			return nil, nothing, nil
		}
		head, err = writer.Load(ctx)
		if err != nil {
			return nil, release, err
		}
		input, loadErr = w.prepareClaim(ctx, head)
	}
	claimed, err := takeLease(ctx, writer, input, mayDefer && head.MayDeferClaim())
	if claimed != nil && claimed.head.Active == nil && !claimed.head.Halting() {
		return nil, release, loadErr
	}
	return claimed, release, err
}

// prepareClaim returns a claim even with an error, so that the attempt counts.
func (w *Worker) prepareClaim(ctx context.Context, head session.Head) (input session.Claim, err error) {
	input = session.Claim{Owner: session.NewOwner(), Only: w.only, Basis: head.Basis()}
	input.Start, input.AgentErr, err = w.nextStart(ctx, head)
	isOwnLoop := input.Start != nil && input.Start.Pin.Mode == session.OwnLoop
	if head.Active != nil {
		isOwnLoop = head.Active.Pin.Mode == session.OwnLoop
	}
	if err == nil && isOwnLoop && head.IsUnmeasured() {
		input.HistoryBytes, err = w.measure(ctx, head)
	}
	input.LoadFailed = err != nil
	return input, err
}

// measure adds up the conversation, and holds only an event at a time.
func (w *Worker) measure(ctx context.Context, head session.Head) (bytes int64, _ error) {
	for ev, err := range w.Engine.Ledger.Events(ctx, head, head.HistoryFrom, head.Seq) {
		if err != nil {
			return 0, err
		}
		bytes += int64(len(ev.Data))
	}
	return bytes, nil
}

// awaitMemory gives up if another worker waits for the same session, so that repeated wake-ups take no slots. It also
// gives up at a shutdown, and the wake-up is then sent again after the next start.
func (w *Worker) awaitMemory(
	ctx context.Context, ref session.Ref, key admit.Key, weight int64,
) (release func(), hasRoom bool) {
	if _, isRepeat := w.awaitingMemory.LoadOrStore(ref, true); isRepeat {
		return nil, false
	}
	defer w.awaitingMemory.Delete(ref)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-w.Draining:
			cancel()
		case <-ctx.Done():
		}
	}()
	release, err := w.Memory.Turns.Acquire(ctx, key, weight)
	return release, err == nil
}

// takeLease returns nil if there is nothing for this worker to do.
func takeLease(ctx context.Context, writer *engine.Writer, input session.Claim, mayDefer bool) (*claim, error) {
	if mayDefer {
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
