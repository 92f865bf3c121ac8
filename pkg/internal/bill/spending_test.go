package bill_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/period"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// counting is a store that counts the items it is asked for, and those it returns.
type counting struct {
	store.Store
	reads atomic.Int64
	// latency is how long a Get takes.
	latency time.Duration
}

func (s *counting) Get(ctx context.Context, key store.Key) (store.Record, error) {
	s.reads.Add(1)
	time.Sleep(s.latency)
	return s.Store.Get(ctx, key)
}

func (s *counting) Query(ctx context.Context, r store.Range) ([]store.Record, error) {
	records, err := s.Store.Query(ctx, r)
	s.reads.Add(int64(max(1, len(records))))
	return records, err
}

// budgeted is a tenant whose every turn costs 30 cents.
type budgeted struct {
	*books
	t     *testing.T
	items *counting
}

func withBudgeted(t *testing.T, test func(budgeted)) {
	synctest.Test(t, func(t *testing.T) {
		b, end := openBooks(t, t.TempDir())
		defer end()
		test(budgeted{b, t, &counting{Store: b.items}})
	})
}

func (b budgeted) newProcess() *bill.Spending { return bill.NewSpending(db.New(b.items, b.DB.Blobs)) }

func (b budgeted) run(turns int) {
	for range turns {
		b.runTurn(b.t, "ann", func(turn *hostedTurn) usage.Reading { return turn.says(1_000_000) })
	}
}

func (b budgeted) check(spending *bill.Spending, budget int64) (spent string, reads int64) {
	b.items.reads.Store(0)
	cost, err := spending.ThisMonth(b.t.Context(), tenant, decimal.NewFromInt(budget))
	require.NoError(b.t, err)
	return cost.String(), b.items.reads.Load()
}

func TestTheOnlyProcessKnowsTheSpendingWithoutReadingUntilTheBudgetIsReached(t *testing.T) {
	withBudgeted(t, func(b budgeted) {
		b.Spending = b.newProcess()
		b.Spending.SeesEveryCommit = true
		b.run(1)
		b.check(b.Spending, 3)
		b.run(8)
		spent, reads := b.check(b.Spending, 3)
		assert.Equal(b.t, "2.7", spent)
		assert.Zero(b.t, reads)

		b.run(1)
		spent, reads = b.check(b.Spending, 3)
		assert.Equal(b.t, "3", spent)
		assert.NotZero(b.t, reads, "a turn would be refused on a reused figure")
	})
}

func TestProcessesShareAFigureOnlyWhileOthersCannotHaveReachedTheBudget(t *testing.T) {
	withBudgeted(t, func(b budgeted) {
		first := b.newProcess()
		b.run(20)
		b.check(first, 100)
		b.run(20)
		_, reads := b.check(first, 100)
		assert.Zero(b.t, reads)
		_, reads = b.check(b.newProcess(), 100)
		assert.EqualValues(b.t, 1, reads)

		spent, _ := b.check(first, 10)
		assert.Equal(b.t, "12", spent, "the budget is near")
		b.run(10)
		time.Sleep(20 * time.Second)
		spent, _ = b.check(first, 100)
		assert.Equal(b.t, "15", spent, "others have had the time to reach it")
		b.run(10)
		time.Sleep(bill.ReuseFor)
		spent, _ = b.check(first, 1_000_000)
		assert.Equal(b.t, "18", spent)
	})
}

func TestAFigureIsNotCarriedIntoTheNextMonth(t *testing.T) {
	withBudgeted(t, func(b budgeted) {
		spending := b.newProcess()
		time.Sleep(time.Until(period.Month.Start(time.Now()).AddDate(0, 1, 0)) - time.Second)
		b.run(1)
		b.check(spending, 1000)
		time.Sleep(2 * time.Second)
		spent, _ := b.check(spending, 1000)
		assert.Equal(b.t, "0", spent)
	})
}

func TestATenantWithTooManyNewRowsIsReadOnlyNowAndThen(t *testing.T) {
	withBudgeted(t, func(b budgeted) {
		spending := b.newProcess()
		b.run(bill.RowsPerCheck)
		b.check(spending, 1)
		_, reads := b.check(spending, 1)
		assert.Zero(b.t, reads)
		time.Sleep(bill.ReusePartialFor)
		_, reads = b.check(spending, 1)
		assert.GreaterOrEqual(b.t, reads, int64(bill.RowsPerCheck))
	})
}

func TestChecksThatComeTogetherNearTheBudgetShareARead(t *testing.T) {
	withBudgeted(t, func(b budgeted) {
		b.run(10)
		spending := b.newProcess()
		_, alone := b.check(spending, 3)
		b.items.reads.Store(0)
		b.items.latency = time.Second
		var checks sync.WaitGroup
		for range 20 {
			checks.Go(func() {
				cost, err := spending.ThisMonth(b.t.Context(), tenant, decimal.NewFromInt(3))
				assert.NoError(b.t, err)
				assert.Equal(b.t, "3", cost.String())
			})
			time.Sleep(time.Millisecond)
		}
		checks.Wait()
		assert.Equal(b.t, alone, b.items.reads.Load())
	})
}
