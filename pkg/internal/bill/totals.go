package bill

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Grain is how finely totals divide the rows.
type Grain string

// The grains. Only a query by user reads as many totals as there are users.
const (
	ByMonth Grain = "m"
	ByModel Grain = "d"
	ByUser  Grain = "u"
)

// GroupKey says which postings a total adds up.
type GroupKey struct {
	// Period is the month, or the day, in which they were recorded.
	Period string `json:"period"`
	// Reverses is set for postings that take back a count of an earlier day. It is when that count was posted, to the
	// quarter of an hour, so that a report can tell the day in any time zone.
	Reverses time.Time `json:"reverses,omitzero"`
	Agent    string    `json:"agent,omitzero"`
	Model    string    `json:"model,omitzero"`
	User     string    `json:"user,omitzero"`
	// Erased stands in for a User who has been erased. A report shows no user for it.
	Erased string `json:"erased,omitzero"`
}

// Total is the sum of one group's postings, up to the row Through. Each total keeps its own Through, so a rollup that
// is cut short or repeated adds no row twice.
type Total struct {
	GroupKey
	usage.Sum
	Through string `json:"through"`
	// Rewinds is how many entries RollupState.Rewinds had when the total was written.
	Rewinds int `json:"rewinds,omitzero"`
}

func totalKey(tenant string, grain Grain, group GroupKey) store.Key {
	hash := ids.Digest(db.TimeCursor(group.Reverses), group.Agent, group.Model, group.User)
	if group.Erased != "" {
		hash = ids.Digest(hash, group.Erased)
	}
	return store.Key{Partition: db.Join("bill", tenant, string(grain)), Sort: db.Join(group.Period, hash)}
}

// readTotal returns a total, which is zero if there is none, and the version to save it over.
func readTotal(
	ctx context.Context,
	d *db.DB,
	tenant string,
	grain Grain,
	group GroupKey,
) (_ Total, version int64, _ error) {
	return db.GetOrZero[Total](ctx, d, totalKey(tenant, grain, group))
}

// visitTotals visits the totals of the periods from one up to another, which is left out.
func visitTotals(
	ctx context.Context,
	d *db.DB,
	tenant string,
	grain Grain,
	from, to string,
	visit func(Total) error,
) error {
	const perRead = 1000
	partition := totalKey(tenant, grain, GroupKey{}).Partition
	for from <= to {
		records, err := d.Items.Query(ctx, store.Range{Partition: partition, From: from, To: to, Limit: perRead})
		for _, record := range records {
			total, err := db.Decode[Total](ctx, d, record)
			if err != nil {
				return err
			}
			if err := visit(*total); err != nil {
				return err
			}
			from = record.Sort + db.Separator
		}
		if err != nil || len(records) < perRead {
			return err
		}
	}
	return nil
}
