package ledger

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	// rowShards spreads a tenant's rows over partitions. Raising it is safe; lowering it would strand rows.
	rowShards = 8
	// tabSpan is for how long one write keeps a tab open.
	tabSpan    = 5 * time.Minute
	tabSort    = "tab"
	tenantList = "tenants"

	// rowDeadline is how long after its time a row may be sent to the store, and RowsLanded when it is taken to be there
	// or never to come. The rest is for slow requests and for clocks that differ.
	rowDeadline = 30 * time.Second
	RowsLanded  = 3 * time.Minute
)

// Row holds one commit's postings. It has no content, and outlives its session.
type Row struct {
	// Place orders a tenant's rows by time.
	Place     string            `json:"-"`
	Time      time.Time         `json:"time"`
	SessionID string            `json:"session_id"`
	Agent     string            `json:"agent"`
	User      string            `json:"user,omitzero"`
	Postings  []session.Posting `json:"postings"`
}

// PlaceAt sorts after the rows that are older than a time, and before the others.
func PlaceAt(at time.Time) string { return ordinal(min(max(at.UnixMilli(), 0), 1e13-1)) }

func rowPartition(tenant string, shard int) string { return join("u", tenant, fmt.Sprint(shard)) }

func rowOf(decision session.Decision, version int64, tab Tab) (Row, store.Key) {
	head, at := decision.Head, decision.Now
	// A clock that was set back must not hide a row behind what has been totalled.
	if at.Before(tab.Closed) {
		at = tab.Closed
	}
	shard := int(crc32.ChecksumIEEE([]byte(head.Ref.ID)) % rowShards)
	return Row{Time: at, SessionID: head.Ref.ID, Agent: head.Agent, User: head.User, Postings: decision.Postings},
		store.Key{Partition: rowPartition(head.Ref.Tenant, shard), Sort: join(PlaceAt(at), head.Ref.ID, ordinal(version))}
}

