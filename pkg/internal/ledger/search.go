package ledger

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	// One page of a search looks at no more entries of a list than this, and reads no more sessions.
	maxEntriesScanned = 10_000
	maxSessionsRead   = 1000
	entriesPerScan    = 500
	sessionsAtOnce    = 8
)

// Filter says which of a tenant's sessions are wanted. A field that is not set leaves none out.
type Filter struct {
	Tenant, User, Agent string
	Status              session.Status
	// From and To bound when the session was opened. To is left out.
	From, To time.Time
	Metadata map[string]string
	// TermsAreComplete means that the sessions which earlier versions stored are in the lists of metadata too.
	TermsAreComplete bool
}

// Found is a session that a filter wants.
type Found struct {
	Head    session.Head
	Details event.Details
}

func (f Filter) wantsHead(head session.Head) bool {
	return head.Exists() &&
		cmp.Or(f.User, head.User) == head.User &&
		cmp.Or(f.Agent, head.Agent) == head.Agent &&
		cmp.Or(f.Status, head.Status()) == head.Status() &&
		!head.CreatedAt.Before(f.From) && (f.To.IsZero() || head.CreatedAt.Before(f.To))
}

func (f Filter) wantsMetadata(metadata event.Metadata) bool {
	for key, wanted := range f.Metadata {
		if text, isSearchable := searchText(metadata[key]); !isSearchable || text != wanted {
			return false
		}
	}
	return true
}

// search is the state of one page.
type search struct {
	Filter
	ledger *Ledger
	// lists are read as one. Together they have every session that the filter wants.
	lists []string
	// byTurn means that the list is of unfinished turns, and not of sessions.
	byTurn bool
}

// plan picks the lists that are likely to be the shortest.
func (l *Ledger) plan(f Filter) search {
	s := search{Filter: f, ledger: l, lists: []string{sessionList(f.Tenant, f.User)}}
	switch {
	case f.User != "":
	case f.Status == session.Running || f.Status == session.Waiting:
		s.lists = []string{statusList(f.Tenant, session.Queued)}
		s.byTurn = true
	case len(f.Metadata) > 0 && f.TermsAreComplete:
		key := slices.Min(slices.Collect(maps.Keys(f.Metadata)))
		s.lists = []string{termList(f.Tenant, termOf(key, f.Metadata[key])), termList(f.Tenant, overflowTerm)}
	}
	return s
}

// Search lists sessions, newest first. Those that run or wait come by their present turn, unless the filter has a user.
// A page may be short, or empty, and still have a next.
func (l *Ledger) Search(ctx context.Context, f Filter, page db.Page) (found []Found, next string, _ error) {
	s := l.plan(f)
	after, err := db.DecodeCursor(page.Cursor)
	if err != nil {
		return nil, "", err
	}
	if after == "" && !f.To.IsZero() && !s.byTurn {
		after = db.TimeCursor(f.To)
	}
	// One more than is wanted shows whether there is another page.
	perScan := page.Limit + 1
	for scanned, read := 0, 0; scanned < maxEntriesScanned; perScan = entriesPerScan {
		entries, err := s.scan(ctx, after, perScan)
		if err != nil {
			return nil, "", err
		}
		scanned += len(entries)
		candidates := slices.DeleteFunc(slices.Clone(entries), s.isOtherAgents)
		for len(candidates) > 0 {
			if len(found) == page.Limit || read >= maxSessionsRead {
				return found, db.EncodeCursor(after), nil
			}
			count := min(len(candidates), page.Limit-len(found))
			wanted, err := s.readAll(ctx, candidates[:count])
			if err != nil {
				return nil, "", err
			}
			found = append(found, wanted...)
			read += count
			after = candidates[count-1].Order
			candidates = candidates[count:]
		}
		if len(entries) < perScan {
			return found, "", nil
		}
		after = entries[len(entries)-1].Order
		if len(found) == page.Limit {
			break
		}
	}
	return found, db.EncodeCursor(after), nil
}

// scan returns fewer entries than limit only at the end. A turn is never older than its session, so From ends any list.
func (s search) scan(ctx context.Context, after string, limit int) (entries []store.Entry, _ error) {
	for _, list := range s.lists {
		more, err := s.ledger.db.Items.List(ctx, store.Page{List: list, After: after, Descending: true, Limit: limit})
		if err != nil {
			return nil, err
		}
		entries = append(entries, more...)
	}
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(b.Order, a.Order) })
	entries = slices.DeleteFunc(entries, func(entry store.Entry) bool { return entry.Order < db.TimeCursor(s.From) })
	return entries[:min(len(entries), limit)], nil
}

func (s search) isOtherAgents(entry store.Entry) bool {
	return s.Agent != "" && cmp.Or(agentIn(entry), s.Agent) != s.Agent
}

func (s search) readAll(ctx context.Context, entries []store.Entry) ([]Found, error) {
	all := make([][]Found, len(entries))
	var reads errgroup.Group
	reads.SetLimit(sessionsAtOnce)
	for i, entry := range entries {
		reads.Go(func() (err error) {
			all[i], err = s.read(ctx, entry)
			return err
		})
	}
	err := reads.Wait()
	return slices.Concat(all...), err
}

// read returns an entry's session, or nothing. It checks the whole filter, since an index may be out of date.
func (s search) read(ctx context.Context, entry store.Entry) ([]Found, error) {
	snapshot, err := s.ledger.Load(ctx, refOf(entry.Key))
	if err != nil || !s.wantsHead(snapshot.Head) || s.byTurn && snapshot.CurrentTurn() != idOf(entry.Key) {
		return nil, err
	}
	details, err := s.ledger.Details(ctx, snapshot.Head)
	if err != nil || !s.wantsMetadata(details.Metadata) {
		return nil, err
	}
	return []Found{{snapshot.Head, details}}, nil
}
