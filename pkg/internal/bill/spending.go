package bill

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const (
	rowsPerCheck = 2000
	// reuseFor is how long such a figure is reused, so that checking a busy tenant's budget costs less than its turns.
	reuseFor = 20 * time.Second
)

// Spending tells budgets what tenants have spent.
type Spending struct {
	records *db.DB
	// busy caches the figures of tenants with more new rows than one check reads. Those figures are behind anyway.
	busy *lru.Cache[string, figure]
}

type figure struct {
	usage.Tally
	at time.Time
}

// NewSpending reads from a ledger.
func NewSpending(records *db.DB) *Spending {
	busy, _ := lru.New[string, figure](256)
	return &Spending{records, busy}
}

// ThisMonth reads a bounded number of the rows that are not in the totals yet, so for a very busy tenant it may lack
// the last few minutes.
func (s *Spending) ThisMonth(ctx context.Context, tenant string) (usage.Tally, error) {
	now := time.Now().Round(0)
	if last, known := s.busy.Get(tenant); known && now.Sub(last.at) < reuseFor && !last.at.Before(MonthStart(now)) {
		return last.Tally, nil
	}
	spent, partial, err := monthSpent(ctx, s.records, tenant)
	if partial {
		s.busy.Add(tenant, figure{spent, now})
	}
	return spent, err
}

func monthSpent(ctx context.Context, records *db.DB, tenant string) (_ usage.Tally, partial bool, _ error) {
	start := MonthStart(time.Now())
	total, _, err := readTotal(ctx, records, tenant, ByMonth, GroupKey{Period: start.Format(monthFormat)})
	if err != nil {
		return usage.Tally{}, false, err
	}
	state, _, err := readState(ctx, records, tenant)
	if err != nil {
		return usage.Tally{}, false, err
	}
	total = state.valid(total)
	var rows []Row
	after := max(total.Through, db.TimeCursor(start))
	for row, err := range Rows(ctx, records, tenant, after, start.AddDate(0, 1, 0), rowsPerShard) {
		if err != nil {
			return usage.Tally{}, false, err
		}
		rows = append(rows, row)
		if len(rows) == rowsPerCheck {
			break
		}
	}
	return caughtUp(total, lines(rows)).Tally, len(rows) == rowsPerCheck, nil
}
