package scenario

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/blob"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

func (w *world) delete() api.DeletedSession {
	w.Helper()
	w.locked(func() { delete(w.sessions, session.Ref{Tenant: ids.DefaultTenant, ID: sessionID}) })
	return decode[api.DeletedSession](w, http.StatusOK, w.do("DELETE", "/v1/sessions/s1", nil))
}

// purge deletes the session, and waits until only its head and its spent keys are left.
func (w *world) purge() api.DeletedSession {
	w.Helper()
	w.delete()
	if !isChild(w.kind) {
		pass(13 * time.Hour)
	}
	w.until("the session is purged", func() bool { return w.delete().Purged })
	left, err := w.store.Query(w.ctx, store.Range{Partition: "s#default#s1", From: "0", To: "~", Limit: 1000})
	require.NoError(w, err)
	for _, record := range left {
		assert.Regexp(w, "^(head$|k#)", record.Sort)
		assert.NotRegexp(w, "private|blob", string(record.Data))
	}
	return w.delete()
}

func TestDeletingASessionEndsItsWorkAndPurgesIt(t *testing.T) {
	run(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support", "user": "private", "title": "private"})
		w.finish(w.send(strings.Repeat("private ", 10_000)))
		w.post("fork", object{"id": "f"})
		forked := w.conversation("f")
		turn := w.await(w.send("private too"), session.Waiting)
		w.send("queued")
		held, err := w.store.Query(w.ctx, store.Range{Partition: "s#default#s1", From: "1", To: "2", Limit: 1000})
		require.NoError(w, err)
		var spilled string
		for _, record := range held {
			if match := regexp.MustCompile(`"blob":"([^"]+)"`).FindSubmatch(record.Data); match != nil {
				spilled = string(match[1])
			}
		}
		_, err = w.blobs.Get(w.ctx, spilled)
		require.NoError(w, err)

		w.delete()
		isGone := func() {
			w.Helper()
			w.refused(http.StatusConflict, "session_deleted", w.answer(turn.Pending[0].CallID, object{"decision": "allow"}))
			w.refused(http.StatusConflict, "session_deleted", w.answer(turn.Pending[0].CallID, object{"option_id": "once"}))
			w.refused(http.StatusConflict, "session_deleted", w.postResult(turn.Pending[0].CallID, object{"output": "done"}))
			for _, below := range []string{"", "/events", "/messages", "/turns/" + turn.ID} {
				w.refused(http.StatusNotFound, "session_not_found", w.do("GET", "/v1/sessions/s1"+below, nil))
			}
			for _, below := range []string{"clear", "fork", "turns/" + turn.ID + "/cancel"} {
				w.refused(http.StatusNotFound, "session_not_found", w.post(below, nil))
			}
			assert.Empty(w, get[api.List[api.Approval]](w, "/v1/approvals").Data)
			for _, query := range []string{"", "?user=private"} {
				assert.Equal(w, "f", only(w, get[api.List[api.Session]](w, "/v1/sessions"+query).Data).ID)
			}
		}
		isGone()
		used := w.purge().Usage
		isGone()

		_, err = w.blobs.Get(w.ctx, spilled)
		assert.ErrorIs(w, err, blob.ErrNotFound)
		for _, atProvider := range w.sim.Sessions() {
			assert.True(w, atProvider.Deleted)
		}
		assert.Len(w, w.shopEffects(), 1)
		assert.Len(w, w.sim.Turns(), 2)
		if w.kind != peers.NodeACP {
			assert.Equal(w, []any{usage.Final, 3 * agentsim.StepUsage.Output}, []any{used.Status, *used.Output})
		}
		assert.Equal(w, forked, w.conversation("f"))

		w.locked(func() { w.effects = nil })
		w.finish(w.send("a new start"))
		assert.NotContains(w, w.shown("a new start"), "private")
		assert.Nil(w, get[api.Session](w, "/v1/sessions/s1").User)
		w.refused(http.StatusNotFound, "call_not_found", w.answer(turn.Pending[0].CallID, object{"decision": "allow"}))
		w.refused(http.StatusNotFound, "session_not_found", w.do("DELETE", "/v1/sessions/never", nil))
	})
}

func TestARedeliveredMessageCannotReviveASession(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{}, func(w *world) {
		const message = `{"session_id": "s1", "agent": "support", "input": "hi"}`
		require.Nil(w, w.submit("m1", message))
		pass(time.Second)
		require.False(w, w.delete().Purged, "its usage has not settled")
		assert.Equal(w, "session_deleted", w.submit("m2", message).Code)
		w.purge()
		assert.Equal(w, "session_deleted", w.submit("m1", message).Code)
		w.finish(w.send("a new start"))
		assert.Equal(w, "session_deleted", w.submit("m1", message).Code)
		pass(session.SpentKeyLifetime)
		assert.Nil(w, w.submit("m1", message))
	})
}

