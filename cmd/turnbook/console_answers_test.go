//go:build peers

package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// questions are the two things that a person can be asked about a call.
var questions = map[string]struct{ agent, button, route, colleague, outcome string }{
	"approval":   {"support", "Allow", "/approval", `{"decision": "deny", "actor": "Ann"}`, "Allowed by the console"},
	"resolution": {"unsure", "It worked", "/result", `{"output": "Paid", "actor": "Ann"}`, "Reported by the console"},
}

func TestPeerBrowserKeepsAnsweredCardsInPlace(t *testing.T) {
	t.Parallel()
	for name, question := range questions {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t)
			mine := d.ask(question.agent, "mine", "5")
			theirs := d.ask(question.agent, "theirs", "6")
			d.ask(question.agent, "large", "90000")
			d.open("key", "#/approvals")
			first := d.find(question.button, 0)
			second := d.find(question.button, 1)
			const tops = `[...document.querySelectorAll("article")].map((card) => card.getBoundingClientRect().top)`
			before := d.evaluate(tops)

			d.click(first)
			d.hasButtons(question.button, 2)
			d.click(first, chromedp.ClickCount(2))
			d.posted(mine.call + question.route)
			d.sees(question.outcome)

			d.post(theirs.call+question.route, question.colleague)
			d.refresh()
			d.sees("by Ann")
			d.click(second)
			d.posted(mine.call + question.route)
			assert.Equal(t, before, d.evaluate(tops).([]any)[:3])
			d.look("answered-" + name)

			d.press("Clear answered")
			d.check(`!document.body.innerText.includes("by Ann")`)
			d.sees("90000")
		})
	}
}

func TestPeerBrowserIgnoresAClickOnWhatScrolledUnderThePointer(t *testing.T) {
	t.Parallel()
	for name, question := range questions {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t)
			small := d.ask(question.agent, "one", "5 90000")
			d.do(chromedp.EmulateViewport(1280, 420))
			d.open("key", "#/sessions/one")
			at := d.find(question.button, 0)
			d.moveTo(at)
			d.post(small.call+question.route, question.colleague)
			d.sees("by Ann", `"amount": "90000"`)
			require.InDelta(t, at.Y, d.find(question.button, 0).Y, 5, "the next call's button takes the same place")

			d.click(at)
			d.posted()
			d.sees("nothing was done")
			d.click(d.find(question.button, 0))
			d.sees(question.outcome)
		})
	}
}

func TestPeerBrowserIgnoresAClickOnWhatHasJustMoved(t *testing.T) {
	d := newDesk(t)
	d.ask("support", "small", "5")
	large := d.ask("support", "large", "90000")
	// The calls get an option, as those of an ACP agent have.
	d.intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		answer := httptest.NewRecorder()
		server.ServeHTTP(answer, r)
		const options = `"options":[{"id":"once","name":"Go ahead","kind":"allow_once"}],`
		_, _ = fmt.Fprint(w, strings.ReplaceAll(answer.Body.String(), `"runner":`, options+`"runner":`))
	})
	d.open("key", "#/approvals")
	d.find("Go ahead", 1)

	changed := time.Now()
	d.evaluate(`document.querySelector("pre").style.height = "150px"`)
	at := d.find("Go ahead", 1)
	d.click(at, madeAt(changed.Add(200*time.Millisecond)))
	d.posted()
	d.click(d.find("Go ahead", 1), chromedp.ClickCount(2))
	d.posted()
	d.click(d.find("Go ahead", 1))
	d.posted(large.call + "/approval")
}

func TestPeerBrowserAddsNewCardsAtTheEnd(t *testing.T) {
	d := newDesk(t)
	d.ask("support", "large", "90000")
	small := d.ask("support", "small", "5")
	// The older call is listed late, as can happen with an index that lags.
	d.intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if !strings.HasSuffix(r.URL.Path, "/approvals") {
			server.ServeHTTP(w, r)
			return
		}
		answer := httptest.NewRecorder()
		server.ServeHTTP(answer, r)
		var page struct {
			Data       []any   `json:"data"`
			NextCursor *string `json:"next_cursor"`
		}
		if json.Unmarshal(answer.Body.Bytes(), &page) == nil && len(page.Data) == 2 {
			page.Data = page.Data[1:]
			assert.NoError(t, json.NewEncoder(w).Encode(page))
		}
	})
	d.open("key", "#/approvals")
	at := d.find("Allow", 0)
	d.interceptor.Store(nil)
	d.refresh()
	d.hasButtons("Allow", 2)
	d.click(at)
	d.posted(small.call + "/approval")
}

