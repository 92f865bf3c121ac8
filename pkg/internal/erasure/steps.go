package erasure

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/outbox"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	perStep = 100
	atOnce  = 8
	// dueWithin is further off than any purge or delivery is ever put.
	dueWithin = 24 * time.Hour
	minPoll   = 200 * time.Millisecond
	maxPoll   = 5 * time.Minute
)

// erasing is a record that is being moved on.
type erasing struct {
	Service
	*Record
	tenant string
}

// The places in steps. They are stored, so they never change.
const (
	stoppingSessions = iota
	erasingBatches
	deletingSessions
	awaitingPurges
	erasingGivenUp
	erasingBill
	forgettingUser
	erasingFiles
)

// Each step is taken again and again, until it calls next. The sessions are deleted first, so that they stop at once,
// and again once no batch can open another.
var steps = [...]func(*erasing, context.Context) error{
	stoppingSessions: (*erasing).deleteSessions,
	erasingBatches:   (*erasing).eraseBatches,
	deletingSessions: (*erasing).deleteSessions,
	awaitingPurges:   (*erasing).awaitPurges,
	erasingGivenUp:   (*erasing).eraseGivenUp,
	erasingBill:      (*erasing).eraseBill,
	forgettingUser:   (*erasing).forgetUser,
	erasingFiles:     (*erasing).eraseFiles,
}

func (e *erasing) next() { e.Step++ }

// turnPage moves to the next page of a list, or at its end to the next step.
func (e *erasing) turnPage(cursor string) {
	e.Cursor = cursor
	if cursor == "" {
		e.next()
	}
}

// awaitOtherProcesses lets their work end, and the indexes catch up with it.
func (e *erasing) awaitOtherProcesses() {
	if !e.IsOnlyProcess {
		e.NextAt = engine.Now().Add(bill.RollupsEndWithin)
	}
}

func (e *erasing) deleteSessions(ctx context.Context) error {
	refs, cursor, err := e.Engine.Ledger.Sessions(ctx, e.tenant, e.User, db.Page{Cursor: e.Cursor, Limit: perStep})
	if err != nil {
		return err
	}
	var deletes errgroup.Group
	deletes.SetLimit(atOnce)
	for _, ref := range refs {
		deletes.Go(func() error {
			_, err := e.Engine.Apply(ctx, ref, session.DeleteIfOf{User: e.User})
			return err
		})
	}
	e.turnPage(cursor)
	return deletes.Wait()
}

func (e *erasing) eraseBatches(ctx context.Context) error {
	err := e.Service.Batches.EraseSome(ctx, e.tenant, e.User, &e.Record.Batches)
	if e.Record.Batches.Done {
		e.next()
		e.awaitOtherProcesses()
	}
	return err
}

// awaitPurges goes back a step until no session is left, since one may have been opened meanwhile.
func (e *erasing) awaitPurges(ctx context.Context) error {
	refs, _, err := e.Engine.Ledger.Sessions(ctx, e.tenant, e.User, db.Page{Limit: 1})
	isLeft := len(refs) > 0
	if err == nil && !isLeft {
		isLeft, err = e.searchDue(ctx)
	}
	if isLeft {
		e.Step = deletingSessions
		e.NextAt = engine.Now().Add(min(max(time.Since(e.Since)/4, minPoll), maxPoll))
	} else {
		e.next()
	}
	return err
}

// searchDue finds what only the due index leads to. It erases the user from the deliveries that are still being tried,
// and reports whether any session of theirs has left their list and is not yet purged.
func (e *erasing) searchDue(ctx context.Context) (isPurging bool, _ error) {
	for key, err := range e.Engine.DB.Items.Due(ctx, time.Now().Add(dueWithin)) {
		if err != nil {
			return false, err
		}
		if tenant, id, isDelivery := outbox.ParseKey(key); isDelivery && tenant == e.tenant {
			err = e.eraseDelivery(ctx, id)
		}
		if ref, jobID := ledger.ParseKey(key); jobID == session.PurgeJobID && ref.Tenant == e.tenant {
			var snapshot ledger.Snapshot
			snapshot, err = e.Engine.Ledger.Load(ctx, ref)
			isPurging = snapshot.User == e.User
		}
		if err != nil || isPurging {
			return isPurging, err
		}
	}
	return false, nil
}

func (e *erasing) eraseGivenUp(ctx context.Context) error {
	ids, cursor, err := outbox.GivenUp(ctx, e.Engine.DB, e.tenant, db.Page{Cursor: e.Cursor, Limit: perStep})
	for _, id := range ids {
		err = errors.Join(err, e.eraseDelivery(ctx, id))
	}
	e.turnPage(cursor)
	return err
}

func (e *erasing) eraseDelivery(ctx context.Context, id string) error {
	for {
		if err := outbox.Erase(ctx, e.Engine.DB, e.tenant, id, e.User); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func (e *erasing) eraseBill(ctx context.Context) error {
	mustWait, err := e.Bill.Step(ctx, e.Engine.DB, e.tenant, e.User)
	if mustWait {
		e.awaitOtherProcesses()
	}
	if e.Bill.Done {
		e.next()
	}
	return err
}

func (e *erasing) forgetUser(context.Context) error {
	e.User = ""
	e.next()
	return nil
}

func (e *erasing) eraseFiles(ctx context.Context) error {
	e.next()
	return e.Engine.DB.EraseDeleted(ctx)
}
