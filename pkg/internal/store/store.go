// Package store is the interface to a database. It knows items, keys and two indexes, and nothing about sessions.
package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"
)

// Limits that every store enforces, so that what works on one works on all.
const (
	MaxDataBytes = 300 << 10
	MaxWrites    = 100
)

var (
	// ErrNotFound is the error for a read of a missing item.
	ErrNotFound = errors.New("no such item")
	// ErrUnwritable means that the disk refused a write, usually because it is full.
	ErrUnwritable = errors.New("the data directory cannot be written to; free some space on its disk")
	// ErrThrottled means that the store is over its capacity for now. It did nothing, so the call can be repeated.
	ErrThrottled = errors.New("the store is throttling requests")
	// ErrConflict means that a commit lost a race and wrote nothing, or that it is a repeat of one that won.
	ErrConflict = errors.New("another commit came first")
)

// Key identifies an item. The items of a partition are ordered by Sort, bytewise.
type Key struct{ Partition, Sort string }

// Item is what a store holds.
type Item struct {
	Key
	Version int64
	Data    []byte
	// Due, if set, puts the item in the due index, to the second.
	Due time.Time
	// Listing, if set, puts the item in the listing index.
	Listing Listing
	// Expires, if set, lets the store drop the item some time afterwards.
	Expires time.Time
}

// Listing is a place in a named list. Order must be unique within the list.
type Listing struct{ List, Order string }

// Write puts or deletes one item.
type Write struct {
	Item
	Delete bool
	// Guarded makes the commit depend on the stored version being Version-1. A missing item has version 0.
	Guarded bool
	// Ephemeral means that Sync need not wait for this write to reach the disk, because losing it does no harm.
	Ephemeral bool
}

// Range selects a partition's items with From <= Sort <= To.
type Range struct {
	Partition, From, To string
	Descending          bool
	Limit               int
}

// Page selects a list's entries. After is the Order of the last entry already seen.
type Page struct {
	List, After string
	Descending  bool
	Limit       int
}

// Entry is an item's place in a list.
type Entry struct {
	Key
	Order string
}

// Record is an item as it is read back.
type Record struct {
	Key
	Version int64
	Data    []byte
}

// Store is a database. Get and Query are consistent; the indexes behind List and Due may lag.
type Store interface {
	Get(ctx context.Context, key Key) (Record, error)
	// Query may return a later commit's items while those of an earlier commit are still being written.
	Query(ctx context.Context, r Range) ([]Record, error)
	// Commit applies all of its writes or none.
	Commit(ctx context.Context, writes ...Write) error
	List(ctx context.Context, page Page) ([]Entry, error)
	// Due yields the keys of the items due at or before a time. The caller may commit while it iterates.
	Due(ctx context.Context, by time.Time) iter.Seq2[Key, error]
}

// Syncer is a store on a local disk. Waiting for the disk is most of a commit's cost, so callers may put that off.
type Syncer interface {
	// CommitUnsynced is Commit, except that a crash may undo it, with all later ones, until the next Commit or Sync.
	CommitUnsynced(ctx context.Context, writes ...Write) error
	Sync(ctx context.Context) error
}

// Eraser is a store whose files keep deleted data until EraseDeleted is called.
type Eraser interface {
	EraseDeleted(ctx context.Context) error
}

// BacklogError means that a Syncer holds commits in memory that its disk has refused. They are written once the disk
// accepts them. Until then the store takes no more commits, and no read that began after Since shows them.
type BacklogError struct {
	Since time.Time
	Cause error
}

func (s *BacklogError) Error() string { return s.Cause.Error() }
func (s *BacklogError) Unwrap() error { return s.Cause }

// CheckWrites refuses a commit that DynamoDB would refuse.
func CheckWrites(writes []Write) error {
	if len(writes) == 0 || len(writes) > MaxWrites {
		return fmt.Errorf("a commit takes 1 to %d writes, not %d", MaxWrites, len(writes))
	}
	seen := make(map[Key]bool, len(writes))
	for _, write := range writes {
		switch {
		case len(write.Data) > MaxDataBytes:
			return fmt.Errorf("item %s holds %d bytes, over the limit of %d", write.Sort, len(write.Data), MaxDataBytes)
		case seen[write.Key]:
			return fmt.Errorf("item %s is written twice in one commit", write.Sort)
		case write.Delete && write.Guarded:
			return fmt.Errorf("the delete of item %s cannot be guarded", write.Sort)
		}
		seen[write.Key] = true
	}
	return nil
}