func TestPeerBrowserCancelsOnlyTheTurnThatTheButtonStoodFor(t *testing.T) {
	d := newDesk(t)
	first := d.ask("support", "one", "1")
	var second, third turn
	d.call("POST", "/v1/sessions/one/turns", `{"input": "2"}`, &second)
	d.call("POST", "/v1/sessions/one/turns", `{"input": "3"}`, &third)
	d.open("key", "#/sessions/one")

	at := d.find("Cancel turn", 0)
	d.click(at)
	d.sees(`"amount": "2"`)
	d.click(at, chromedp.ClickCount(2))
	d.posted(first.turn + "/cancel")

	d.press("Cancel turn")
	d.sees(`"amount": "3"`)
	d.do(chromedp.KeyEvent(kb.Enter))
	d.posted(first.turn+"/cancel", "/v1/sessions/one/turns/"+second.ID+"/cancel")
}

func TestPeerBrowserSaysWhenAnAnswerDidNotCount(t *testing.T) {
	t.Parallel()
	for name, hash := range map[string]string{"inbox": "#/approvals", "timeline": "#/sessions/"} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t)
			d.open("key", "#/status")
			for _, race := range []struct{ session, agent, colleague, button, notice string }{
				{"refused", "support", `{"decision": "deny", "actor": "Ann"}`, "Allow", "Denied by Ann"},
				{"second", "support", `{"decision": "deny", "actor": "Bo", "reason": "Fraud"}`, "Deny", "Fraud"},
				{"cancelled", "support", "", "Deny", "its turn was cancelled"},
				{"late", "unsure", "", "It worked", "the model was not told"},
			} {
				asked := d.ask(race.agent, race.session, "5")
				if name == "inbox" {
					d.goTo(hash)
				} else {
					d.goTo(hash + race.session)
				}
				d.hasButtons(race.button, 1)
				thaw := d.freeze()
				d.proxy.CloseClientConnections()
				if race.colleague == "" {
					d.post(asked.turn+"/cancel", "")
				} else {
					d.post(asked.call+"/approval", race.colleague)
				}
				d.press(race.button)
				notice := fmt.Sprintf(`[...document.querySelectorAll("[role=alert]")].some(
					({ innerText }) => innerText.includes(%q) && innerText.includes(%q))`, race.session, race.notice)
				d.check(notice)
				thaw()
				d.hasButtons(race.button, 0)
				if race.session == "late" {
					d.look("notices-" + name)
				}
				d.goTo("#/status")
				d.sees("None is declared")
				d.check(notice)
			}
			d.press("Dismiss")
			d.hasButtons("Dismiss", 3)
		})
	}
}

func TestPeerBrowserTellsAKeyThatCannotReadWhatItCan(t *testing.T) {
	d := newDesk(t)
	raced := d.ask("support", "raced", "5")
	gone := d.ask("support", "gone", "6")
	var key struct{ Key string }
	d.call("POST", "/v1/keys", `{"scopes": ["approve"]}`, &key)
	d.open(key.Key, "#/approvals")
	d.hasButtons("Allow", 2)

	thaw := d.freeze()
	d.proxy.CloseClientConnections()
	d.post(raced.call+"/approval", `{"decision": "deny", "actor": "Ann"}`)
	d.post(gone.call+"/approval", `{"decision": "deny", "actor": "Bo"}`)
	d.press("Allow")
	d.check(`document.querySelector("article")?.innerText.includes("Denied by Ann") === true`)
	thaw()
	d.refresh()
	d.sees("needs a key with the scope read")
	d.hasButtons("Allow", 0)
	assert.NotContains(t, d.evaluate("posts"), gone.call+"/approval", "asking how a call ended must not answer it")
}

func TestPeerBrowserHoldsNoStreamWhileATurnWaits(t *testing.T) {
	d := newDesk(t)
	waiting := d.ask("support", "held", "10")
	d.open("key", "#/sessions/held")
	d.hasButtons("Allow", 1)
	// A request is listed only once its response has ended. A stream that was held would end after a minute.
	d.check(`performance.getEntriesByType("resource").filter(
		(entry) => entry.name.includes("/events?after=") && entry.duration < 30000).length >= 3`)
	d.post(waiting.call+"/approval", `{"decision": "allow"}`)
	d.sees("Allowed by the operator key", "outcome unknown")
}
