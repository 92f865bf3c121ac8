package scenario

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const withCustomer = "parameters: {type: object, required: [order_id, customer], " +
	"properties: {order_id: {type: string}, amount: {type: number}, customer: {type: string}, branch: {}}}"

func TestABoundArgumentIsHiddenFromTheModelAndOverwritesItsValue(t *testing.T) {
	run(t, dictated, agentsim.Quirks{}, func(w *world) {
		w.deploy(
			refundParameters,
			withCustomer,
			"approval: ask",
			"approval: ask\n    bind: {customer: user, branch: metadata.at}",
		)
		opened := object{"id": sessionID, "agent": "support", "user": "auth0|ann", "metadata": object{"at": 7007}}
		decode[api.Session](w, http.StatusCreated, w.do("POST", "/v1/sessions", opened))
		const bound = `{"branch":7007,"customer":"auth0|ann","order_id":"A"}`
		for _, written := range []string{`{"order_id":"A"}`, `{"order_id":"A","customer":"bob"}`} {
			turn := w.await(w.send(written), session.Waiting)
			assert.Equal(w, bound, string(only(w, turn.Pending).Arguments))
			w.finish(turn)
		}
		for _, effect := range w.shopEffects() {
			assert.Equal(w, bound, effect.body)
		}
		assert.Len(w, w.shopEffects(), 2)
		assert.NotRegexp(w, `auth0|branch`, fmt.Sprint(w.lastPrompt()))
		assert.NotContains(w, string(w.do("GET", sessionPath(sessionID, "messages"), nil).body), "auth0")
	})
}

func TestASessionWithoutTheValueIsDeniedTheCall(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.deploy(refundParameters, withCustomer, "approval: ask", "bind: {customer: user}")
		ended := w.ending(w.send(`{"order_id":"A","customer":"bob"}`))
		assert.Equal(w, event.OutcomeDenied, ended.Outcome)
		assert.Contains(w, ended.Output, "the session's user")

		w.deploy(refundParameters, withCustomer, "approval: ask", "bind: {customer: metadata.customer}")
		ended = w.ending(w.send(`{"order_id":"A"}`, "metadata", object{"customer": "bob"}))
		assert.Equal(w, event.OutcomeDenied, ended.Outcome, "a turn's metadata may come from a browser")
		assert.Empty(w, w.shopEffects())
	})
}

func TestABindingAddedWhileACallWaitsStopsIt(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.deploy(refundParameters, withCustomer)
		turn := w.await(w.send(`{"order_id":"A","customer":"bob"}`, "user", "ann"), session.Waiting)
		w.deploy(refundParameters, withCustomer, "approval: ask", "approval: ask\n    bind: {customer: user}")
		w.finish(turn)
		assert.Equal(w, []event.Outcome{event.OutcomeDenied}, w.outcomes())
	})
}

func TestAUsersIDIsWhateverAnIdentityProviderGives(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs("approval: allow")
		for i, user := range []string{
			"auth0|123", "buyer+shop@example.com", "ann_example.com#EXT#@x.onmicrosoft.com", "ann", "ann#1",
			"https://id.example.com/u?id=1&x=%41", "CN=Zoë Ü, O=例", "=1+1",
		} {
			id := fmt.Sprint("s", i)
			w.refund(id, user, "A", 1)
			header := w.shopEffects()[i].header.Get("Turnbook-User")
			assert.Regexp(w, `^[!-~]+$`, header)
			decoded, err := url.PathUnescape(header)
			assert.Equal(w, []any{user, nil}, []any{decoded, err})
			listed := get[api.List[api.Session]](w, "/v1/sessions?user="+url.QueryEscape(user)).Data
			assert.Equal(w, id, only(w, listed).ID)
		}
		assert.Equal(w, "auth0|123", w.shopEffects()[0].header.Get("Turnbook-User"))
		assert.Len(w, w.report("group_by=user").Data, 8)
		assert.Contains(w, fmt.Sprint(w.table("/v1/usage?group_by=user&format=csv")), "'=1+1")
		for _, user := range []string{"a\r\nX-Admin: 1", " ann", "ann\u202e", string(make([]byte, 257))} {
			refusal := w.do("POST", turnsPath, object{"agent": "support", "input": "hi", "user": user})
			assert.Contains(w, w.refused(http.StatusUnprocessableEntity, "invalid_request", refusal).Detail, "printable")
		}
	})
}
