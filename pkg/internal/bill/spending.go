package bill

import (
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/period"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const (
	rowsPerCheck = 2000
	// reuseFor is how long a figure that is far from the budget is reused.
	reuseFor = time.Minute
	// reusePartialFor is how long a figure is reused if there were too many rows to read. It is behind anyway.
	reusePartialFor = 20 * time.Second
	// unseenPerSecond is how many dollars a second other processes are taken to spend for a tenant.
	unseenPerSecond = 5
)

// nearBudget is the part of a budget from which the rows are read again. A reused figure may count a commit twice, and
// that must not refuse a turn.
var nearBudget = decimal.RequireFromString("0.99")

// Spending tells budgets what tenants have spent. Adding that up reads every row of the last few minutes, so a figure
// is reused for as long as it shows that the budget is not near.
type Spending struct {
	// SeesEveryCommit means that Add is told of all usage, because no other process commits any.
	SeesEveryCommit bool

	records *db.DB
	tenants *lru.Cache[string, *tenantSpending]
}

type tenantSpending struct {
	// reading is a lock, so that turns which come together share one read.
	reading chan struct{}
	// lastRead is guarded by reading.
	lastRead Figure

	mu sync.Mutex
	// last has this process's later commits added to it.
	last Figure
	// added is all that this process has committed.
	added decimal.Decimal
}

// Figure is a tenant's spending in the month of At.
type Figure struct {
	Cost decimal.Decimal `json:"cost"`
	At   time.Time       `json:"at"`
	// Partial means that there were more new rows than one check reads.
	Partial bool `json:"partial,omitzero"`
}

// figureKey is where processes share their latest figure, so that a new one need not read the rows.
func figureKey(tenant string) store.Key {
	return store.Key{Partition: stateKey(tenant).Partition, Sort: "spent"}
}

// NewSpending reads from a ledger.
func NewSpending(records *db.DB) *Spending {
	tenants, _ := lru.New[string, *tenantSpending](cachedTenants)
	return &Spending{records: records, tenants: tenants}
}

// Add notes postings that have just been committed.
func (s *Spending) Add(tenant string, postings []session.Posting) {
	t, hasBudget := s.tenants.Peek(tenant)
	if !hasBudget {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, posting := range postings {
		t.added = t.added.Add(posting.CostOrZero())
		t.last.Cost = t.last.Cost.Add(posting.CostOrZero())
	}
}

// ThisMonth is exact when the budget is near, except that for a very busy tenant it may lack the last few minutes.
func (s *Spending) ThisMonth(ctx context.Context, tenant string, budget decimal.Decimal) (decimal.Decimal, error) {
	t := s.tenant(tenant)
	arrived := time.Now()
	t.reading <- struct{}{}
	defer func() { <-t.reading }()
	if t.lastRead.At.After(arrived) {
		return t.lastRead.Cost, nil
	}
	last, addedBefore := t.state()
	if s.isEnough(last, budget) {
		return last.Cost, nil
	}
	latest, err := s.read(ctx, tenant, budget)
	if err != nil {
		return decimal.Zero, err
	}
	// What this process has counted may be nearer the truth than a part of the rows.
	if latest.Partial && period.Month.Start(last.At).Equal(period.Month.Start(latest.At)) {
		latest.Cost = decimal.Max(latest.Cost, last.Cost)
	}
	t.lastRead = latest
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = latest
	// The read may have missed what was committed during it.
	t.last.Cost = latest.Cost.Add(t.added.Sub(addedBefore))
	return latest.Cost, nil
}

func (s *Spending) tenant(name string) *tenantSpending {
	if known, ok := s.tenants.Get(name); ok {
		return known
	}
	fresh := &tenantSpending{reading: make(chan struct{}, 1)}
	if known, ok, _ := s.tenants.PeekOrAdd(name, fresh); ok {
		return known
	}
	return fresh
}

func (t *tenantSpending) state() (last Figure, added decimal.Decimal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.last, t.added
}

// isEnough reports whether a figure may stand in for a new one.
func (s *Spending) isEnough(f Figure, budget decimal.Decimal) bool {
	now := time.Now()
	age := now.Sub(f.At)
	if age < 0 || age >= reuseFor || f.At.Before(period.Month.Start(now)) {
		return false
	}
	most := f.Cost
	if !s.SeesEveryCommit {
		most = most.Add(decimal.NewFromInt(unseenPerSecond * (1 + int64(age/time.Second))))
	}
	return most.LessThan(budget.Mul(nearBudget)) || f.Partial && age < reusePartialFor
}

func (s *Spending) read(ctx context.Context, tenant string, budget decimal.Decimal) (Figure, error) {
	if !s.SeesEveryCommit {
		shared, _, err := db.GetOrZero[Figure](ctx, s.records, figureKey(tenant))
		if err != nil || s.isEnough(shared, budget) {
			return shared, err
		}
	}
	now := time.Now().UTC()
	spent, partial, err := monthSpent(ctx, s.records, tenant)
	latest := Figure{Cost: spent.CostOrZero(), At: now, Partial: partial}
	if err == nil && !s.SeesEveryCommit && s.isEnough(latest, budget) {
		// If this fails, the other processes only do their own reading.
		_ = s.records.Put(ctx, store.Item{Key: figureKey(tenant)}, latest)
	}
	return latest, err
}

func monthSpent(ctx context.Context, records *db.DB, tenant string) (_ usage.Tally, partial bool, _ error) {
	start := period.Month.Start(time.Now())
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
