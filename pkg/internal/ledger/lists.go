package ledger

import (
	"cmp"
	"context"
	"encoding/base64"
	"iter"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// ErrBadCursor refuses a cursor that no list gave.
var ErrBadCursor = session.Invalid("cursor", "pass the next_cursor of the page before, unchanged")

// Cursor is how a caller is given a place in a list.
func Cursor(place string) string { return base64.RawURLEncoding.EncodeToString([]byte(place)) }

// ReadCursor undoes Cursor.
func ReadCursor(cursor string) (place string, _ error) {
	decoded, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || !utf8.Valid(decoded) {
		return "", ErrBadCursor
	}
	return string(decoded), nil
}

// Page asks for part of a list. Cursor is empty, or what the page before returned.
type Page struct {
	Cursor string
	Limit  int
}

// Sessions lists a tenant's sessions, or one user's, newest first.
func (l *Ledger) Sessions(ctx context.Context, tenant, user string, page Page) (refs []session.Ref, next string, err error) {
	return list(ctx, l, store.Page{List: sessionList(tenant, user), Descending: true}, page, sessionOf)
}

// Asking lists the sessions that have calls waiting for a person, longest wait first.
func (l *Ledger) Asking(ctx context.Context, tenant string, page Page) (refs []session.Ref, next string, err error) {
	return list(ctx, l, store.Page{List: askingList(tenant)}, page, sessionOf)
}

// Turns lists the ids of a session's turns, oldest first.
func (l *Ledger) Turns(ctx context.Context, head session.Head, page Page) (ids []string, next string, err error) {
	return list(ctx, l, store.Page{List: turnList(head)}, page, lastOfOrder)
}

// TurnRef names a turn of any session.
type TurnRef struct {
	Session session.Ref
	ID      string
}

// TurnsByStatus lists a tenant's turns that ended in one way, newest first. For any other status it lists all that
// have not ended, oldest first, since only the heads know how those are doing.
func (l *Ledger) TurnsByStatus(ctx context.Context, tenant string, status session.Status, page Page) (turns []TurnRef, next string, err error) {
	if !status.Terminal() {
		status = session.Queued
	}
	return list(ctx, l, store.Page{List: statusList(tenant, status), Descending: status.Terminal()}, page,
		func(entry store.Entry) TurnRef { return TurnRef{refOf(entry.Key), idOf(entry.Key)} })
}

func sessionOf(entry store.Entry) session.Ref { return refOf(entry.Key) }

func lastOfOrder(entry store.Entry) string {
	return entry.Order[strings.LastIndex(entry.Order, separator)+1:]
}

func list[T any](ctx context.Context, l *Ledger, query store.Page, page Page, name func(store.Entry) T) (names []T, next string, err error) {
	after, err := ReadCursor(page.Cursor)
	if err != nil {
		return nil, "", err
	}
	query.After, query.Limit = cmp.Or(after, query.After), page.Limit+1
	entries, err := l.store.List(ctx, query)
	if len(entries) > page.Limit {
		entries = entries[:page.Limit]
		next = Cursor(entries[page.Limit-1].Order)
	}
	for _, entry := range entries {
		names = append(names, name(entry))
	}
	return names, next, err
}

// Due is a session, one of its chores, or a tenant's notice or tab, that needs a look.
type Due struct {
	session.Ref
	ChoreID, NoticeID string
	Tab               bool
}

// Due yields what is due by a time.
func (l *Ledger) Due(ctx context.Context, by time.Time) iter.Seq2[Due, error] {
	return func(yield func(Due, error) bool) {
		for key, err := range l.store.Due(ctx, by) {
			due := Due{Ref: refOf(key), ChoreID: idOf(key)}
			if due.Tab = key.Sort == tabSort; key.Sort == noticeSort {
				due = Due{Ref: session.Ref{Tenant: due.Tenant}, NoticeID: due.ID}
			}
			if !yield(due, err) {
				return
			}
		}
	}
}
