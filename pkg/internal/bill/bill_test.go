package bill_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/blob/files"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/period"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/store/sqlite"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

func TestMain(m *testing.M) {
	// Defaults, which -rapid.seed and -rapid.checks override.
	for name, value := range map[string]string{
		"rapid.seed": "1", "rapid.checks": "12", "rapid.steps": "40", "rapid.nofailfile": "true",
	} {
		_ = flag.Set(name, value)
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

const (
	tenant = "acme"
	day    = 24 * time.Hour
)

var price = &usage.Price{Rates: usage.Rates{Output: decimal.RequireFromString("0.3")}}

// dying is a store whose commits start to fail.
type dying struct {
	store.Store
	commitsLeft atomic.Int64
}

func (s *dying) Commit(ctx context.Context, writes ...store.Write) error {
	if s.commitsLeft.Add(-1) < 0 {
		return errors.New("the process died")
	}
	return s.Store.Commit(ctx, writes...)
}

type noQueue struct{}

func (noQueue) Send(context.Context, ...session.Wake) error { return nil }

type hostedTurn struct {
	ref session.Ref
	id  string
	// lastWord is the provider's latest figure that was not null.
	lastWord int64
	tried    []session.JobTried
}

type books struct {
	*engine.Engine
	items store.Store
	turns []*hostedTurn
	// closed has reports of spans that had ended when they were made.
	closed map[bill.Span][]bill.Group
}

func openBooks(t require.TestingT, dir string) (*books, func()) {
	items, err := sqlite.Open(context.Background(), filepath.Join(dir, "test.db"))
	require.NoError(t, err)
	e := engine.New(
		db.New(items, files.Dir(dir)),
		noQueue{},
		engine.Timing{Lease: time.Minute, ReconcileEvery: time.Minute},
	)
	return &books{Engine: e, items: items, closed: map[bill.Span][]bill.Group{}}, func() { _ = items.Close() }
}

func (b *books) apply(t require.TestingT, ref session.Ref, inputs ...session.Input) {
	for _, input := range inputs {
		_, err := b.Apply(context.Background(), ref, input)
		require.NoError(t, err)
	}
}

func (b *books) runTurn(t require.TestingT, user string, reading func(*hostedTurn) usage.Reading) {
	turn := &hostedTurn{ref: session.Ref{Tenant: tenant, ID: user}, id: fmt.Sprint("turn", len(b.turns))}
	b.turns = append(b.turns, turn)
	b.apply(
		t,
		turn.ref,
		session.Accept{TurnID: turn.id, Request: session.TurnRequest{Agent: "a", User: user}},
		session.Claim{
			Owner: turn.id,
			Basis: session.Basis{Incarnation: 1},
			Start: &session.Start{Pin: session.Pin{Mode: session.Hosted, Model: "m"}, TurnTimeout: time.Hour},
		},
		session.Report{Owner: turn.id, Seq: 1, Intent: session.Sending},
		session.Report{Owner: turn.id, Seq: 2, Exit: session.End{Reading: reading(turn)}},
	)
}

func (turn *hostedTurn) says(tokens int64) usage.Reading {
	turn.lastWord = tokens
	return usage.Reading{Tokens: &usage.Tokens{Output: &tokens}, Model: "m", Price: price}
}

func (turn *hostedTurn) saysAnything(t *rapid.T) usage.Reading {
	if tokens := rapid.Int64Range(-3, 5).Draw(t, "tokens"); tokens >= 0 {
		return turn.says(tokens)
	}
	return usage.Reading{Model: "m"}
}

func (b *books) actions() map[string]func(*rapid.T) {
	ctx := context.Background()
	anyTurn := func(t *rapid.T) *hostedTurn {
		if len(b.turns) == 0 {
			t.Skip("no turn yet")
		}
		return b.turns[rapid.IntRange(0, len(b.turns)-1).Draw(t, "turn")]
	}
	return map[string]func(*rapid.T){
		"turn": func(t *rapid.T) {
			b.runTurn(
				t,
				rapid.SampledFrom([]string{"ann", "bob", "cy"}).Draw(t, "user"),
				func(turn *hostedTurn) usage.Reading { return turn.saysAnything(t) },
			)
		},
		"late or revised": func(t *rapid.T) {
			turn := anyTurn(t)
			job, err := b.Ledger.Job(ctx, session.Head{Ref: turn.ref, Incarnation: 1}, session.UsageJobPrefix(0)+turn.id)
			require.NoError(t, err)
			if job != nil {
				turn.tried = append(
					turn.tried,
					session.JobTried{JobID: job.ID, Incarnation: 1, Try: job.Tries, Reading: turn.saysAnything(t)},
				)
				b.apply(t, turn.ref, turn.tried[len(turn.tried)-1])
			}
		},
		"repeated": func(t *rapid.T) {
			turn := anyTurn(t)
			for _, tried := range rapid.Permutation(turn.tried).Draw(t, "order") {
				b.apply(t, turn.ref, tried)
			}
		},
		"wait": func(t *rapid.T) {
			time.Sleep(
				rapid.SampledFrom(
					[]time.Duration{time.Millisecond, 2 * time.Minute, 4 * time.Minute, 13 * time.Hour, 20 * day},
				).Draw(
					t,
					"wait",
				),
			)
		},
		"fold": func(t *rapid.T) {
			items := &dying{Store: b.items}
			items.commitsLeft.Store(rapid.SampledFrom([]int64{1, 3, 1000}).Draw(t, "commits"))
			if err := bill.RollUp(ctx, db.New(items, nil), tenant); items.commitsLeft.Load() >= 0 {
				require.NoError(t, err)
			}
		},
		"close a period": func(t *rapid.T) {
			to := time.Now().Truncate(rapid.SampledFrom([]time.Duration{time.Millisecond, day}).Draw(t, "precision"))
			span := bill.Span{to.Add(-rapid.SampledFrom([]time.Duration{time.Hour, day, 50 * day}).Draw(t, "length")), to}
			b.closed[span] = b.report(t, span, bill.Day, bill.User)
		},
		"": func(t *rapid.T) { b.check(t) },
	}
}

func (b *books) report(t require.TestingT, span bill.Span, by ...bill.Dimension) []bill.Group {
	groups, err := bill.Report(context.Background(), b.DB, []string{tenant}, span, by)
	require.NoError(t, err)
	return groups
}

// figures makes sums comparable. An unknown count is 0 here.
func figures(used usage.Usage) string {
	return fmt.Sprint(*cmp.Or(used.Output, new(int64(0))), " $", *cmp.Or(used.CostUSD, new("0")))
}

func (b *books) check(t require.TestingT) {
	ctx := context.Background()
	always := bill.Span{To: time.Now().Add(time.Millisecond)}
	var all []bill.Line
	for row, err := range bill.Rows(ctx, b.DB, tenant, "", always.To, 2) {
		require.NoError(t, err)
		all = append(all, bill.Lines([]bill.Row{row})...)
	}
	recorded := func(matches func(bill.Line) bool) (sum usage.Sum) {
		for _, l := range slices.DeleteFunc(slices.Clone(all), func(l bill.Line) bool { return !matches(l) }) {
			sum = sum.Plus(l.Sum)
		}
		return sum
	}
	counts := map[usage.Status]int64{}
	for _, turn := range b.turns {
		stored, err := b.Ledger.Turn(ctx, session.Head{Ref: turn.ref, Incarnation: 1}, turn.id)
		require.NoError(t, err)
		lastWord := fmt.Sprint(turn.lastWord, " $", price.Output.Mul(decimal.NewFromInt(turn.lastWord)).Shift(-6))
		require.Equal(t, lastWord, figures(recorded(func(l bill.Line) bool { return l.TurnID == turn.id }).Usage()))
		require.Equal(t, lastWord, figures(stored.Usage()))
		counts[stored.Usage().Status]++
	}
	for _, group := range b.report(t, always, bill.User) {
		head, err := b.Ledger.Head(ctx, session.Ref{Tenant: tenant, ID: group.Labels[4]})
		require.NoError(t, err)
		require.Equal(
			t,
			[]any{head.Usage().Status, figures(head.Usage())},
			[]any{group.Usage().Status, figures(group.Usage())},
		)
	}
	total := append(b.report(t, always), bill.Group{})[0]
	require.Equal(t, figures(recorded(func(bill.Line) bool { return true }).Usage()), figures(total.Usage()))
	require.Equal(
		t,
		[]int64{int64(len(b.turns)), counts[usage.Pending], counts[usage.Unknown]},
		[]int64{total.Turns, total.Pending, total.Unknown},
	)

	month, _, err := bill.MonthSpent(ctx, b.DB, tenant)
	require.NoError(t, err)
	require.Equal(
		t,
		figures(recorded(func(l bill.Line) bool { return !l.Time.Before(period.Month.Start(time.Now())) }).Usage()),
		figures(usage.Sum{Tally: month}.Usage()),
	)

	for span, then := range b.closed {
		var sum usage.Sum
		now := b.report(t, span, bill.Day, bill.User)
		require.Len(t, now, len(then))
		for i, group := range now {
			sum = sum.Plus(group.Sum)
			require.Equal(
				t,
				[]any{then[i].Labels, figures(then[i].Usage()), then[i].Turns},
				[]any{group.Labels, figures(group.Usage()), group.Turns},
			)
			require.Equal(t, []int64{then[i].Pending, then[i].Unknown}, []int64{group.Pending, group.Unknown})
		}
		require.Equal(
			t,
			figures(recorded(func(l bill.Line) bool { return !l.Time.Before(span.From) && l.Time.Before(span.To) }).Usage()),
			figures(sum.Usage()),
		)
	}
}

func TestRecordsTurnsSessionsAndReportsAllAddUpToTheProvidersLastWord(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		dir := t.TempDir()
		rapid.SyncTest(rt, func(rt *rapid.T) {
			b, end := openBooks(rt, dir)
			defer end()
			rt.Repeat(b.actions())
		})
	})
}

func TestTwoFoldsAtOnceCountMoreRowsThanOneReadHoldsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, end := openBooks(t, t.TempDir())
		defer end()
		for i := range bill.RowsPerShard + 20 {
			b.runTurn(t, []string{"ann", "bob"}[min(i%20, 1)], func(turn *hostedTurn) usage.Reading { return turn.says(1) })
		}
		b.check(t)
		time.Sleep(time.Hour)
		var rollups errgroup.Group
		for range 2 {
			rollups.Go(func() error { return bill.RollUp(t.Context(), b.DB, tenant) })
		}
		require.NoError(t, rollups.Wait())
		b.check(t)
		for key := range b.items.Due(t.Context(), time.Now()) {
			_, isRollup := bill.ParseKey(key)
			require.False(t, isRollup, "a rollup with nothing more to come is still due")
		}
	})
}
