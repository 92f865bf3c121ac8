package ledger

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Snapshot is a head as it was read, and the version of each item that a decision on it has read.
type Snapshot struct {
	session.Head
	ledger   *Ledger
	versions map[store.Key]int64
}

// Load reads a session's head, which is empty if the session does not exist.
func (l *Ledger) Load(ctx context.Context, ref session.Ref) (Snapshot, error) {
	snapshot := Snapshot{ledger: l, versions: map[store.Key]int64{}}
	head, err := get[session.Head](ctx, l, headKey(ref), snapshot.versions)
	if head != nil {
		snapshot.Head = *head
	}
	snapshot.Ref = ref
	return snapshot, err
}

// Turn reads a turn's record for a decision, or nil.
func (s Snapshot) Turn(ctx context.Context, id string) (*session.Turn, error) {
	return get[session.Turn](ctx, s.ledger, keyOf(s.Head, turnKind, id), s.versions)
}

// Chore reads a chore for a decision, or nil.
func (s Snapshot) Chore(ctx context.Context, id string) (*session.Chore, error) {
	return get[session.Chore](ctx, s.ledger, keyOf(s.Head, choreKind, id), s.versions)
}

// Mark reads a mark for a decision, or nil.
func (s Snapshot) Mark(ctx context.Context, id string) (*session.Mark, error) {
	return get[session.Mark](ctx, s.ledger, keyOf(s.Head, markKind, id), s.versions)
}

// SpentKey reads what is left of a purged turn for a decision, or nil.
func (s Snapshot) SpentKey(ctx context.Context, turnID string) (*session.SpentKey, error) {
	return s.ledger.SpentKey(ctx, s.Ref, turnID)
}

// Story reads what the ledger says of a call, for a decision.
func (s Snapshot) Story(ctx context.Context, callID string) (session.CallStory, error) {
	return s.ledger.Story(ctx, s.Head, callID)
}

// Commit stores a decision whole, if what it replaces is still as it was read. Otherwise the error is store.ErrConflict.
// Guarding the head alone would not do: DynamoDB can show a transaction's head before its other items.
//
// The head's due time is rounded down to dueStep. Most commits then leave the index alone, and nothing is found late.
// The decision's head is given the tail that it was stored with.
func (l *Ledger) Commit(ctx context.Context, before *Snapshot, decision *session.Decision, dueStep time.Duration) error {
	entries, err := l.layOut(ctx, before, decision, dueStep)
	if err != nil {
		return err
	}
	if len(decision.Postings) > 0 {
		var cancel func()
		ctx, cancel = context.WithDeadline(ctx, decision.Now.Add(rowDeadline))
		defer cancel()
	}
	ownPartition, ownFolder := partition(decision.Head.Ref), blobFolder(decision.Head)
	writes := make([]store.Write, len(entries))
	for i, entry := range entries {
		writes[i] = entry.Write
		if entry.Delete {
			continue
		}
		// What is outside the session's partition must outlive its purge.
		folder := ownFolder
		if entry.Partition != ownPartition {
			folder = session.Digest(entry.Partition)
		}
		if writes[i].Data, err = l.encode(ctx, folder, entry.value); err != nil {
			return err
		}
	}
	commit := l.store.Commit
	if disk, local := l.store.(store.Syncer); local && decision.Interim {
		commit = disk.CommitUnsynced
	}
	if err := commit(ctx, writes...); err != nil {
		return err
	}
	for i, entry := range entries {
		l.memo.note(writes[i].Item, entry.value)
	}
	return nil
}

// entry is a write whose value is not encoded yet.
type entry struct {
	store.Write
	value any
}

