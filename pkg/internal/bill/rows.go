package bill

import (
	"context"
	"fmt"
	"hash/crc32"
	"iter"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	// rowShards spreads a tenant's rows over partitions. A row is found by its shard, so this never changes.
	rowShards = 8
	// RowDeadline is how long after its time a row may still be sent to the store.
	RowDeadline = 30 * time.Second
	// rowsLandWithin is how long after its time a row is either stored or never will be. It is longer than RowDeadline,
	// to allow for slow requests and for clocks that differ.
	rowsLandWithin = 3 * time.Minute
)

// Row holds one commit's postings. It has no content, and outlives its session.
type Row struct {
	// Cursor is the row's sort key, which orders a tenant's rows by time.
	Cursor    string    `json:"-"`
	Time      time.Time `json:"time"`
	SessionID string    `json:"session_id"`
	Agent     string    `json:"agent"`
	User      string    `json:"user,omitzero"`
	// Erased stands in for a User who has been erased.
	Erased   string            `json:"erased,omitzero"`
	Postings []session.Posting `json:"postings"`
}

func rowPartition(tenant string, shard int) string { return db.Join("u", tenant, fmt.Sprint(shard)) }

func rowKey(tenant, sessionID, cursor string) store.Key {
	shard := int(crc32.ChecksumIEEE([]byte(sessionID)) % rowShards)
	return store.Key{Partition: rowPartition(tenant, shard), Sort: cursor}
}

// RowOf returns the row for a decision's postings, and its key. The ledger stores it in the decision's own commit.
// headVersion tells the commit from the session's others.
func (w *Writer) RowOf(ctx context.Context, decision *session.Decision, headVersion int64) (Row, store.Key, error) {
	head := decision.Head
	state, err := w.Open(ctx, head.Ref.Tenant, decision.Now)
	at := state.rowTime(decision.Now)
	key := rowKey(head.Ref.Tenant, head.Ref.ID, db.Join(db.TimeCursor(at), head.Ref.ID, db.Ordinal(headVersion)))
	return Row{Time: at, SessionID: head.Ref.ID, Agent: head.Agent, User: head.User, Postings: decision.Postings}, key, err
}

// readRows reads a tenant's rows between two cursors, neither included, in order and without a gap.
// more means that it stopped early, because it had read perShard rows of some partition.
func readRows(
	ctx context.Context,
	d *db.DB,
	tenant, after, before string,
	perShard int,
) (rows []Row, more bool, _ error) {
	from := after + db.Separator
	if from > before {
		return nil, false, nil
	}
	var shards [rowShards][]store.Record
	var reads errgroup.Group
	for shard := range shards {
		reads.Go(func() (err error) {
			shards[shard], err = d.Items.Query(
				ctx,
				store.Range{Partition: rowPartition(tenant, shard), From: from, To: before, Limit: perShard},
			)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, false, err
	}
	// A shard that filled its page may have more rows, so nothing after its last one is known to be complete.
	for _, records := range shards {
		if len(records) == perShard {
			before = min(before, records[perShard-1].Sort)
			more = true
		}
	}
	for _, record := range slices.Concat(shards[:]...) {
		if record.Sort > before {
			continue
		}
		row, err := db.Decode[Row](ctx, d, record)
		if err != nil {
			return nil, false, err
		}
		row.Cursor = record.Sort
		rows = append(rows, *row)
	}
	slices.SortFunc(rows, func(a, b Row) int { return strings.Compare(a.Cursor, b.Cursor) })
	return rows, more, nil
}

// Rows yields a tenant's rows after a cursor and before a time, oldest first.
func Rows(ctx context.Context, records *db.DB, tenant, after string, to time.Time, perShard int) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		for more := true; more; {
			rows, cut, err := readRows(ctx, records, tenant, after, db.TimeCursor(to), perShard)
			more = cut
			if err != nil {
				yield(Row{}, err)
				return
			}
			for _, row := range rows {
				after = row.Cursor
				if !yield(row, nil) {
					return
				}
			}
		}
	}
}
