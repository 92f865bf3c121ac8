package session

import (
	"fmt"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// MaxAttempts is how many stream workers in a row may claim a session and make no progress. The turn then fails.
const MaxAttempts = 5

// Stream is the state of the stream workers' work. That is to drive the active turn, or to halt a provider that still
// runs a turn which has ended here.
type Stream struct {
	Lease Lease `json:"lease,omitzero"`
	// Claims counts every claim in the session, so it orders the workers.
	Claims int `json:"claims,omitzero"`
	// ReportSeq is the Seq of the holder's last report.
	ReportSeq int `json:"step,omitzero"`
	// Attempts counts the claims since the last progress or orderly exit.
	Attempts int `json:"attempts,omitzero"`
	// Retries counts the provider's retryable errors since the last progress.
	Retries   int            `json:"retries,omitzero"`
	NotBefore time.Time      `json:"not_before,omitzero"`
	LastError *event.Failure `json:"last_error,omitzero"`
	// Quota is set from a wait for quota until the next worker's first report.
	Quota Quota `json:"quota,omitzero"`
}

func (s *Stream) resetRetries() {
	s.Attempts = 0
	s.Retries = 0
	s.NotBefore = time.Time{}
	s.LastError = nil
	s.Quota = ""
}

// Halting reports whether the provider may still be running a turn that has ended here. The next turn waits for that.
func (h Head) Halting() bool { return h.Active == nil && h.Binding.Turn != "" }

// streamWork names the work that waits for a stream worker, if there is any.
func (h Head) streamWork() string {
	hasOpenCalls := h.HasCall(PendingStates...) || h.HasCall(workingStates...) || h.HasCall(AwaitingChild)
	switch {
	case h.Stream.Lease.held():
		return ""
	case hasOpenCalls && h.Active.VerdictsSent == h.Active.Verdicts:
		return ""
	case h.Halting():
		return "halt"
	case h.busy():
		return h.CurrentTurn()
	default:
		return ""
	}
}

func (h Head) streamWorker() Worker {
	isChild := h.NextMode.IsChild() && !h.Halting()
	if h.Active != nil {
		isChild = h.Active.Pin.Mode.IsChild()
	}
	if isChild {
		return ChildWorker
	}
	return StreamWorker
}

// Basis is the part of a head that decides which agent, with which tools, the next turn gets.
type Basis struct {
	Incarnation int
	FrontTools  string
}

// Basis returns what a claim on this head depends on.
func (h Head) Basis() Basis { return Basis{h.Incarnation, h.FrontTools} }

// Claim takes the stream lease if there is work, and starts the next turn if none is active.
// The worker has won if the new head's lease is its own.
type Claim struct {
	Owner string
	// Only, if set, makes the claim do nothing if the work is for another kind of worker.
	Only Worker
	// Basis is the session as the worker read it. If that has changed, the claim is refused with ErrStale.
	Basis Basis
	// LoadFailed means that the worker could not load the agent, or measure the conversation. It still takes the lease,
	// so that its attempt counts.
	LoadFailed bool
	// Start is what the next turn begins with. Without it, AgentErr says why the agent cannot run. With neither, no
	// turn starts: the worker saw none queued, and a turn that came since has sent its own wake-up.
	Start    *Start
	AgentErr string
	// HistoryBytes, if set, is the size of the conversation as the worker has measured it.
	HistoryBytes int64
}

func (in Claim) apply(c *change) error {
	if c.Stream.Lease.Owner == in.Owner {
		return nil
	}
	if in.Basis != c.Basis() {
		return ErrStale
	}
	if err := c.expire(); err != nil {
		return err
	}
	if c.streamWork() == "" || c.now.Before(c.Stream.NotBefore) {
		return nil
	}
	// If the agent has changed since its turn was accepted, this wakes the other kind of worker.
	if c.Active == nil && in.Start != nil {
		c.NextMode = in.Start.Pin.Mode.Coarse()
	}
	switch {
	case in.Only != "" && in.Only != c.streamWorker():
		return nil
	case c.Stream.Attempts >= MaxAttempts && c.Halting():
		return c.giveUpHalting()
	case c.Stream.Attempts >= MaxAttempts:
		return c.endTurn(c.CurrentTurn(), c.failingAfterRetries(event.CodeTooManyAttempts,
			fmt.Sprintf("%d workers in a row took this turn and made no progress; see the stream worker's logs", MaxAttempts)))
	case c.Active != nil || c.Halting():
		// The work has begun, and only needs a worker.
	case c.Deleted():
		return c.endSomeTurns()
	case in.AgentErr != "":
		return c.endTurn(c.CurrentTurn(), failing(event.Failure{Code: event.CodeUnknownAgent, Message: in.AgentErr}))
	case in.LoadFailed:
		// The lease will expire, and the next claim tries again.
	case in.Start == nil:
		return nil
	default:
		if err := c.startTurn(*in.Start); err != nil {
			return err
		}
	}
	if c.BytesArePartial && in.HistoryBytes > 0 {
		c.setHistoryBytes(in.HistoryBytes)
	}
	c.Stream.Lease = c.newLease(in.Owner)
	c.Stream.Claims++
	c.Stream.Attempts++
	c.Stream.ReportSeq = 0
	c.Stream.NotBefore = time.Time{}
	return nil
}

// MayDeferClaim reports whether a worker may prepare its model call before it commits its claim. A worker that dies
// meanwhile leaves no trace, so after any sign of trouble the claim goes first, and counts as an attempt.
func (h Head) MayDeferClaim() bool {
	return !h.Stream.Lease.held() && h.Stream.Attempts == 0 && h.Redelivery.Count == 0
}

// ClaimAndReport is a deferred claim with the worker's first report, in one commit. It is only for our own loop, which
// sends nothing before that report.
type ClaimAndReport struct {
	Claim  Claim
	Report Report
	// Seq and Claims are what the worker expected the claim to leave in the head. If they turn out otherwise, it has
	// prepared the wrong call, and the input is refused with ErrStale.
	Seq    int64
	Claims int
}

func (in ClaimAndReport) apply(c *change) error {
	if c.Stream.Lease.Owner == in.Claim.Owner {
		return in.Report.apply(c)
	}
	if err := in.Claim.apply(c); err != nil {
		return err
	}
	hasWon := c.Stream.Lease.Owner == in.Claim.Owner && c.IsActive(in.Report.TurnID)
	if !hasWon || c.Seq != in.Seq || c.Stream.Claims != in.Claims {
		return ErrStale
	}
	c.runClock()
	// If the report gives the lease up again, the work looks as it did before, and its wake-up has been used.
	c.wakeAll = true
	return in.Report.apply(c)
}

func (c *change) newLease(owner string) Lease { return Lease{Owner: owner, Until: c.now.Add(c.lease)} }

// renew extends a lease once a third of it is gone, so that most heartbeats are only a read.
func (c *change) renew(lease *Lease, owner string) error {
	if lease.Owner != owner {
		return ErrFenced
	}
	if lease.NeedsRenewal(c.now, c.lease) {
		*lease = c.newLease(owner)
	}
	return nil
}

// Heartbeat is the input that a lease holder repeats.
type Heartbeat interface {
	Input
	// IsIdle reports whether it would certainly change nothing, as most do. Asking costs far less than applying it.
	IsIdle(*Head, Env) bool
}

func (l Lease) isFresh(owner string, env Env) bool {
	return l.Owner == owner && !l.NeedsRenewal(env.Now, env.Lease)
}

// KeepStream is a stream worker's heartbeat.
type KeepStream struct {
	Owner string
	// HeardAt is when the provider last sent the worker anything. It is stored only with a renewal, to cost no write.
	HeardAt time.Time
}

// IsIdle makes KeepStream a Heartbeat.
func (in KeepStream) IsIdle(head *Head, env Env) bool {
	return head.Stream.Lease.isFresh(in.Owner, env) && env.Now.Before(head.DueAt())
}

func (in KeepStream) apply(c *change) error {
	before := c.Stream.Lease
	if err := c.renew(&c.Stream.Lease, in.Owner); err != nil {
		return err
	}
	if c.Stream.Lease != before {
		c.heard(in.HeardAt)
	}
	// The provider has answered, and has gone on long enough for the lease to be renewed, so its earlier errors are over.
	hasAnswered := !in.HeardAt.IsZero() || c.Binding.Mode.IsChild()
	if hasAnswered && c.Stream.Lease != before && !c.Active.timedOut(c.now) && c.Stream.Retries > 0 {
		c.Stream.Retries = 0
		c.Stream.LastError = nil
	}
	return c.expire()
}

func (c *change) heard(at time.Time) {
	if c.Active != nil && at.After(c.Active.HeardAt) {
		c.Active.HeardAt = at
	}
}

func (c *change) failingAfterRetries(code, message string) ending {
	if last := c.Stream.LastError; last != nil {
		message += "; the last error was: " + last.Message
	}
	return failing(event.Failure{Code: code, Message: message})
}
