//go:build peers

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
)

var screenshots = flag.String("screenshots", "", "a folder to save the console's screenshots in")

// browser is Chromium, behind a proxy that adds a stage's prefix as API Gateway does.
type browser struct {
	*shell
	ctx  context.Context
	down atomic.Bool
	// proxy's connections can be broken.
	proxy *httptest.Server
	// interceptor, if set, gets each request in place of the server.
	interceptor atomic.Pointer[interceptor]
}

// interceptor stands for a network that delays or loses things.
type interceptor func(w http.ResponseWriter, r *http.Request, server http.Handler)

func (b *browser) intercept(handle interceptor) { b.interceptor.Store(&handle) }

func (s *shell) browse() *browser {
	b := &browser{shell: s}
	server, err := url.Parse(s.getenv("TURNBOOK_URL"))
	require.NoError(s, err)
	forward := http.StripPrefix(
		"/live",
		&httputil.ReverseProxy{
			Rewrite:  func(r *httputil.ProxyRequest) { r.SetURL(server) },
			ErrorLog: log.New(io.Discard, "", 0),
		},
	)
	b.proxy = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Regexp(s, "^/live", r.URL.Path)
		if b.down.Load() {
			http.Error(w, "down", http.StatusBadGateway)
			return
		}
		if handle := b.interceptor.Load(); handle != nil {
			(*handle)(w, r, forward)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	s.Cleanup(b.proxy.Close)

	home := s.TempDir()
	launcher := filepath.Join(home, "chromium")
	require.NoError(
		s,
		os.WriteFile(
			launcher,
			fmt.Appendf(
				nil,
				"#!/bin/sh\nexec env -i PATH=/usr/bin:/bin HOME=%q %q \"$@\"\n",
				home,
				peers.Find(s.TB, "chromium"),
			),
			0o700,
		),
	)
	ctx, end := chromedp.NewExecAllocator(
		context.Background(),
		append(
			chromedp.DefaultExecAllocatorOptions[:],
			chromedp.ExecPath(launcher),
			chromedp.Flag(
				"host-resolver-rules",
				"MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
			),
			chromedp.Flag("disable-component-update", true),
			chromedp.Flag("disable-quic", true),
		)...)
	s.Cleanup(end)
	b.ctx, _ = chromedp.NewContext(ctx)
	s.Cleanup(func() { _ = chromedp.Cancel(b.ctx) })
	b.do(chromedp.EmulateViewport(1280, 800))
	b.visit(b.proxy.URL + "/live")
	return b
}

// visit opens a page, and notes its errors from then on.
func (b *browser) visit(address string) {
	b.do(chromedp.Navigate(address))
	b.check(
		`!!(window.mishaps = []) && ["error", "unhandledrejection", ` +
			`"securitypolicyviolation"].every((type) => !addEventListener(type, ` +
			`(e) => mishaps.push(type + (e.message ?? e.reason))))`,
	)
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	require.NoError(b, chromedp.Do(b.ctx, steps...))
}

func (b *browser) evaluate(expression string) any {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[any](expression))
	require.NoError(b, err)
	return value
}

// check waits for an expression to come true.
func (b *browser) check(expression string) {
	b.Helper()
	for start := time.Now(); b.evaluate(expression) != true; time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > 30*time.Second {
			require.FailNow(
				b,
				"never: "+expression,
				"%s %v",
				b.evaluate("document.body.innerText"),
				b.evaluate("String(window.mishaps)"),
			)
		}
	}
}

func (b *browser) sees(texts ...string) {
	b.Helper()
	for _, text := range texts {
		b.check(fmt.Sprintf("document.body.innerText.includes(%+q)", text))
	}
}

// tabTo moves the focus by keyboard to what has a label.
func (b *browser) tabTo(label string) {
	b.Helper()
	for range 100 {
		if b.evaluate(
			fmt.Sprintf(
				"((e) => (e.ariaLabel ?? (e.labels?.[0] ?? e).textContent).trim().startsWith(%q))(document.activeElement)",
				label,
			),
		) == true {
			return
		}
		b.do(chromedp.KeyEvent(kb.Tab))
	}
	require.FailNow(b, "the keyboard does not reach "+label)
}

