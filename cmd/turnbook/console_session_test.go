//go:build peers

package main

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
)

// newTalker is a desk whose agent says its input back, or for "Think" says nothing at all.
func newTalker(t *testing.T) desk {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "Think" {
			return agentsim.Step{Think: time.Hour}
		}
		return agentsim.Step{Say: []string{prompt.Input}}
	}, nil)
	s.editConfig("openai-agents", "openai-chat")
	// A server that is told to stop would wait for the model.
	server, _ := s.serve()
	t.Cleanup(func() { _ = server.Process.Kill() })
	return deskAt(s)
}

// say runs a turn in the session "one".
func (d desk) say(text string) {
	d.Helper()
	_, err := d.client().Run(d.Context(), "one", client.TurnRequest{Agent: "support", Input: client.Text(text)})
	require.NoError(d, err)
}

func (d desk) hidden(text string) {
	d.Helper()
	d.check(fmt.Sprintf("!document.body.innerText.includes(%+q)", text))
}

func TestPeerBrowserCancelsAQueuedTurnAndNotTheRunningOne(t *testing.T) {
	d := newDesk(t)
	d.ask("support", "one", "1")
	var queued turn
	d.call("POST", "/v1/sessions/one/turns", `{"input": "2"}`, &queued)
	d.open("key", "#/sessions/one")
	d.hasButtons("Cancel turn", 2)
	d.sees("waiting for an approval of refund")
	d.click(d.find("Cancel turn", 1))
	d.sees("cancelled")
	d.posted("/v1/sessions/one/turns/" + queued.ID + "/cancel")
	d.hasButtons("Allow", 1)
}

func TestPeerBrowserSaysHowLongItHasWaitedAndForWhat(t *testing.T) {
	d := newTalker(t)
	d.post("/v1/sessions/one/turns", `{"agent": "support", "input": "Think"}`)
	d.open("key", "#/sessions/one")
	d.check(`/for \d+ s\s+the provider was last heard \d+ s ago/.test(document.body.innerText)`)

	thawed := make(chan struct{})
	d.intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		select {
		case <-thawed:
		case <-t.Context().Done():
		}
		server.ServeHTTP(w, r)
	})
	d.enter("Message", "Hello?")
	d.sees("The server has not answered for")
	close(thawed)
	d.sees("queued")
	d.hidden("The server has not answered")
}

func TestPeerBrowserFollowsTheTimelineAfterAMessageOfManyLines(t *testing.T) {
	d := newTalker(t)
	d.say(strings.Repeat("A line\n\n", 40))
	d.open("key", "#/sessions/one")
	d.sees("completed")
	const distance = `((box) => box.scrollHeight - box.scrollTop - box.clientHeight)(document.querySelector(".scroller"))`
	d.tabTo("Message")
	for _, line := range []string{"one", "two", "three", "four", "five", "six"} {
		d.do(chromedp.KeyEvent(line))
		d.evaluate(`document.execCommand("insertText", false, "\n")`)
	}
	d.do(chromedp.KeyEvent(kb.Enter))
	d.check(`document.querySelectorAll("footer [data-status=completed]").length === 2 && ` + distance + " < 2")
	d.say(strings.Repeat("More\n\n", 20))
	d.check(`document.querySelectorAll("footer [data-status=completed]").length === 3 && ` + distance + " < 2")

	d.evaluate(
		`window.scrolled = new Promise((done) => document.querySelector(".scroller").addEventListener("scroll", done));
		document.querySelector(".scroller").scrollTop = 0; scrolled.then(() => (window.wasScrolled = true)); true`,
	)
	d.check("window.wasScrolled === true")
	d.say("The reader stays where they are")
	d.sees("The reader stays")
	assert.EqualValues(t, 0, d.evaluate(`document.querySelector(".scroller").scrollTop`))
}

func TestPeerBrowserShowsATurnWholeThatBeganBeforeTheLastPageOfEvents(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	calls := []agentsim.Call{{Name: "refund", Arguments: `{"amount":"large"}`}}
	for range 160 {
		calls = append(calls, agentsim.Call{Name: "missing", Arguments: "{}"})
	}
	s.configure(agentsim.Script(agentsim.Step{Calls: calls}, agentsim.Step{Say: []string{"Done."}}), refunding)
	s.editConfig("openai-agents", "openai-chat", "{refund: {", "{refund: {approval: ask, ")
	s.serve()
	d := deskAt(s)
	d.ask("support", "one", "The very first words")
	d.open("key", "#/sessions/one")
	d.sees("The very first words", `"amount": "large"`)
	d.press("Allow")
	d.check(`/completed\s+[\d.]+ m?s/.test(document.querySelector("footer").innerText)`)
}

func TestPeerBrowserLeavesRoomForRequestsWithSixSessionsOpen(t *testing.T) {
	d := newTalker(t)
	var streams, most atomic.Int64
	d.intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Header.Get("Accept") == "text/event-stream" {
			most.Store(max(most.Load(), streams.Add(1)))
			defer streams.Add(-1)
		}
		server.ServeHTTP(w, r)
	})
	var last desk
	for n := range 6 {
		d.post(fmt.Sprintf("/v1/sessions/s%d/turns", n), `{"agent": "support", "input": "Think"}`)
		last = desk{&browser{shell: d.shell}}
		last.ctx, _ = chromedp.NewContext(d.ctx)
		last.visit(d.proxy.URL + "/live")
		// Each stays visible, as in a window of its own.
		last.evaluate(`Object.defineProperty(document, "hidden", { value: false });
			addEventListener("visibilitychange", (event) => event.stopImmediatePropagation(), true); true`)
		last.open("key", fmt.Sprint("#/sessions/s", n))
		last.sees("the provider was last heard")
	}
	last.enter("Message", "Is there room?")
	last.sees("queued")
	// The proxy may see one stream begin before it has seen another end.
	assert.Contains(t, []int64{3, 4}, most.Load())
}

