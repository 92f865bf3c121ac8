//go:build peers

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
)

// send uses the button, since chromedp's Enter also types a line break, which would change the draft.
func (d desk) send(keys string) {
	d.Helper()
	d.tabTo("Message")
	d.do(chromedp.KeyEvent(keys))
	d.press("Send")
}

// sendAndLoseTheAnswer types a message that the server takes, though the page sees a failure.
func (d desk) sendAndLoseTheAnswer(text string) {
	d.Helper()
	d.intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method != http.MethodPost {
			server.ServeHTTP(w, r)
			return
		}
		server.ServeHTTP(httptest.NewRecorder(), r)
		http.Error(w, "lost", http.StatusGatewayTimeout)
	})
	d.send(text)
	d.sees("The server answered 504")
	d.interceptor.Store(nil)
}

func (d desk) hasDraft(text string) {
	d.Helper()
	d.check(fmt.Sprintf(`document.querySelector("textarea")?.value === %q`, text))
}

func (d desk) leaveAndReturnTo(hash string) {
	d.Helper()
	d.goTo("#/status")
	d.sees("None is declared")
	d.goTo(hash)
}

func (d desk) count(path string) int {
	d.Helper()
	var page struct{ Data []any }
	d.call("GET", path, "", &page)
	return len(page.Data)
}

func TestPeerBrowserSendsADraftOnce(t *testing.T) {
	d := newDesk(t)
	d.post("/v1/sessions", `{"id": "one", "agent": "support"}`)
	d.open("key", "#/sessions/one")

	d.sendAndLoseTheAnswer("5")
	d.send(" " + kb.Backspace)
	d.hasDraft("")
	assert.Equal(t, 1, d.count("/v1/sessions/one/turns"))

	d.sendAndLoseTheAnswer("5")
	assert.Equal(t, 2, d.count("/v1/sessions/one/turns"), "after a success, the same text is a new turn")
	d.leaveAndReturnTo("#/sessions/one")
	d.hasDraft("5")
	d.send("")
	d.hasDraft("")
	assert.Equal(t, 2, d.count("/v1/sessions/one/turns"))
}

func TestPeerBrowserOpensOneSessionForADraft(t *testing.T) {
	d := newDesk(t)
	d.open("key", "#/new")
	d.choose("#agent", "unsure")
	d.sendAndLoseTheAnswer("5")
	d.leaveAndReturnTo("#/new")
	d.hasDraft("5")
	d.send(" " + kb.Backspace)
	d.sees("outcome unknown")
	assert.Equal(t, 1, d.count("/v1/sessions"))
	assert.Equal(t, 1, d.count(fmt.Sprint("/v1", d.evaluate("location.hash.slice(1)"), "/turns")))

	d.leaveAndReturnTo("#/new")
	d.hasDraft("")
	d.send("5")
	d.check(`location.hash.startsWith("#/sessions/")`)
	assert.Equal(t, 2, d.count("/v1/sessions"))
}

func TestPeerBrowserKeepsADraftToItsTenantAndItsSignIn(t *testing.T) {
	d := newDesk(t)
	d.ask("support", "of-acme", "5", "Turnbook-Tenant", "acme")
	d.open("key", "#/new")
	d.tabTo("Message")
	d.do(chromedp.KeyEvent("private"))

	d.chooseTenant("acme")
	d.sees("of-acme")
	d.hasDraft("")
	d.chooseTenant("default")
	d.hasDraft("private")
	d.press("Sign out")
	d.signIn("key")
	d.hasDraft("")
}