func (b *browser) press(label string) {
	b.Helper()
	b.tabTo(label)
	b.do(chromedp.KeyEvent(kb.Enter))
}

func (b *browser) enter(label, text string) {
	b.Helper()
	b.tabTo(label)
	b.do(chromedp.KeyEvent(text + kb.Enter))
}

// axeViolations runs all of axe's rules that are on by default: WCAG 2 A and AA, and its best practices.
func (b *browser) axeViolations() []string {
	b.Helper()
	if b.evaluate(`"axe" in window`) != true {
		b.evaluate(peers.Axe(b.TB) + "; true")
	}
	const run = `axe.run({ resultTypes: ["violations"], preload: false }).then(({ violations }) =>
		violations.flatMap(({ id, nodes }) => nodes.map((node) => id + ": " + node.html + node.failureSummary)))`
	violations, err := chromedp.Run(b.ctx, chromedp.Evaluate[[]string](run, chromedp.EvalAwaitPromise))
	require.NoError(b, err)
	return violations
}

// look checks the page as on a phone in the dark, and then wide and light.
func (b *browser) look(name string) {
	b.Helper()
	backgrounds := map[any]bool{}
	for _, screen := range []struct {
		scheme string
		width  int64
	}{{"dark", 375}, {"light", 1280}} {
		_, err := chromedp.Call(
			b.ctx,
			emulation.SetEmulatedMedia,
			emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}},
			},
		)
		require.NoError(b, err)
		b.do(chromedp.EmulateViewport(screen.width, 950))
		b.check(`[...document.querySelectorAll("html, main, .scroller")].every((box) => box.scrollWidth <= box.clientWidth)`)
		assert.Empty(b, b.axeViolations(), "%s, %s", name, screen.scheme)
		backgrounds[b.evaluate("getComputedStyle(document.body).backgroundColor")] = true
		if *screenshots != "" {
			b.evaluate(`[...document.querySelectorAll(".scroller")].map((box) => (box.scrollTop = box.scrollHeight))`)
			picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
			require.NoError(
				b,
				errors.Join(err, os.WriteFile(filepath.Join(*screenshots, name+"-"+screen.scheme+".png"), picture, 0o600)),
			)
		}
	}
	assert.Len(b, backgrounds, 2)
	assert.Empty(b, b.evaluate("mishaps"))
}

func (b *browser) signIn(key string) {
	b.Helper()
	b.check(`document.activeElement.id === "key"`)
	b.check(`(document.activeElement.value = "") === ""`)
	b.do(chromedp.KeyEvent(key + kb.Enter))
}

func TestPeerBrowserRunsTheDemoByKeyboard(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.serve()
	b := s.browse()
	b.signIn("wrong")
	b.sees("the key is missing or wrong")
	b.look("sign-in")
	b.signIn("key")
	for view, empty := range map[string]string{
		"Approvals": "Nothing is waiting", "Usage": "No usage in this period", "Status": "None is declared",
	} {
		b.sees("Sign out")
		b.press(view)
		b.sees(empty)
	}
	b.press("Sessions")
	b.sees("No sessions yet")
	b.look("empty")

	for _, id := range []string{"order-977", "order-1003", "order-1019"} {
		s.run(0, "run", "Please refund "+id, "--session", id, "--yes")
	}
	s.run(3, "run", "Please refund order 1031", "--session", "order-1031")
	b.press("New")
	b.enter("Message", "Order 1042 arrived broken. Please refund it.")
	b.sees("needs approval", `"amount": 59.90`)
	b.press("Allow")
	b.sees("Allowed by the console", "is on its way back to your card", "2,100 tokens")
	// A preview is brief, so the page watches for it.
	b.evaluate(`new MutationObserver(() => {
		window.previewed ||= document.querySelector(".writing")?.textContent.startsWith("I");
	}).observe(document.body, { childList: true, subtree: true })`)
	b.enter("Message", "So did order 1043.")
	b.check("window.previewed === true")
	b.sees("needs approval")
	b.check(`document.querySelector(".count").textContent === "2" && document.querySelector("textarea").value === ""`)
	b.look("session")

	b.down.Store(true)
	b.proxy.CloseClientConnections()
	b.sees("The connection was lost")
	b.down.Store(false)
	b.press("Cancel turn")
	b.sees("The turn ended before the tool ran")
	b.check(`document.querySelectorAll(".said").length === 3 && !document.querySelector(".conversation .problem")`)

	b.press("Usage")
	b.sees("Cost by day", "By model", "simulated-model")
	b.look("usage")
	b.press("Approvals")
	b.sees("order-1031")
	b.look("approvals")
	b.enter("Reason", "Too late")
	b.press("Deny")
	b.sees("Nothing is waiting")
	b.press("Status")
	b.sees("openai-agents", "refund")
	b.look("status")
}

