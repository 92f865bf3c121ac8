package ledger

import (
	"context"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// This file decides which commits wait for the disk. That matters only on the embedded server, where the wait is most
// of what a commit costs. On DynamoDB every commit is durable when it returns.
//
// The rule: before sending anything out, sync every commit that it depends on. A sync covers all the commits before it.
// So a commit may skip the wait if another commit must come before anything is sent.

type durability int

const (
	// synced is on disk when the commit returns.
	synced durability = iota
	// deferred reaches the disk with the next sync.
	deferred
	// ephemeral may be lost without harm, so no sync ever waits for it.
	ephemeral
)

// deltaDurability is ephemeral because the whole message follows its deltas, as an event.
const deltaDurability = ephemeral

// durabilityOf defers the commits between the steps of our own loop. That loop commits its intent, with a sync, ahead
// of each model call and each tool. A hosted or a child driver may talk to its provider without such a commit.
func durabilityOf(decision *session.Decision) durability {
	if len(decision.Deliveries)+len(decision.Jobs) > 0 {
		return synced
	}
	if onlyRenewsOwnLoop(decision) {
		return ephemeral
	}
	if !betweenOwnSteps(&decision.Head) {
		return synced
	}
	var nextStepFollows bool
	switch decision.Input.(type) {
	case session.Claim:
		nextStepFollows = decision.Head.Active != nil
	case session.Accept, session.Report, session.FinishCall:
		nextStepFollows = slices.ContainsFunc(decision.Wakes, isImmediate)
	}
	if nextStepFollows {
		return deferred
	}
	return synced
}

// onlyRenewsOwnLoop reports whether a commit just extends the lease of a model call. A crash that undoes it also ends
// the call. Other workers may send something on the strength of their lease.
func onlyRenewsOwnLoop(decision *session.Decision) bool {
	_, isHeartbeat := decision.Input.(session.KeepStream)
	active := decision.Head.Active
	return isHeartbeat && len(decision.Events)+len(decision.Wakes) == 0 && active != nil &&
		active.Pin.Mode == session.OwnLoop
}

func betweenOwnSteps(head *session.Head) bool {
	if head.NextMode.IsChild() || head.Binding.Checkpoint != nil {
		return false
	}
	return head.Active == nil || head.Active.Pin.Mode == session.OwnLoop && !head.Active.InFlight
}

func isImmediate(wake session.Wake) bool { return !wake.Batch && wake.NotBefore.IsZero() }

func (l *Ledger) write(ctx context.Context, level durability, writes ...store.Write) error {
	if l.db.Syncer == nil || level == synced {
		return l.db.Items.Commit(ctx, writes...)
	}
	for i := range writes {
		writes[i].Ephemeral = level == ephemeral
	}
	return l.db.Syncer.CommitUnsynced(ctx, writes...)
}

// Sync returns once nothing that has been read can be lost. A deferred commit can be read at once, so whoever sends
// out what it has read, with no commit of its own, must call this first.
func (l *Ledger) Sync(ctx context.Context) error {
	if l.db.Syncer != nil {
		return l.db.Syncer.Sync(ctx)
	}
	return nil
}
