package scenario

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const twoAgents = "agents:\n  billing: {provider: main, model: test-model}"

// found follows every page of a search.
func (w *world) found(query string) (ids []string) {
	w.Helper()
	for cursor := ""; ; {
		page := get[api.List[api.Session]](w, "/v1/sessions?"+query+cursor)
		for _, session := range page.Data {
			ids = append(ids, session.ID)
		}
		if page.NextCursor == nil {
			return ids
		}
		cursor = "&cursor=" + *page.NextCursor
	}
}

func (w *world) openWith(id, agent, user string, metadata object) {
	w.Helper()
	options := client.SessionOptions{ID: id, Agent: agent, User: user, Metadata: metadata}
	_, err := w.client().OpenSession(w.ctx, options)
	require.NoError(w, err)
	pass(time.Second)
}

func (w *world) patch(id string, patch object) api.Session {
	w.Helper()
	return decode[api.Session](w, http.StatusOK, w.do("PATCH", sessionPath(id), patch))
}

func TestSessionsAreFoundByAgentStatusTimeAndMetadata(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.deploy("agents:", twoAgents)
		many := object{"order": "1042"}
		for i := range 20 {
			many[fmt.Sprint("key", i)] = i
		}
		w.openWith("a", "support", "ann", object{"order": "1042", "vip": true})
		w.openWith("b", "billing", "ann", object{"order": 1042, "note": "a&b=c #1"})
		middle := time.Now().UTC().Format(time.RFC3339)
		w.openWith("c", "support", "bob", object{"order": "7", "nested": object{"order": "1042"}})
		w.openWith("d", "billing", "", many)
		w.await(w.sendTo("a", "Refund it", "user", "ann"), session.Waiting)

		// The first round comes before the reconciler has gone through the sessions that were there at its start.
		for range 2 {
			for query, want := range map[string]string{
				"":                                      "d c b a",
				"agent=billing":                         "d b",
				"agent=nobody":                          "",
				"status=waiting":                        "a",
				"status=running":                        "",
				"status=idle&agent=support":             "c",
				"from=" + middle:                        "d c",
				"to=" + middle:                          "b a",
				"metadata.order=1042":                   "d b a",
				"metadata.order=1042&metadata.vip=true": "a",
				"metadata.order=1042&user=ann":          "b a",
				"metadata.order=1042&to=" + middle:      "b a",
				"metadata.key19=19":                     "d",
				"metadata.note=a%26b%3Dc+%231":          "b",
				"metadata.order=104":                    "",
			} {
				assert.Equal(w, want, strings.Join(w.found("limit=1&"+query), " "), query)
			}
			pass(time.Hour)
		}
		assert.Empty(w, get[api.List[api.Session]](w, "/v1/sessions?metadata.order=1042", "Turnbook-Tenant", "other").Data)
		for _, query := range []string{
			"status=done", "from=today", "metadata.a=1&metadata.a=2", "from=2001-01-02&to=2001-01-01",
		} {
			w.refused(http.StatusUnprocessableEntity, "invalid_request", w.do("GET", "/v1/sessions?"+query, nil))
		}
	})
}

func TestASearchReadsOnlyTheSessionsThatItFinds(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.deploy("agents:", twoAgents)
		w.openWith("first", "billing", "", object{"order": "1042"})
		w.await(w.sendTo("old", "Refund it"), session.Waiting)
		for i := range 40 {
			w.openWith(fmt.Sprint("s", i), "support", "", object{"order": i})
		}
		pass(time.Hour + 10*time.Second)
		for _, query := range []string{"metadata.order=1042", "agent=billing", "status=waiting", "to=2000-01-01T00:00:01Z"} {
			before := w.store.reads.Load()
			assert.Len(w, w.found(query), 1, query)
			assert.Less(w, w.store.reads.Load()-before, int64(8), query)
		}
	})
}

// earlierVersion stores sessions as the first release did: in no list of metadata, and with no agent in their order.
type earlierVersion struct{ store.Store }

