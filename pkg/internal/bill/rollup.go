// Package bill adds a tenant's rows up. docs/usage.md says how.
package bill

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const (
	rowsPerShard = 250
	concurrency  = 64
	monthFormat  = "2006-01"
)

// line is a posting with its row.
type line struct {
	*Row
	session.Posting
}

func lines(rows []Row) (all []line) {
	for i, row := range rows {
		for _, posting := range row.Postings {
			all = append(all, line{&rows[i], posting})
		}
	}
	return all
}

func dayOf(at time.Time) string { return at.UTC().Format(time.DateOnly) }

func (l line) group(grain Grain) GroupKey {
	if grain == ByMonth {
		return GroupKey{Period: l.Time.UTC().Format(monthFormat)}
	}
	group := GroupKey{Period: dayOf(l.Time), Agent: l.Agent, Model: l.Model}
	if !l.Reverses.IsZero() && dayOf(l.Reverses) != group.Period {
		group.Reverses = l.Reverses.UTC().Truncate(15 * time.Minute)
	}
	if grain == ByUser {
		group.User = l.User
		group.Erased = l.Erased
	}
	return group
}

// RollUp adds the rows that have landed to a tenant's totals. It can be cut short, repeated, or run twice at once.
func RollUp(ctx context.Context, records *db.DB, tenant string) error {
	// This holds the state's lock, so that an erasure in this process knows when no rollup is running.
	return records.RetryConflicts(ctx, stateKey(tenant), func() error { return rollUp(ctx, records, tenant) })
}

func rollUp(ctx context.Context, records *db.DB, tenant string) error {
	for more := true; more; {
		state, version, err := readState(ctx, records, tenant)
		if err != nil || state.OpenUntil.IsZero() || len(state.Pauses) > 0 {
			return err
		}
		landed := time.Now().UTC().Add(-rowsLandWithin).Truncate(time.Millisecond)
		var rows []Row
		rows, more, err = readRows(ctx, records, tenant, state.Through, db.TimeCursor(landed), rowsPerShard)
		if err != nil {
			return err
		}
		closing := !more && !landed.Before(state.OpenUntil)
		if len(rows) == 0 && !closing {
			return nil
		}
		if len(rows) > 0 {
			if err := addToTotals(ctx, records, tenant, state, rows); err != nil {
				return err
			}
			last := rows[len(rows)-1]
			state.Through = last.Cursor
			state.Closed = last.Time.Add(time.Millisecond)
		}
		if closing {
			state.OpenUntil = time.Time{}
		}
		if err := saveState(ctx, records, tenant, state, version); errors.Is(err, store.ErrConflict) {
			more = true
		} else if err != nil {
			return err
		}
	}
	return nil
}

func addToTotals(ctx context.Context, records *db.DB, tenant string, state RollupState, rows []Row) error {
	var updates errgroup.Group
	updates.SetLimit(concurrency)
	for _, grain := range []Grain{ByMonth, ByModel, ByUser} {
		byGroup := map[GroupKey][]line{}
		for _, l := range lines(rows) {
			byGroup[l.group(grain)] = append(byGroup[l.group(grain)], l)
		}
		for group, all := range byGroup {
			updates.Go(func() error { return addToTotal(ctx, records, tenant, state, grain, group, all) })
		}
	}
	return updates.Wait()
}

func addToTotal(
	ctx context.Context,
	records *db.DB,
	tenant string,
	state RollupState,
	grain Grain,
	group GroupKey,
	all []line,
) error {
	for {
		total, version, err := readTotal(ctx, records, tenant, grain, group)
		last := all[len(all)-1].Cursor
		total = state.valid(total)
		// A total that was written after a later rewind is left to the rollup that knows of that rewind.
		if err != nil || total.Through >= last || total.Rewinds > len(state.Rewinds) {
			return err
		}
		total.Rewinds = len(state.Rewinds)
		total.GroupKey, total.Sum, total.Through = group, caughtUp(total, all), last
		if err := records.Replace(
			ctx,
			store.Item{Key: totalKey(tenant, grain, group)},
			version,
			total,
		); !errors.Is(
			err,
			store.ErrConflict,
		) {
			return err
		}
	}
}

// caughtUp returns a total's sum with the lines added that it does not include yet.
func caughtUp(total Total, all []line) usage.Sum {
	for _, l := range all {
		if l.Cursor > total.Through {
			total.Sum = total.Plus(l.Sum)
		}
	}
	return total.Sum
}
