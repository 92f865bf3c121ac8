package session

import "github.com/turnbook/turnbook/pkg/internal/event"

// Reindexing is a change to what a session is found by.
type Reindexing struct{ Before, After event.Metadata }

// Update gives a session another title and metadata.
type Update struct {
	event.SessionUpdated
	// Before is the metadata that the caller read, and UpdatedSeq that of the head which it came with. If the session has
	// been updated or replaced since, the error is ErrStale.
	Before      event.Metadata
	UpdatedSeq  int64
	Incarnation int
}

func (in Update) apply(c *change) error {
	if c.UpdatedSeq != in.UpdatedSeq || c.Incarnation != in.Incarnation {
		return ErrStale
	}
	c.UpdatedSeq = c.emit("", in.SessionUpdated)
	c.reindexing = &Reindexing{Before: in.Before, After: in.Metadata}
	return nil
}

// Reindex puts a session that an earlier version stored in the lists that searches read.
type Reindex struct {
	Metadata    event.Metadata
	Incarnation int
}

func (in Reindex) apply(c *change) error { //nolint:unparam // Input sets the signature.
	// A session that has been updated or replaced is in them already.
	if c.Exists() && c.UpdatedSeq == 0 && c.Incarnation == in.Incarnation {
		c.reindexing = &Reindexing{After: in.Metadata}
	}
	return nil
}