func (s earlierVersion) Commit(ctx context.Context, writes ...store.Write) error {
	var kept []store.Write
	for _, write := range writes {
		if parts := db.Split(write.Listing.Order); len(parts) == 3 {
			write.Listing.Order = db.Join(parts[:2]...)
		}
		if !strings.HasPrefix(write.Listing.List, "metadata#") {
			kept = append(kept, write)
		}
	}
	return s.Store.Commit(ctx, kept...)
}

func TestSessionsThatAnEarlierVersionStoredAreFoundBeforeAndAfterTheyAreListed(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.deploy("agents:", twoAgents)
		present := w.store.Store
		w.store.Store = earlierVersion{present}
		w.openWith("old", "billing", "", object{"order": "1042"})
		for i := range 12 {
			w.openWith(fmt.Sprint("s", i), "support", "", object{"order": i})
		}
		w.store.Store = present
		w.openWith("new", "billing", "", object{"order": "1042"})
		updatedAt := get[api.Session](w, sessionPath("old")).UpdatedAt

		assert.Equal(w, []string{"new", "old"}, w.found("metadata.order=1042"))
		assert.Equal(w, []string{"new", "old"}, w.found("agent=billing"))
		pass(time.Hour)
		for _, query := range []string{"metadata.order=1042", "agent=billing"} {
			before := w.store.reads.Load()
			assert.Equal(w, []string{"new", "old"}, w.found(query))
			assert.Less(w, w.store.reads.Load()-before, int64(10), query)
		}
		assert.Equal(w, updatedAt, get[api.Session](w, sessionPath("old")).UpdatedAt, "its retention would start again")
	})
}

func TestATitleAndMetadataCanBeChanged(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.openWith(sessionID, "support", "", object{"order": "1042", "stays": 1, "goes": 2})
		pass(time.Hour)
		patch := object{"title": "A teapot", "metadata": object{"order": "7", "goes": nil}}
		changed := w.patch(sessionID, patch)
		assert.Equal(w, "A teapot", *changed.Title)
		assert.Equal(w, event.Metadata{"order": []byte(`"7"`), "stays": []byte("1")}, changed.Metadata)
		assert.Equal(w, changed, w.patch(sessionID, patch), "a repeat writes nothing")
		assert.Len(w, payloads[event.SessionUpdated](w), 1)
		assert.Empty(w, w.found("metadata.order=1042"))
		assert.Equal(w, []string{sessionID}, w.found("metadata.order=7&metadata.stays=1"))

		w.openWith(sessionID, "support", "", object{"order": "1042", "stays": 1, "goes": 2})
		assert.Equal(w, "A teapot", *get[api.Session](w, sessionPath(sessionID)).Title, "a repeated open undoes nothing")
		w.post("fork", object{"id": "fork"})
		assert.ElementsMatch(w, []string{sessionID, "fork"}, w.found("metadata.order=7"))
		assert.Nil(w, w.patch(sessionID, object{"title": ""}).Title)

		misspelt := w.do("PATCH", sessionPath(sessionID), object{"titel": "x"})
		w.refused(http.StatusUnprocessableEntity, "invalid_request", misspelt)
		huge := object{"metadata": object{"text": strings.Repeat("x", 100_000)}}
		w.refused(http.StatusUnprocessableEntity, "invalid_request", w.do("PATCH", sessionPath(sessionID), huge))
		w.purge()
		assert.Equal(w, []string{"fork"}, w.found("metadata.order=7"))
		w.refused(http.StatusNotFound, "session_not_found", w.do("PATCH", sessionPath(sessionID), patch))
	})
}

func TestAnApprovedCallDoesNotRunWithMetadataThatHasSinceChanged(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.deploy("approval: ask", "approval: ask\n    bind: {order_id: metadata.order}")
		w.openWith(sessionID, "support", "", object{"order": "1042"})
		turn := w.await(w.send("Refund it"), session.Waiting)
		w.patch(sessionID, object{"metadata": object{"order": "7"}})
		w.answer(turn.Pending[0].CallID, object{"decision": "allow"})
		w.await(turn, session.Completed)
		assert.Empty(w, w.shopEffects())
		w.finish(w.send("Try again"))
		assert.Contains(w, only(w, w.shopEffects()).body, `"order_id":"7"`)
	})
}
