package ledger

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Sessions lists a tenant's sessions, or one user's, newest first.
func (l *Ledger) Sessions(
	ctx context.Context,
	tenant, user string,
	page db.Page,
) (refs []session.Ref, next string, err error) {
	return db.List(ctx, l.db, store.Page{List: sessionList(tenant, user), Descending: true}, page, sessionOf)
}

// AwaitingPerson lists the sessions that have calls waiting for a person, longest wait first.
func (l *Ledger) AwaitingPerson(
	ctx context.Context,
	tenant string,
	page db.Page,
) (refs []session.Ref, next string, err error) {
	return db.List(ctx, l.db, store.Page{List: awaitingPersonList(tenant)}, page, sessionOf)
}

// Turns lists the ids of a session's turns, oldest first.
func (l *Ledger) Turns(ctx context.Context, head session.Head, page db.Page) (ids []string, next string, err error) {
	return db.List(ctx, l.db, store.Page{List: turnList(head)}, page, db.IDOf)
}

// TurnRef names a turn of any session.
type TurnRef struct {
	Session session.Ref
	ID      string
}

// TurnsByStatus lists a tenant's turns that ended in one way, newest first, or its scheduled ones, soonest first. For
// any other status it lists all the rest, oldest first, since only the heads know how those are doing.
func (l *Ledger) TurnsByStatus(
	ctx context.Context,
	tenant string,
	status session.Status,
	page db.Page,
) (turns []TurnRef, next string, err error) {
	if !status.Terminal() && status != session.Scheduled {
		status = session.Queued
	}
	return db.List(ctx, l.db, store.Page{List: statusList(tenant, status), Descending: status.Terminal()}, page,
		func(entry store.Entry) TurnRef { return TurnRef{refOf(entry.Key), idOf(entry.Key)} })
}

func sessionOf(entry store.Entry) session.Ref { return refOf(entry.Key) }

// OpenedBefore lists a tenant's sessions that were opened before a time, newest first.
func (l *Ledger) OpenedBefore(
	ctx context.Context,
	tenant string,
	at time.Time,
	page db.Page,
) (refs []session.Ref, next string, err error) {
	return db.List(
		ctx,
		l.db,
		store.Page{List: sessionList(tenant, ""), Descending: true, After: db.TimeCursor(at)},
		page,
		sessionOf,
	)
}