func (l *Ledger) layOut(ctx context.Context, before *Snapshot, decision *session.Decision, dueStep time.Duration) (entries []entry, _ error) {
	head := decision.Head
	put := func(value any, item store.Item) { entries = append(entries, entry{store.Write{Item: item}, value}) }
	replace := func(value any, item store.Item) {
		item.Version = before.versions[item.Key] + 1
		entries = append(entries, entry{store.Write{Item: item, Guarded: true}, value})
	}
	remove := func(key store.Key) {
		entries = append(entries, entry{Write: store.Write{Item: store.Item{Key: key}, Delete: true}})
	}

	headItem := store.Item{Key: headKey(head.Ref), Due: head.DueAt().Truncate(dueStep)}
	if head.Exists() {
		headItem.Listing = store.Listing{List: sessionList(head.Ref.Tenant, ""), Order: byTime(head.CreatedAt, head.Ref.ID)}
	}
	events := slices.Concat(before.Tail, decision.Events)
	if head.Tail = nil; len(events) > 0 && fitsInHead(decision, events) {
		head.Tail, events = events, nil
	}
	decision.Head = head
	replace(head, headItem)

	if len(events) > 0 {
		item := store.Item{Key: keyOf(head, eventsKind, ordinal(head.Seq))}
		// A turn's own record is listed by its status, so the commit that accepts it stands for it in its session's list.
		if i := slices.IndexFunc(decision.Events, session.Is[session.TurnAccepted]); i >= 0 {
			item.Listing = store.Listing{List: turnList(head), Order: join(ordinal(decision.Events[i].Seq), decision.Events[i].TurnID)}
		}
		put(events, item)
	}
	if len(decision.Postings) > 0 || decision.Details != nil {
		tab, err := l.openTab(ctx, head.Ref.Tenant, decision.Now)
		if err != nil {
			return nil, err
		}
		if row, key := rowOf(*decision, before.versions[headItem.Key], tab); len(row.Postings) > 0 {
			put(row, store.Item{Key: key})
		}
	}
	// An item can be in one list only, so the details item stands for the session in its user's list.
	if decision.Details != nil && (head.DetailsHash != "" || head.User != "") {
		item := store.Item{Key: keyOf(head, detailsKind, "")}
		if head.User != "" {
			item.Listing = store.Listing{List: sessionList(head.Ref.Tenant, head.User), Order: byTime(head.CreatedAt, head.Ref.ID)}
		}
		put(decision.Details, item)
	}
	for _, turn := range decision.Turns {
		listing := store.Listing{List: statusList(head.Ref.Tenant, turn.Status), Order: byTime(cmp.Or(turn.EndedAt, turn.CreatedAt), turn.ID)}
		replace(turn, store.Item{Key: keyOf(head, turnKind, turn.ID), Listing: listing})
	}
	for _, chore := range decision.Chores {
		if key := keyOf(head, choreKind, chore.ID); chore.Done {
			remove(key)
		} else {
			replace(chore, store.Item{Key: key, Due: chore.Nudge.At})
		}
	}
	for _, mark := range decision.Marks {
		replace(mark, store.Item{Key: keyOf(head, markKind, mark.ID)})
	}
	for _, notice := range decision.Notices {
		replace(notice, noticeItem(notice))
	}
	switch asked, asks := len(before.Calls(session.AskingStates...)) > 0, len(head.Calls(session.AskingStates...)) > 0; {
	case asks && !asked:
		put(struct{}{}, store.Item{
			Key:     keyOf(head, askingKind, ""),
			Listing: store.Listing{List: askingList(head.Ref.Tenant), Order: byTime(head.UpdatedAt, head.Ref.ID)},
		})
	case asked && !asks:
		remove(keyOf(head, askingKind, ""))
	}
	return entries, nil
}

// maxTailBytes keeps a usual head within one of DynamoDB's write units.
const maxTailBytes = 600

// fitsInHead lets a small commit be one plain put, at a quarter of a transaction's price. Its events go into the next item.
func fitsInHead(decision *session.Decision, events []session.Event) bool {
	size := 0
	for _, event := range events {
		size += len(event.Data)
	}
	return size <= maxTailBytes && decision.Head.Active != nil && len(decision.Turns)+len(decision.Notices)+len(decision.Marks) == 0
}

// Sync returns once nothing that has been read can be lost. It must come before any of that is told to a caller.
func (l *Ledger) Sync(ctx context.Context) error {
	if disk, local := l.store.(store.Syncer); local {
		return disk.Sync(ctx)
	}
	return nil
}
