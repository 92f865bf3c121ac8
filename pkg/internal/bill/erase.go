package bill

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// This file takes a user's id out of the bill. Their rows and totals stay, under a random tag, so no sum changes.
//
// A row and the total that has it must change together, as far as a rollup can tell. The days that the rollup has left
// behind need no care. For the rest, it is paused.

// RollupsEndWithin is how long a rollup in another process may go on with a state that has since changed.
const RollupsEndWithin = 2 * time.Minute

// Erasure is how far that has got. It is stored, and each step can be repeated.
type Erasure struct {
	Tag string `json:"tag"`
	// Settled is the start of the first day that the rollup had not finished, when the erasure began.
	Settled time.Time `json:"settled,omitzero"`
	// After is the last row that has been looked at.
	After   string `json:"after,omitzero"`
	Started bool   `json:"started,omitzero"`
	Paused  bool   `json:"paused,omitzero"`
	Scanned bool   `json:"scanned,omitzero"`
	Done    bool   `json:"done,omitzero"`
}

// NewErasure returns one that has not begun. Store it before its first step.
func NewErasure() Erasure { return Erasure{Tag: rand.Text()} }

// Step does a little more, for a user whose sessions are all purged. If mustWait is set, the rollups that other
// processes are running must end before the next step.
func (e *Erasure) Step(ctx context.Context, d *db.DB, tenant, user string) (mustWait bool, err error) {
	switch {
	case !e.Started:
		err = editState(ctx, d, tenant, func(state *RollupState) { e.Settled = state.Closed.Truncate(day) })
		e.Started = err == nil
		return true, err
	case !e.Scanned:
		return false, e.scan(ctx, d, tenant, user)
	case !e.Paused:
		err = editState(ctx, d, tenant, func(state *RollupState) { state.Pauses = append(e.others(state), e.Tag) })
		e.Paused = err == nil
		e.Scanned = !e.Paused
		return true, err
	default:
		err = e.Resume(ctx, d, tenant)
		e.Done = err == nil
		return false, err
	}
}

// Resume ends this erasure's pause of the rollup.
func (e *Erasure) Resume(ctx context.Context, d *db.DB, tenant string) error {
	return editState(ctx, d, tenant, func(state *RollupState) { state.Pauses = e.others(state) })
}

func (e *Erasure) others(state *RollupState) []string {
	return slices.DeleteFunc(slices.Clone(state.Pauses), func(tag string) bool { return tag == e.Tag })
}

// editState waits for any rollup in this process. It saves the state only if its pauses change, and does not list a
// tenant that has no bill.
func editState(ctx context.Context, d *db.DB, tenant string, edit func(*RollupState)) error {
	return d.RetryConflicts(ctx, stateKey(tenant), func() error {
		state, version, err := readState(ctx, d, tenant)
		pauses := len(state.Pauses)
		edit(&state)
		if err != nil || version == 0 || len(state.Pauses) == pauses {
			return err
		}
		return saveState(ctx, d, tenant, state, version)
	})
}

// scan looks at the next few rows.
func (e *Erasure) scan(ctx context.Context, d *db.DB, tenant, user string) error {
	before := db.AfterAll
	if !e.Paused {
		before = db.TimeCursor(e.Settled)
		if hasSkipped, err := e.skipDay(ctx, d, tenant, user, before); hasSkipped || err != nil {
			return err
		}
	}
	rows, more, err := readRows(ctx, d, tenant, e.After, before, rowsPerShard)
	if err != nil {
		return err
	}
	for _, row := range rows {
		if row.User == user {
			if err := e.retag(ctx, d, tenant, row); err != nil {
				return err
			}
		}
		e.After = row.Cursor
	}
	e.Scanned = !more
	return nil
}

// skipDay passes over the day of the next row, if the totals show that the user has none in it.
func (e *Erasure) skipDay(ctx context.Context, d *db.DB, tenant, user, before string) (hasSkipped bool, _ error) {
	rows, _, err := readRows(ctx, d, tenant, e.After, before, 1)
	if len(rows) == 0 {
		return false, err
	}
	start := rows[0].Time.Truncate(day)
	isFound := false
	err = visitTotals(ctx, d, tenant, ByModel, dayOf(start), dayOf(start.Add(day)), func(all Total) error {
		// An earlier step may have moved the total already.
		for _, owner := range []GroupKey{{User: user}, {Erased: e.Tag}} {
			all.User = owner.User
			all.Erased = owner.Erased
			_, version, err := readTotal(ctx, d, tenant, ByUser, all.GroupKey)
			if err != nil {
				return err
			}
			isFound = isFound || version > 0
		}
		return nil
	})
	if err != nil || isFound {
		return false, err
	}
	e.After = db.TimeCursor(start.Add(day))
	return true, nil
}

// retag moves a row's totals first, because only the row leads to them.
func (e *Erasure) retag(ctx context.Context, d *db.DB, tenant string, row Row) error {
	for _, l := range lines([]Row{row}) {
		if err := e.moveTotal(ctx, d, tenant, l.group(ByUser)); err != nil {
			return err
		}
	}
	row.User = ""
	row.Erased = e.Tag
	return d.Put(ctx, store.Item{Key: rowKey(tenant, row.SessionID, row.Cursor)}, row)
}

func (e *Erasure) moveTotal(ctx context.Context, d *db.DB, tenant string, group GroupKey) error {
	total, version, err := readTotal(ctx, d, tenant, ByUser, group)
	if err != nil || version == 0 {
		return err
	}
	total.User = ""
	total.Erased = e.Tag
	moved := store.Item{Key: totalKey(tenant, ByUser, total.GroupKey), Version: 1}
	moved.Data, err = d.Encode(ctx, db.FolderOf(moved.Partition), total)
	if err != nil {
		return err
	}
	return d.Items.Commit(ctx,
		store.Write{Item: moved, Guarded: true},
		store.Write{Item: store.Item{Key: totalKey(tenant, ByUser, group)}, Delete: true})
}

// Mentions reports whether a user has been billed on the day of a time, or later.
func Mentions(ctx context.Context, d *db.DB, tenant, user string, since time.Time) (bool, error) {
	sum, err := sumOf(ctx, d, tenant, user, Span{since.Truncate(day), time.Now().Add(day)})
	return sum.Turns != 0, err
}