func TestPeerBrowserSaysThatASessionWasDeletedOrIsNotThere(t *testing.T) {
	d := newTalker(t)
	d.say("Private words")
	d.open("key", "#/sessions/one")
	d.sees("Private words")
	d.call("DELETE", "/v1/sessions/one", "", new(any))
	d.sees("This session was deleted")
	hasNoControls := func() {
		d.hidden("Private words")
		d.hasButtons("Send", 0)
		d.hasButtons("Export", 0)
	}
	hasNoControls()
	for _, id := range []string{"mistyped", "not an id"} {
		d.goTo("#/sessions/" + id)
		d.sees(id, "There is no such session")
		hasNoControls()
	}
	d.look("absent")
}

func TestPeerBrowserRendersMarkdownAndFetchesNothingOfIt(t *testing.T) {
	d := newTalker(t)
	d.say(strings.Join([]string{
		"## Your **refund**",
		"It is 2 * 3 * 4, for order_id_7, and `<b>` is *not* bold: <img src=x onerror=mishaps.push(1)>",
		"", "7. seventh", "   - inner", "9. ninth", "",
		"| Item | Price |", "|---|--:|", "| Teapot | $59.90 |", "",
		"> Quoted", "", "```", "**kept**", "```",
		"[shop.example](https://evil.example/a) ![pixel](https://evil.example/p.png) [bad](javascript:alert(1))",
	}, "\n"))
	d.open("key", "#/sessions/one")
	d.sees("completed")
	for selector, text := range map[string]string{
		".heading strong": "refund", "p code": "<b>", "em": "not", "li[value='7'] li": "inner", "li[value='9']": "ninth",
		"td:last-child": "$59.90", "blockquote": "Quoted", "pre": "**kept**",
		"a[href='https://evil.example/a'][rel~=noreferrer] + span": " (evil.example)",
	} {
		assert.Equal(t, text, d.evaluate(fmt.Sprintf("document.querySelector(%q)?.textContent", ".markdown "+selector)))
	}
	assert.Regexp(t, `(?s)2 \* 3 \* 4, for order_id_7.*<img src=x.*\[bad\]\(javascript:`,
		d.evaluate(`document.querySelector(".markdown").textContent`))
	d.check(`!document.querySelector("main img") && document.querySelectorAll(".markdown a").length === 2`)
	d.look("markdown")

	// None of these may hang the page, or overflow its stack.
	d.check(`["*", "**a", "_a", "[", "[a](http://", ">", "- ", "|", " ", "\n", "-\n|", "*a*", "a\n"].every((part) =>
		answerOf(part.repeat(190_000 / part.length) + "x").textContent.endsWith("x"))`)
}

func TestPeerBrowserShowsEachStepsRequestOnlyToAnAdmin(t *testing.T) {
	d := newDesk(t)
	waiting := d.ask("support", "one", "5")
	d.post(waiting.call+"/approval", `{"decision": "deny", "reason": "Not today"}`)
	d.open("key", "#/sessions/one")
	d.sees("Done.")
	d.check(`document.querySelectorAll(".request").length === 2`)
	d.press("Request to the model")
	d.sees("Step 1, to m", "Help.")
	d.evaluate(`document.querySelectorAll(".request")[1].open = true`)
	d.check(`/Step 2.*Their reason: Not today/s.test(document.querySelectorAll(".request")[1].innerText)`)
	d.press("The agent as it then was")
	d.sees(`"approval": "ask"`)
	d.look("request")

	d.press("Sign out")
	d.open(d.newKey("read"), "#/sessions/one")
	d.sees("Done.")
	d.hidden("Request to the model")
}

func TestPeerBrowserShowsAForksConversationATitledSessionsIDAndALongTenant(t *testing.T) {
	d := newDesk(t)
	const tenant = "northern-europe-customer-support"
	inTenant := []string{"Turnbook-Tenant", tenant}
	d.ask("support", "first", "5", inTenant...)
	d.call("POST", "/v1/sessions/first/fork", `{"id": "copy-7"}`, new(any), inTenant...)
	d.open("key", "#/sessions")
	d.chooseTenant(tenant)
	d.sees("copy-7")
	d.goTo("#/sessions/copy-7")
	d.sees("Forked from first", `"amount": "5"`)
	d.press("Details")
	d.enter("Title", "A teapot")
	d.check(`document.querySelector(".conversation h1").textContent === "A teapot"`)
	d.check(
		`[".conversation header", ".list li"].every((part) => document.querySelector(part).innerText.includes("copy-7"))`,
	)
	d.look("fork")
	d.do(chromedp.EmulateViewport(375, 700))
	d.check(`((picker) => picker.offsetWidth > 200 && picker.scrollWidth <= picker.offsetWidth)(
		document.querySelector("[aria-label=Tenant]"))`)
}
