//go:build peers

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
)

func (d desk) lists(ids ...string) {
	d.Helper()
	const listed = `[...document.querySelectorAll(".list li a")].map((a) => a.hash.split("/")[2]).join(" ")`
	d.check(fmt.Sprintf("%s === %q", listed, strings.Join(ids, " ")))
}

func TestPeerBrowserFindsSessionsAndWhatWaitsInAnOldOne(t *testing.T) {
	d := newDesk(t)
	d.ask("unsure", "oldest", "5")
	for n := range 35 {
		d.post("/v1/sessions", fmt.Sprintf(
			`{"id": "s%d", "agent": "support", "user": "u/%d", "metadata": {"order": "A&%[1]d"}}`, n, n%20))
	}
	d.open("key", "#/sessions")
	d.sees("Show more")
	d.enter("Search", "order = A&1")
	d.lists("s1")
	d.press("Filters")
	d.enter("User", "u/2")
	d.sees("No session matches")
	d.press("Clear")
	d.enter("User", "u/2")
	d.lists("s22", "s2")
	d.look("search")

	d.press("Now")
	d.sees("oldest", "waiting for a person to say the outcome of refund")
	d.look("now")
	d.press("Cancel turn")
	d.sees("Nothing is running or waiting")

	d.goTo("#/sessions/s2")
	d.lists("s22", "s2")
	d.sees("Opened")
	d.press("Details")
	d.enter("Set metadata", "vip=yes")
	d.sees(`"vip": "yes"`)
	d.enter("To erase", "u/")
	d.sees("nothing was done")
	d.enter("To erase", "2")
	d.sees("This session was deleted")
	d.refresh()
	d.lists()
}

func TestPeerBrowserRetriesAFailedTurnOnceAndAnUndeliveredNotification(t *testing.T) {
	var isUp atomic.Bool
	var delivered atomic.Int64
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !isUp.Load() {
			w.WriteHeader(http.StatusGone)
			return
		}
		delivered.Add(1)
	}))
	t.Cleanup(hook.Close)
	s := newShell(t, "TURNBOOK_API_KEY=key", "HOOK=whsec_0123456789abcdefghijklmnopqrstuv")
	sim := s.configure(agentsim.Script(agentsim.Step{Say: []string{"Here at last."}}), nil)
	s.editConfig("openai-agents", "openai-chat", "tools: [refund]", "notify: [app]",
		"runtime:", fmt.Sprintf("notify: {app: {webhook: {url: %q, secret: \"env:HOOK\"}}}\nruntime:", hook.URL))
	s.serve()
	sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: http.StatusUnauthorized})
	s.run(1, "run", "support", "Anyone there?", "--session", "one")
	d := deskAt(s)
	d.open("key", "#/failures")
	d.sees("auth")
	d.check(`(announceChange(), document.body.innerText.includes("turn.failed in one"))`)
	d.look("failures")

	isUp.Store(true)
	d.press("Retry")
	d.sees("No notification has been given up")
	for range 2 {
		d.goTo("#/failures")
		d.hasButtons("Send again", 1)
		d.press("Send again")
		d.sees("Here at last.")
	}
	d.check(`document.querySelectorAll(".asked").length === 2`)
	assert.Eventually(t, func() bool { return delivered.Load() == 2 }, time.Minute, 10*time.Millisecond)
}

func TestPeerBrowserMakesAKeyWhoseNameSignsItsAnswersAndRevokesIt(t *testing.T) {
	d := newDesk(t)
	unknown := d.ask("unsure", "one", "5")
	d.open("key", "#/keys")
	d.enter("Name", "finance")
	d.sees("Choose at least one scope")
	for _, scope := range []string{"read", "results"} {
		d.tabTo(scope)
		d.do(chromedp.KeyEvent(" "))
	}
	d.enter("Days until", "30")
	d.sees("shown only this once", "read, results", "until")
	d.look("keys")
	key := d.evaluate(`document.querySelector(".secret").textContent`).(string)

	d.press("Sign out")
	d.open(key, "#/approvals")
	d.sees("Call "+path.Base(unknown.call), "unknown since", "HTTP 502")
	d.look("unknown")
	d.press("It worked")
	d.sees("Reported by finance (")

	d.press("Sign out")
	d.open("key", "#/keys")
	d.hasButtons("Revoke", 1)
	d.press("Revoke")
	d.sees("revoked")
	assert.Equal(t, http.StatusUnauthorized, d.get("/v1/caller", key).StatusCode)
}

