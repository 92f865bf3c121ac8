// Package bill adds a tenant's rows up. docs/usage.md says how.
package bill

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	rowsPerShard = 250
	concurrency  = 64
	monthFormat  = "2006-01"
)

// line is a posting with its row.
type line struct {
	*ledger.Row
	session.Posting
}

func lines(rows []ledger.Row) (all []line) {
	for i, row := range rows {
		for _, posting := range row.Postings {
			all = append(all, line{&rows[i], posting})
		}
	}
	return all
}

func dayOf(at time.Time) string { return at.UTC().Format(time.DateOnly) }

func (l line) heading(grain ledger.Grain) ledger.Heading {
	if grain == ledger.ByMonth {
		return ledger.Heading{Period: l.Time.UTC().Format(monthFormat)}
	}
	heading := ledger.Heading{Period: dayOf(l.Time), Agent: l.Agent, Model: l.Model}
	if !l.Reverses.IsZero() && dayOf(l.Reverses) != heading.Period {
		heading.Reverses = l.Reverses.UTC().Truncate(15 * time.Minute)
	}
	if grain == ledger.ByUser {
		heading.User = l.User
	}
	return heading
}

// Fold adds the rows that have landed to a tenant's totals. It can be cut short, repeated, or run twice at once.
func Fold(ctx context.Context, records *ledger.Ledger, tenant string) error {
	for more := true; more; {
		tab, version, err := records.Tab(ctx, tenant)
		if err != nil || tab.OpenUntil.IsZero() {
			return err
		}
		landed := time.Now().UTC().Add(-ledger.RowsLanded).Truncate(time.Millisecond)
		var rows []ledger.Row
		if rows, more, err = records.Rows(ctx, tenant, tab.Through, ledger.PlaceAt(landed), rowsPerShard); err != nil {
			return err
		}
		closing := !more && !landed.Before(tab.OpenUntil)
		if len(rows) == 0 && !closing {
			return nil
		}
		if len(rows) > 0 {
			if err := addToTotals(ctx, records, tenant, tab, rows); err != nil {
				return err
			}
			last := rows[len(rows)-1]
			tab.Through, tab.Closed = last.Place, last.Time.Add(time.Millisecond)
		}
		if closing {
			tab.OpenUntil = time.Time{}
		}
		if err := records.SaveTab(ctx, tenant, tab, version); errors.Is(err, store.ErrConflict) {
			more = true
		} else if err != nil {
			return err
		}
	}
	return nil
}

func addToTotals(ctx context.Context, records *ledger.Ledger, tenant string, tab ledger.Tab, rows []ledger.Row) error {
	var updates errgroup.Group
	updates.SetLimit(concurrency)
	for _, grain := range []ledger.Grain{ledger.ByMonth, ledger.ByModel, ledger.ByUser} {
		byHeading := map[ledger.Heading][]line{}
		for _, l := range lines(rows) {
			byHeading[l.heading(grain)] = append(byHeading[l.heading(grain)], l)
		}
		for heading, all := range byHeading {
			updates.Go(func() error { return addToTotal(ctx, records, tenant, tab, grain, heading, all) })
		}
	}
	return updates.Wait()
}

func addToTotal(ctx context.Context, records *ledger.Ledger, tenant string, tab ledger.Tab, grain ledger.Grain, heading ledger.Heading, all []line) error {
	for {
		total, version, err := records.Total(ctx, tenant, grain, heading)
		last := all[len(all)-1].Place
		total = tab.Valid(total)
		// A total from after a rewind that this tab does not know of is left to the rollup that does.
		if err != nil || total.Through >= last || total.Rewinds > len(tab.Rewinds) {
			return err
		}
		total.Rewinds = len(tab.Rewinds)
		total.Heading, total.Sum, total.Through = heading, caughtUp(total, all), last
		if err := records.SaveTotal(ctx, tenant, grain, total, version); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// caughtUp adds the lines that a total does not have yet.
func caughtUp(total ledger.Total, all []line) session.Sum {
	for _, l := range all {
		if l.Place > total.Through {
			total.Sum = total.Plus(l.Sum)
		}
	}
	return total.Sum
}

// MonthStart is the start of the UTC month that a time is in.
func MonthStart(at time.Time) time.Time { return ledger.MonthStart(at) }