func TestPeerBrowserKeepsHostileTextAsTextAndShowsTrouble(t *testing.T) {
	const hostile = `<img src=x onerror="mishaps.push(1)"><script>mishaps.push(2)</script>`
	s := newShell(t, "TURNBOOK_API_KEY=key")
	sim := s.configure(agentsim.Script(
		agentsim.Step{
			Reasoning: hostile,
			Say:       []string{hostile},
			Calls: []agentsim.Call{
				{Name: "refund", Arguments: fmt.Sprintf(`{"id":12345678901234567890,"to":"a\u202eb","x":%q}`, hostile)},
			},
		},
		agentsim.Step{Say: []string{strings.Repeat("W", 500)}},
	), func(w http.ResponseWriter, _ *http.Request) { http.Error(w, hostile, http.StatusBadGateway) })
	s.editConfig(
		"{refund: {",
		"{refund: {on_unknown: ask, ",
		"openai-agents",
		"openai-chat",
		"runtime:",
		"mcp_servers: {docs: {command: [/bin/false]}}\nruntime:",
	)
	s.serve()
	sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 429, RetryAfter: "600"})
	var sent turn
	s.call("POST", "/v1/sessions", fmt.Sprintf(`{"id": "a@b", "agent": "support", "title": %q}`, hostile), &sent)
	s.call("POST", "/v1/sessions/a@b/turns", fmt.Sprintf(`{"input": %q}`, hostile), &sent)

	b := s.browse()
	b.signIn("key")
	b.sees(hostile)
	b.press(hostile)
	b.sees("HTTP 429", "next try")
	s.run(0, "turns", "wake", "a@b", sent.ID)
	b.sees("outcome unknown", "12345678901234567890", `a\u202eb`)
	b.press("Usage")
	b.check(`document.querySelectorAll(":is(.days, .track) .bar[data-status=pending]").length === 3`)
	b.press("Approvals")
	b.sees("Nobody knows whether this took effect")
	b.enter("What happened", "Found in the books")
	b.press("It worked")
	b.sees("Nothing is waiting")
	b.check(`!!(location.hash = "#/sessions/a@b")`)
	b.sees("Found in the books", "Reported by the console", "1 retry", "no price")
	b.look("trouble")
	b.check(`document.querySelectorAll("body img, body script").length === 0`)
	b.check(`(() => { try { document.body.innerHTML = "" } catch { return true } })()`)
	b.check(`mishaps.length === 1 && !!(mishaps = [])`)

	b.enter("Search", "absent")
	b.sees("There is no such session")
	b.press("Status")
	b.sees("failed", "Reconnect")
	b.down.Store(true)
	b.press("Usage")
	b.sees("The server answered 502")
	b.down.Store(false)
	b.press("Try again")
	b.sees("Tokens by day")

	var key struct{ ID, Key string }
	s.call("POST", "/v1/keys", `{"scopes": ["usage"]}`, &key)
	b.press("Sign out")
	b.signIn(key.Key)
	b.sees("Tokens by day")
	s.run(0, "keys", "revoke", key.ID)
	b.evaluate("announceChange()")
	b.sees("is revoked", "Sign in")
}