func TestPeerBrowserLandsEachCredentialOnWhatItMayDo(t *testing.T) {
	d := newDesk(t)
	d.ask("support", "one", "5")
	unknown := d.ask("unsure", "two", "6")
	var token struct{ Token string }
	d.call("POST", "/v1/sessions/one/tokens", `{}`, &token)
	lands := func(key, views, text string) {
		t.Helper()
		d.open(key, "#/sessions/two")
		d.sees(text)
		d.check(fmt.Sprintf(`[...document.querySelectorAll("nav a")].map((a) => a.hash.slice(2)).join() === %q`, views))
		d.check(`!document.querySelector(".problem, main a")`)
		d.look("landing-" + views)
	}
	for _, landing := range [][3]string{
		{d.newKey("approve"), "approvals", "needs approval"},
		{d.newKey("usage"), "usage", "Tokens by day"},
		{d.newKey("turns"), "", "This key is for an app"},
		{token.Token, "session", `"amount": "5"`},
	} {
		lands(landing[0], landing[1], landing[2])
		d.press("Sign out")
	}
	lands(d.newKey("results"), "results", "Give the result of a call")
	d.enter("Session id", "two")
	d.enter("Call id", path.Base(unknown.call))
	d.enter("What happened", "It was paid")
	d.sees("as ok: It was paid")
}

func TestPeerBrowserShowsNoStaleFigureAndThePricedPartOfABill(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(agentsim.Script(agentsim.Step{Say: []string{"Hello."}}), nil)
	s.editConfig("openai-agents", "openai-chat", "agents: {", "agents: {new: {provider: main, model: new-model}, ",
		"runtime:", "prices: {m: {input: 1000, cache_read: 1000, output: 1000}}\nruntime:")
	s.serve()
	s.run(0, "run", "support", "Hi")
	s.run(0, "run", "new", "Hi")
	d := deskAt(s)
	d.open("key", "#/usage")
	d.sees("$1.05 + unpriced", "leaves out tokens of new-model")
	d.look("unpriced")
	d.down.Store(true)
	d.choose("[aria-label=Period]", "Last month")
	d.sees("The server answered 502")
	d.hidden("$1.05")
}

func TestPeerBrowserShowsThatAServerOrAModelAPIHasGoneDown(t *testing.T) {
	tools := mcp.NewServer(&mcp.Implementation{Name: "docs"}, nil)
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil)
	var isDown atomic.Bool
	docs := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isDown.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(docs.Close)
	s := newShell(t, "TURNBOOK_API_KEY=key")
	sim := s.configure(refundThenReport, nil)
	s.editConfig("runtime:", fmt.Sprintf("mcp_servers: {the-company-handbook: {url: %q}}\nruntime:", docs.URL))
	s.serve()
	d := deskAt(s)
	// The page's own figure would make this test wait longer.
	d.intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "max_age=20", "max_age=5", 1)
		server.ServeHTTP(w, r)
	})
	d.open("key", "#/status")
	statuses := func(want string) {
		d.check(fmt.Sprintf(`[...document.querySelectorAll("main .badge")].map((b) => b.textContent).join() === %q`, want))
	}
	statuses("ok,connected")
	d.check(`document.body.innerText.match(/checked at \d/g).length === 2`)
	d.tabTo("Reconnect")

	isDown.Store(true)
	sim.Inject(agentsim.Fault{Op: agentsim.ListModels, Times: -1, Status: http.StatusServiceUnavailable})
	d.evaluate("setInterval(announceChange, 1000)")
	statuses("failed,failed")
	d.sees("HTTP 503")
	d.check(`document.activeElement.textContent === "Reconnect"`)
	d.look("down")
	d.do(chromedp.EmulateViewport(375, 700))
	d.check(`buttons("Reconnect")[0].getBoundingClientRect().right <= innerWidth`)
}
