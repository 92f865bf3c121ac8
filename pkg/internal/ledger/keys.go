package ledger

import (
	"fmt"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const headSort = "head"

// The kinds of item in a session's partition, besides the head.
const (
	eventsKind         = "e"
	turnKind           = "t"
	jobKind            = "c"
	deltaKind          = "d"
	detailsKind        = "o"
	awaitingPersonKind = "a"
	pointerKind        = "m"
	callPageKind       = "r"
	counterKind        = "l"
	termKind           = "x"
)

func partition(ref session.Ref) string { return db.Join("s", ref.Tenant, ref.ID) }

// refOf reads a partition of the form KIND#TENANT#ID.
func refOf(key store.Key) session.Ref {
	_, rest, _ := strings.Cut(key.Partition, db.Separator)
	tenant, id, _ := strings.Cut(rest, db.Separator)
	return session.Ref{Tenant: tenant, ID: id}
}

func headKey(ref session.Ref) store.Key { return store.Key{Partition: partition(ref), Sort: headSort} }

func keyOf(head session.Head, kind, id string) store.Key {
	return store.Key{Partition: partition(head.Ref), Sort: db.Join(fmt.Sprint(head.Incarnation), kind, id)}
}

// idOf undoes keyOf. It is empty for a head.
func idOf(key store.Key) string {
	if parts := strings.SplitN(key.Sort, db.Separator, 3); len(parts) == 3 {
		return parts[2]
	}
	return ""
}

func span(head session.Head, kind, from, to string, limit int) store.Range {
	return store.Range{
		Partition: partition(head.Ref), From: keyOf(head, kind, from).Sort, To: keyOf(head, kind, to).Sort, Limit: limit,
	}
}

// blobFolder differs between incarnations, so that a late repeat of a purge cannot delete the next session's blobs.
func blobFolder(head session.Head) string {
	return ids.Digest(partition(head.Ref), fmt.Sprint(head.Incarnation))
}

func sessionList(tenant, user string) string {
	if user == "" {
		return db.Join("sessions", tenant)
	}
	return db.Join("sessions", tenant, user)
}

func awaitingPersonList(tenant string) string { return db.Join("asking", tenant) }

func turnList(head session.Head) string {
	return db.Join("turns", head.Ref.Tenant, head.Ref.ID, fmt.Sprint(head.Incarnation))
}

// statusList has a tenant's turns that are scheduled or ended in one way, and under Queued the rest.
func statusList(tenant string, status session.Status) string { return db.Join(string(status), tenant) }

// ParseKey says which session a key of the ledger's is in. jobID is empty for a head; only heads and jobs fall due.
func ParseKey(key store.Key) (ref session.Ref, jobID string) { return refOf(key), idOf(key) }