// Rows reads a tenant's rows between two places, neither included, in order and without a gap. more says that it
// stopped short, having read perShard rows of some partition.
func (l *Ledger) Rows(ctx context.Context, tenant, after, before string, perShard int) (rows []Row, more bool, _ error) {
	if after += separator; after > before {
		return nil, false, nil
	}
	var shards [rowShards][]store.Record
	var reads errgroup.Group
	for shard := range shards {
		reads.Go(func() (err error) {
			shards[shard], err = l.store.Query(ctx, store.Range{Partition: rowPartition(tenant, shard), From: after, To: before, Limit: perShard})
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, false, err
	}
	for _, records := range shards {
		if len(records) == perShard {
			before, more = min(before, records[perShard-1].Sort), true
		}
	}
	for _, record := range slices.Concat(shards[:]...) {
		if record.Sort > before {
			continue
		}
		row := Row{Place: record.Sort}
		if err := l.decode(ctx, record, &row); err != nil {
			return nil, false, err
		}
		rows = append(rows, row)
	}
	slices.SortFunc(rows, func(a, b Row) int { return strings.Compare(a.Place, b.Place) })
	return rows, more, nil
}

// Tab says how far a tenant's rows have been added to its totals. It is due for as long as more may come.
type Tab struct {
	// Through is a place up to which every total is complete, and Closed a time that is not before it.
	Through string    `json:"through,omitzero"`
	Closed  time.Time `json:"closed,omitzero"`
	// OpenUntil is after the time of every row. It is zero once all of them are in the totals.
	OpenUntil time.Time `json:"open_until,omitzero"`
	// Rewinds has the place that the clock came back to, for each time that it was found to have been ahead.
	Rewinds []string `json:"rewinds,omitempty"`
}

// MonthStart is the start of the UTC month that a time is in.
func MonthStart(at time.Time) time.Time {
	year, month, _ := at.UTC().Date()
	return time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
}

// Rewind mends a tab that was written by a clock that ran ahead, and reports whether it was one.
// New rows would otherwise be dated in the future, since they cannot go behind what has been totalled.
// The totals that ran ahead become void, and are added up again from the start of the month.
func (t *Tab) Rewind(now time.Time) bool {
	horizon := now.Add(2 * tabSpan)
	if !t.Closed.After(horizon) && !t.OpenUntil.After(horizon) {
		return false
	}
	t.OpenUntil = now.Add(tabSpan)
	if t.Closed.After(now) {
		t.Closed = now.Add(-RowsLanded)
		t.Through = PlaceAt(MonthStart(t.Closed))
		t.Rewinds = slices.Concat(t.Rewinds, []string{PlaceAt(t.Closed)})
	}
	return true
}

// Valid returns a total as it is, or an empty one if a later rewind has made it void.
func (t Tab) Valid(total Total) Total {
	for _, place := range t.Rewinds[min(total.Rewinds, len(t.Rewinds)):] {
		if total.Through > place {
			return Total{Heading: total.Heading}
		}
	}
	return total
}

func tabKey(tenant string) store.Key {
	return store.Key{Partition: join("bill", tenant), Sort: tabSort}
}

// Tab reads a tenant's tab, and the version to save it over.
func (l *Ledger) Tab(ctx context.Context, tenant string) (_ Tab, version int64, _ error) {
	return getOrZero[Tab](ctx, l, tabKey(tenant))
}

// SaveTab replaces a version of a tab. The error is store.ErrConflict if that is no longer the latest.
func (l *Ledger) SaveTab(ctx context.Context, tenant string, tab Tab, over int64) error {
	item := store.Item{Key: tabKey(tenant), Version: over + 1, Listing: store.Listing{List: tenantList, Order: tenant}}
	if !tab.OpenUntil.IsZero() {
		item.Due = time.Now()
	}
	return l.put(ctx, store.Write{Item: item, Guarded: true}, tab)
}

// openTab sees to it that a row with this time will be totalled, and that the tenant is listed. It costs a tenant one
// write in a tabSpan, however many turns it runs.
func (l *Ledger) openTab(ctx context.Context, tenant string, at time.Time) (Tab, error) {
	if tab, known := l.tabs.Get(tenant); known && at.Before(tab.OpenUntil) && at.After(tab.OpenUntil.Add(-2*tabSpan)) {
		return tab, nil
	}
	for {
		tab, version, err := l.Tab(ctx, tenant)
		changed := tab.Rewind(at)
		if at.Before(tab.Closed) {
			at = tab.Closed
		}
		if !at.Before(tab.OpenUntil) {
			tab.OpenUntil = at.Add(tabSpan)
			changed = true
		}
		if err == nil && changed {
			err = l.SaveTab(ctx, tenant, tab, version)
		}
		if err == nil {
			l.tabs.Add(tenant, tab)
		}
		if !errors.Is(err, store.ErrConflict) {
			return tab, err
		}
	}
}

// Tenants lists the tenants that have ever had a session, by name.
func (l *Ledger) Tenants(ctx context.Context, page Page) (names []string, next string, err error) {
	return list(ctx, l, store.Page{List: tenantList}, page, func(entry store.Entry) string { return entry.Order })
}

// Grain is how finely totals divide the rows.
type Grain string

// The grains. Only a query by user reads as many totals as there are users.
const (
	ByMonth Grain = "m"
	ByModel Grain = "d"
	ByUser  Grain = "u"
)

// Heading says which postings a total is of.
type Heading struct {
	// Period is the month, or the day, in which they were recorded.
	Period string `json:"period"`
	// Reverses is when, on an earlier day, the counts that they take back were posted. It goes by the quarter of an hour, as time zones do.
	Reverses time.Time `json:"reverses,omitzero"`
	Agent    string    `json:"agent,omitzero"`
	Model    string    `json:"model,omitzero"`
	User     string    `json:"user,omitzero"`
}

// Total is the sum of a heading's postings up to a place. So it can be brought up to date on its own, and more than once.
type Total struct {
	Heading
	session.Sum
	Through string `json:"through"`
	// Rewinds is how many rewinds the tab had when the total was written.
	Rewinds int `json:"rewinds,omitzero"`
}

func totalKey(tenant string, grain Grain, h Heading) store.Key {
	return store.Key{Partition: join("bill", tenant, string(grain)), Sort: join(h.Period, session.Digest(PlaceAt(h.Reverses), h.Agent, h.Model, h.User))}
}

// Total reads a total, which is zero if there is none, and the version to save it over.
func (l *Ledger) Total(ctx context.Context, tenant string, grain Grain, heading Heading) (_ Total, version int64, _ error) {
	return getOrZero[Total](ctx, l, totalKey(tenant, grain, heading))
}

// SaveTotal replaces a version of a total. The error is store.ErrConflict if that is no longer the latest.
func (l *Ledger) SaveTotal(ctx context.Context, tenant string, grain Grain, total Total, over int64) error {
	return l.put(ctx, store.Write{Item: store.Item{Key: totalKey(tenant, grain, total.Heading), Version: over + 1}, Guarded: true}, total)
}

// Totals visits the totals of the periods from one up to another, which is left out.
func (l *Ledger) Totals(ctx context.Context, tenant string, grain Grain, from, to string, visit func(Total) error) error {
	const perRead = 1000
	for from <= to {
		records, err := l.store.Query(ctx, store.Range{Partition: totalKey(tenant, grain, Heading{}).Partition, From: from, To: to, Limit: perRead})
		for _, record := range records {
			var total Total
			if err := l.decode(ctx, record, &total); err != nil {
				return err
			}
			if err := visit(total); err != nil {
				return err
			}
			from = record.Sort + separator
		}
		if err != nil || len(records) < perRead {
			return err
		}
	}
	return nil
}
