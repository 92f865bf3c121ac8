package ledger

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// This file keeps a head small when a step has many calls. Every commit writes the head, so a head that held them all
// would make the step's cost quadratic. The calls are written once, to pages, and the head says what has changed since.

const (
	// maxCallsInHead is how many calls a head holds, whether those are all that are open or all that have changed.
	maxCallsInHead = 64
	callsPerPage   = 250
	// cachedPagings bounds the cache to about 32 MiB, and to a fifth of that for steps of 1,000 calls.
	cachedPagings = 16
)

var errPagesMissing = errors.New("the open calls are missing from the store")

// StoredHead is a head as its item has it.
type StoredHead struct {
	session.Head
	// Paging, if set, takes the place of Active.Calls.
	Paging *paging `json:"paging,omitzero"`
}

// Clone makes a StoredHead a db.Cacheable.
func (h StoredHead) Clone() StoredHead { return StoredHead{h.Head.Clone(), h.Paging} }

// IsSplit makes a StoredHead a db.Splittable.
func (h StoredHead) IsSplit() bool { return h.Paging != nil }

// paging is how the open calls differ from those in the pages. It is replaced, never edited.
type paging struct {
	// ID is in each page too. It is new each time that the pages are written.
	ID    string `json:"id"`
	Pages int    `json:"pages"`
	// Finished has a bit for each call in the pages.
	Finished []byte `json:"finished"`
	// Changed has the calls that differ from their page's copy, and then those that are in no page.
	Changed []session.Call `json:"changed,omitempty"`
}

// CallPage is some of the open calls, as they were when the pages were written.
type CallPage struct {
	Paging string         `json:"paging"`
	Calls  []session.Call `json:"calls"`
}

// pages is the calls in a session's pages. It is zero if there are none.
type pages struct {
	id    string
	calls []session.Call
}

func (p pages) count() int { return (len(p.calls) + callsPerPage - 1) / callsPerPage }

// diff relies on calls keeping their order, and on new ones coming last.
func (p pages) diff(open []session.Call) *paging {
	diff := &paging{ID: p.id, Pages: p.count(), Finished: make([]byte, (len(p.calls)+7)/8)}
	for i := range p.calls {
		if len(open) == 0 || open[0].ID != p.calls[i].ID {
			diff.Finished[i/8] |= 1 << (i % 8)
			continue
		}
		if !open[0].Equal(&p.calls[i]) {
			diff.Changed = append(diff.Changed, open[0])
		}
		open = open[1:]
	}
	diff.Changed = append(diff.Changed, open...)
	return diff
}

// patch undoes diff.
func (p pages) patch(diff *paging) []session.Call {
	open := make([]session.Call, 0, len(p.calls))
	changed := diff.Changed
	for i := range p.calls {
		switch {
		case diff.Finished[i/8]&(1<<(i%8)) != 0:
		case len(changed) > 0 && changed[0].ID == p.calls[i].ID:
			open = append(open, changed[0])
			changed = changed[1:]
		default:
			open = append(open, p.calls[i])
		}
	}
	return append(open, changed...)
}

// pageCalls returns the head as it is to be stored, and writes pages if it needs new ones.
func (c *commit) pageCalls(head session.Head) *StoredHead {
	open := head.OpenCalls()
	if len(open) <= maxCallsInHead {
		return &StoredHead{Head: head}
	}
	c.pages = c.before.pages
	diff := c.pages.diff(open)
	if len(diff.Changed) > maxCallsInHead {
		c.pages = pages{id: rand.Text(), calls: open}
		diff = c.pages.diff(open)
		for i, calls := range slices.Collect(slices.Chunk(open, callsPerPage)) {
			c.put(store.Item{Key: keyOf(head, callPageKind, db.Ordinal(i))}, CallPage{c.pages.id, calls})
		}
	}
	active := *head.Active
	active.Calls = nil
	head.Active = &active
	return &StoredHead{head, diff}
}

// dropUnusedPages leaves a deleted session's pages to the purge, because its commit may have no room for more.
func (c *commit) dropUnusedPages() {
	head := c.decision.Head
	for i := c.pages.count(); i < c.before.pages.count() && !head.Deleted(); i++ {
		c.remove(keyOf(head, callPageKind, db.Ordinal(i)))
	}
}

// readPages returns errPagesMissing if the pages have been replaced since the head was read, or are not visible yet.
func (l *Ledger) readPages(ctx context.Context, head session.Head, diff *paging) (pages, error) {
	if calls, known := l.pagedCalls.Get(diff.ID); known {
		return pages{diff.ID, calls}, nil
	}
	records, err := l.db.Items.Query(ctx, span(head, callPageKind, "", db.AfterAll, diff.Pages))
	if err != nil {
		return pages{}, err
	}
	if len(records) < diff.Pages {
		return pages{}, errPagesMissing
	}
	var calls []session.Call
	for _, record := range records {
		page, err := db.Decode[CallPage](ctx, l.db, record)
		if err != nil {
			return pages{}, err
		}
		if page.Paging != diff.ID {
			return pages{}, errPagesMissing
		}
		calls = append(calls, page.Calls...)
	}
	l.pagedCalls.Add(diff.ID, calls)
	return pages{diff.ID, calls}, nil
}
