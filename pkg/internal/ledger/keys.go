package ledger

import (
	"fmt"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// No id contains the separator, and every id sorts before afterAll.
const (
	separator = "#"
	afterAll  = "~"
)

const headSort = "head"

// The kinds of item in a session's partition, besides the head.
const (
	eventsKind  = "e"
	turnKind    = "t"
	choreKind   = "c"
	deltaKind   = "d"
	detailsKind = "o"
	askingKind  = "a"
	markKind    = "m"
)

func join(parts ...string) string { return strings.Join(parts, separator) }

func partition(ref session.Ref) string { return join("s", ref.Tenant, ref.ID) }

// refOf reads a partition of the form KIND#TENANT#ID.
func refOf(key store.Key) session.Ref {
	_, rest, _ := strings.Cut(key.Partition, separator)
	tenant, id, _ := strings.Cut(rest, separator)
	return session.Ref{Tenant: tenant, ID: id}
}

func headKey(ref session.Ref) store.Key { return store.Key{Partition: partition(ref), Sort: headSort} }

func keyOf(head session.Head, kind, id string) store.Key {
	return store.Key{Partition: partition(head.Ref), Sort: join(fmt.Sprint(head.Incarnation), kind, id)}
}

// idOf undoes keyOf. It is empty for a head.
func idOf(key store.Key) string {
	if parts := strings.SplitN(key.Sort, separator, 3); len(parts) == 3 {
		return parts[2]
	}
	return ""
}

func span(head session.Head, kind, from, to string, limit int) store.Range {
	return store.Range{
		Partition: partition(head.Ref), From: keyOf(head, kind, from).Sort, To: keyOf(head, kind, to).Sort, Limit: limit,
	}
}

// blobFolder differs between incarnations, so that a purge which is repeated late cannot take the next one's blobs.
func blobFolder(head session.Head) string {
	return session.Digest(partition(head.Ref), fmt.Sprint(head.Incarnation))
}

func pinKey(hash string) store.Key {
	return store.Key{Partition: join("agent", hash), Sort: "definition"}
}

// ordinal writes a number so that text order is numeric order.
func ordinal[N int | int64](n N) string { return fmt.Sprintf("%013d", n) }

func sessionList(tenant, user string) string {
	if user == "" {
		return join("sessions", tenant)
	}
	return join("sessions", tenant, user)
}

func askingList(tenant string) string { return join("asking", tenant) }

func turnList(head session.Head) string {
	return join("turns", head.Ref.Tenant, head.Ref.ID, fmt.Sprint(head.Incarnation))
}

// statusList has a tenant's turns that ended in one way, or under Queued those that have not ended.
func statusList(tenant string, status session.Status) string { return join(string(status), tenant) }

func byTime(at time.Time, id string) string { return join(ordinal(at.UnixMilli()), id) }
