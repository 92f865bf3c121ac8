package scenario

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

func TestARepeatInAnotherSessionShowsTheOutputOnlyToTheSameUser(t *testing.T) {
	run(t, dictated, agentsim.Quirks{}, func(w *world) {
		w.refundIs("dedupe_by: [order_id]", "dedupe_scope: tenant")
		w.shopAnswers(replying(http.StatusOK, "paid to card 4242"))
		first := w.refund("s1", "ann", "A", 77)

		own := w.refund("s2", "ann", "A", 5)
		assert.Equal(w, []any{first.CallID, first.Result}, []any{own.DuplicateOf, own.Result})
		assert.Contains(w, only(w, w.lastPrompt().Results).Text, refunding("A", 77))

		other := w.refund("s3", "bob", "A", 5)
		assert.Equal(w, []any{first.CallID, event.OutcomeOK}, []any{other.DuplicateOf, other.Outcome})
		assert.NotRegexp(w, `card 4242|"amount":77`, fmt.Sprint(dataOf(w.ledgerOf("s3")), w.lastPrompt().Results))
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestSessionsWithoutAUserDoNotSeeEachOthersOutput(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs("dedupe_by: [order_id]", "dedupe_scope: tenant")
		w.refund("s1", "", "A", 1)
		assert.Equal(w, "it worked", w.refund("s1", "", "A", 1).Output)
		assert.NotContains(w, w.refund("s2", "", "A", 1).Output, "it worked")
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestAUsersDedupeKeyLastsForItsTimeAndOutlivesItsSession(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs("approval: ask", "dedupe_by: [order_id]", "dedupe_scope: user", "dedupe_for: 2d")
		w.finish(w.send(refunding("A", 1), "user", "ann"))
		w.finish(w.sendTo("bob", refunding("A", 1), "user", "bob"))
		assert.Len(w, w.shopEffects(), 2)
		assert.Contains(w, w.refund("nobody", "", "A", 1).Output, "this session has none")

		w.purge()
		repeat := w.refund("s2", "ann", "A", 1)
		assert.Equal(w, []any{event.OutcomeOK, true}, []any{repeat.Outcome, repeat.InOtherSession}, "and nobody is asked")
		pass(48 * time.Hour)
		w.finish(w.sendTo("s2", refunding("A", 1)))
		assert.Len(w, w.shopEffects(), 3)
	})
}

func TestSessionsThatRaceForOneActionWaitForTheFirstAndGoOnIfItFails(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs("dedupe_by: [order_id]", "dedupe_scope: tenant")
		slowly := func(answer http.HandlerFunc) http.HandlerFunc {
			return func(out http.ResponseWriter, r *http.Request) {
				time.Sleep(20 * time.Second)
				answer(out, r)
			}
		}
		w.shopAnswers(slowly(replying(http.StatusConflict, "not yet")), slowly(worked))
		outcomes := make([]event.Outcome, 4)
		var racing sync.WaitGroup
		for i := range outcomes {
			racing.Go(func() { outcomes[i] = w.refund(fmt.Sprint("s", i), "ann", "A", 1).Outcome })
		}
		racing.Wait()
		assert.ElementsMatch(w, []event.Outcome{"error", "ok", "ok", "ok"}, outcomes)
		assert.Len(w, w.shopEffects(), 2)
	})
}

func TestARepeatOfACallThatMayTakeDaysDoesNotWaitForIt(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs("async: true", "dedupe_by: [order_id]", "dedupe_scope: tenant")
		w.shopAnswers(replying(http.StatusAccepted, ""))
		w.await(w.send(refunding("A", 1), "user", "ann"), session.Waiting)
		assert.Equal(w, event.OutcomeUnknown, w.refund("s2", "ann", "A", 1).Outcome)
		assert.Len(w, w.shopEffects(), 1)
	})
}