func TestAFullQueueIsCancelledAndItsTargetsHearEvenAfterThePurge(t *testing.T) {
	runOnOne(t, slowIf("private"), func(w *world) {
		h := w.notifying("[app, reply]")
		h.answerWith(replying(http.StatusServiceUnavailable, ""))
		const turns = 40
		for range turns {
			w.send("private")
		}
		w.purge()
		tried := len(h.at("app"))
		h.answerWith(worked)
		pass(2 * time.Hour)
		heard := h.at("app")[tried:]
		require.Len(w, heard, turns)
		assert.Equal(w, []string{"turn.cancelled", "null"}, []string{heard[0].Type, string(heard[0].Data)})
	})
}

func TestAToolThatEndsAfterThePurgeLeavesNothingBehind(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		w.slowShop(time.Minute)
		w.send("private")
		pass(time.Second)
		w.purge()
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestAPurgeThatIsKilledAtAnyCommitGoesOn(t *testing.T) {
	for commit := range int64(4) {
		runOnOne(t, chat, func(w *world) {
			w.finish(w.send("private"))
			var commits atomic.Int64
			w.once(
				func(l *life, s step) bool { return at("usage", "commit", before)(l, s) && commits.Add(1) > commit },
				(*life).kill,
			)
			w.purge()
			assert.Greater(w, commits.Load(), min(commit, 2))
		})
	}
}

func TestAnAsyncToolIsToldThatItsSessionWasDeleted(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.refundIs("async: true")
		w.shopAnswers(accepted)
		w.await(w.send("private"), session.Waiting)
		request := only(w, w.shopEffects()).header
		w.purge()
		w.refused(http.StatusConflict, "session_deleted", w.callBack(request, object{"output": "done"}))
		request.Set("Turnbook-Callback-Token", request.Get("Turnbook-Callback-Token")+"x")
		w.refused(http.StatusUnauthorized, "unauthorized", w.callBack(request, object{"output": "done"}))
	})
}

func TestAStreamDoesNotFollowAnIDToItsNextSession(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support"})
		var seen []string
		w.listen("", "", func(frame frame) bool {
			seen = append(seen, frame.Event.Type)
			if len(seen) == 1 {
				// The stream stays with the old process, which does not look again for a while.
				w.deploy()
				w.delete()
				pass(time.Second)
				w.send("another user's")
			}
			return true
		})
		assert.Equal(w, []string{"session.opened"}, seen)
	})
}

func TestAStalledPurgeCannotSpeakForTheNextSession(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.finish(w.send("private"))
		w.purge()
		w.finish(w.send("private"))
		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 0 } })
		w.delete()
		_, deployed := w.tuned()
		ref := session.Ref{Tenant: ids.DefaultTenant, ID: sessionID}
		_, err := deployed.runtime.Engine.Apply(w.ctx, ref, session.JobTried{JobID: "purge", Incarnation: 1, Done: true})
		require.NoError(w, err)
		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 1 } })
		w.purge()
	})
}

func TestLargeDeltasArePurgedToo(t *testing.T) {
	runOnOne(t, agentsim.Script(agentsim.Step{Say: []string{strings.Repeat("private", 20_000)}}), func(w *world) {
		w.finish(w.send("hi", "stream", true))
		held, err := w.store.Query(w.ctx, store.Range{Partition: "s#default#s1", From: "1#d#", To: "1#d#~", Limit: 1})
		require.NoError(w, err)
		var spilled struct{ Blob string }
		require.NoError(w, json.Unmarshal(only(w, held).Data, &spilled))
		require.NotEmpty(w, spilled.Blob)
		w.purge()
		_, err = w.blobs.Get(w.ctx, spilled.Blob)
		assert.ErrorIs(w, err, blob.ErrNotFound)
	})
}

func TestAProviderSessionThatShowsLateIsPurgedToo(t *testing.T) {
	runOnEach(t, hostedKinds, chat, agentsim.Quirks{ListLag: 5 * time.Second}, func(w *world) {
		w.sim.Inject(agentsim.Fault{Op: agentsim.Create, Applied: true})
		w.send("private")
		pass(500 * time.Millisecond)
		w.purge()
		assert.True(w, only(w, w.sim.Sessions()).Deleted)
	})
}

func TestALargeResultThatComesJustAfterThePurgeIsNotStored(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		counts := w.countTraffic()
		var wasPurged atomic.Bool
		sent := make(chan struct{})
		w.shopAnswers(func(out http.ResponseWriter, _ *http.Request) {
			// Otherwise the session could be gone before the turn's own request is answered.
			<-sent
			w.delete()
			// This is less than the time between two heartbeats.
			time.Sleep(500 * time.Millisecond)
			wasPurged.Store(w.delete().Purged)
			_, _ = io.WriteString(out, strings.Repeat("private ", 10_000))
		})
		w.send("Where is it?")
		close(sent)
		pass(time.Minute)
		require.True(w, wasPurged.Load())
		assert.Zero(w, counts.blobPuts.Load())
	})
}
