package session

import (
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
)

const (
	// SpentKeyLifetime is as long as SQS can keep a message.
	SpentKeyLifetime = 14 * 24 * time.Hour
	// turnsPerCommit is how many turns one commit may cancel. Their deliveries must fit in the same transaction.
	turnsPerCommit = 6
	// maxClosedTokens keeps a deleted head out of a blob. A tool with a later token is told that it is wrong.
	maxClosedTokens = 500
	// PurgeJobID is the id of the job that purges a deleted session.
	PurgeJobID = "purge"
)

// SpentKey stays after a turn is purged. It stops a redelivered request from opening the deleted session again.
type SpentKey struct {
	// Key is the turn's own, for the notifications that are still owed.
	Key   string    `json:"key,omitzero"`
	Until time.Time `json:"until"`
}

// Deleted reports whether the session has been deleted, and its id not used since.
func (h Head) Deleted() bool { return !h.DeletedAt.IsZero() }

func wasDeleted(ref Ref, remedy string) *apierr.Error {
	return apierr.New(apierr.Conflict, CodeSessionDeleted, "session %q was deleted; %s", ref.ID, remedy)
}

// checkExists refuses an input for a session that does not exist. A deleted session still takes its workers' inputs, so
// that they can finish.
func (h Head) checkExists(input Input) error {
	if h.Exists() {
		return nil
	}
	switch input.(type) {
	case Open, Accept, Defer:
		if h.Deleted() && !h.Purged {
			return wasDeleted(h.Ref, "its id is free again once it has been purged, so wait or use another")
		}
		return nil
	case Expire, DeleteIfOf, Reindex, ChildReport:
		return nil
	case ResolveApproval, PostResult:
		return h.CheckAnswerable()
	case Cancel, RetryNow, EditHistory, Configure, Unload, Update:
	default:
		if h.Deleted() {
			return nil
		}
	}
	return NoSession(h.Ref)
}

// CheckAnswerable says why a call in a session that does not exist cannot be answered.
func (h Head) CheckAnswerable() error {
	switch {
	case h.Deleted():
		return wasDeleted(h.Ref, "its calls were closed")
	case !h.Exists():
		return NoSession(h.Ref)
	}
	return nil
}

// Delete ends a session's turns, hides it, and leaves its content to a job.
type Delete struct{}

func (Delete) apply(c *change) error {
	if c.Deleted() {
		return nil
	}
	// These could make the head large enough to need a blob, and the purge deletes the session's blobs.
	c.DeletedAt = c.now
	c.Remembered = nil
	c.Child.Settings = nil
	for _, call := range c.OpenCalls() {
		if len(c.ClosedTokens) < maxClosedTokens {
			c.ClosedTokens = slices.Concat(c.ClosedTokens, call.TokenHashes)
		}
	}
	// They are cancelled from the queue, a few in each commit.
	for _, turn := range c.Scheduled {
		c.Queue = append(c.Queue, turn.ID)
	}
	c.Scheduled = nil
	if err := c.endSomeTurns(); err != nil {
		return err
	}
	purge := &Job{ID: PurgeJobID, Kind: Purge, Since: c.now}
	c.schedule(purge, c.now)
	return c.retireWhenIdle(purge)
}

// DeleteIfOf deletes a session only if it is a user's. A list may still name one whose id another user has by now.
type DeleteIfOf struct{ User string }

func (in DeleteIfOf) apply(c *change) error {
	if !c.Exists() || c.User != in.User {
		return nil
	}
	return Delete{}.apply(c)
}

// Expire deletes a session in which nothing has happened after a time.
type Expire struct{ IdleSince time.Time }

func (in Expire) apply(c *change) error {
	if !c.Exists() || c.busy() || len(c.Scheduled) > 0 || c.UpdatedAt.After(in.IdleSince) {
		return nil
	}
	return Delete{}.apply(c)
}

// endSomeTurns cancels as many turns as fit in one commit. Each later Claim cancels some more.
func (c *change) endSomeTurns() error {
	for range turnsPerCommit {
		if !c.busy() {
			break
		}
		if err := (Cancel{TurnID: c.CurrentTurn()}).apply(c); err != nil {
			return err
		}
	}
	return nil
}

// retireWhenIdle abandons the provider session once no worker can be using it. After that, only jobs write to the
// ledger.
func (c *change) retireWhenIdle(purge *Job) error {
	if purge.WorkersGone || c.busy() || c.Halting() || c.Stream.Lease.held() {
		return nil
	}
	purge.WorkersGone = true
	if c.Child.StartedSeq > 0 {
		c.wakes = append(c.wakes, Wake{Worker: ChildWorker, Ref: c.Ref, Item: UnloadItem})
	}
	return c.abandonBinding()
}

// advancePurge retries without a limit. Everything that a purge waits for has a limit of its own.
func (c *change) advancePurge(purge *Job, tried JobTried) error {
	if tried.Done {
		c.Head = Head{
			Ref:          c.Ref,
			Incarnation:  c.Incarnation,
			DeletedAt:    c.DeletedAt,
			Purged:       true,
			ClosedTokens: c.ClosedTokens,
			Spent:        c.Spent,
			Unsettled:    c.Unsettled,
		}
		c.finishJob(purge)
		return nil
	}
	if tried.MadeProgress {
		purge.Misses = 0
	}
	c.tryAgain(purge, forEver)
	return c.retireWhenIdle(purge)
}

// checkSpent refuses a turn that an earlier session of this id accepted.
func (c *change) checkSpent(turnID string) error {
	if !c.Purged && c.Incarnation <= 1 {
		return nil
	}
	spent, err := c.records.SpentKey(turnID)
	if spent != nil && c.now.Before(spent.Until) {
		return wasDeleted(c.Ref, "this idempotency key was used before that, so send a new one")
	}
	return err
}
