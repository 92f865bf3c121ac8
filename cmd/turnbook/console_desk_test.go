//go:build peers

package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
)

// desk is a browser on a server whose agents ask for one refund after another: one for each word of the input.
// The agent "support" needs an approval for each. The agent "unsure" needs a person to say how each ended.
type desk struct{ *browser }

func newDesk(t *testing.T) desk {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	model := func(prompt agentsim.Prompt) agentsim.Step {
		amounts := strings.Fields(prompt.Input)
		if prompt.Round >= len(amounts) {
			return agentsim.Step{Say: []string{"Done."}}
		}
		arguments := fmt.Sprintf(`{"amount":%q}`, amounts[prompt.Round])
		return agentsim.Step{Calls: []agentsim.Call{{Name: "refund", Arguments: arguments}}}
	}
	s.configure(model, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "lost", http.StatusBadGateway) })
	s.editConfig("openai-agents", "openai-chat", "{refund: {", "{refund: {on_unknown: ask, ",
		"tools: [refund]}", "tools: [refund], approval: ask}, unsure: {provider: main, model: m, tools: [refund]}")
	s.serve()
	return deskAt(s)
}

// deskAt opens the console of a shell's server.
func deskAt(s *shell) desk {
	d := desk{s.browse()}
	// A click starts its request at once, so this list shows without any waiting that a click did nothing.
	d.evaluate(`{
		window.posts = [];
		const send = fetch;
		window.fetch = (url, options) => {
			if (options.method === "POST") posts.push(new URL(url).pathname.replace("/live", ""));
			return send(url, options);
		};
		window.buttons = (label) => [...document.querySelectorAll("button")].filter(
			(button) => button.textContent.startsWith(label) && button.checkVisibility({ visibilityProperty: true }));
		true
	}`)
	return d
}

// waitingTurn is a turn with the paths of its routes.
type waitingTurn struct{ turn, call string }

// ask sends a turn, and returns once its first call waits for a person.
func (d desk) ask(agent, session, amounts string, headers ...string) waitingTurn {
	d.Helper()
	var sent struct {
		ID      string
		Pending []struct {
			CallID string `json:"call_id"`
		}
	}
	path := "/v1/sessions/" + session
	d.call("POST", path+"/turns?wait=60", fmt.Sprintf(`{"agent": %q, "input": %q}`, agent, amounts), &sent, headers...)
	require.NotEmpty(d, sent.Pending)
	return waitingTurn{path + "/turns/" + sent.ID, path + "/calls/" + sent.Pending[0].CallID}
}

// post acts as a colleague does, outside the browser.
func (d desk) post(path, body string) {
	d.Helper()
	d.call("POST", path, body, new(any))
}

func (d desk) open(key, hash string) {
	d.Helper()
	d.goTo(hash)
	d.signIn(key)
	d.sees("Sign out")
}

func (d desk) goTo(hash string) { d.evaluate(fmt.Sprintf("location.hash = %q", hash)) }

// refresh saves the wait for the page's next poll.
func (d desk) refresh() { d.evaluate("announceChange()") }

func (d desk) hasButtons(label string, count int) {
	d.Helper()
	d.check(fmt.Sprintf("buttons(%q).length === %d", label, count))
}

func (d desk) posted(paths ...any) {
	d.Helper()
	require.ElementsMatch(d, paths, d.evaluate("posts"))
}

// freeze keeps the page from learning of changes, other than by its own answers, until thaw is called.
func (d desk) freeze() (thaw func()) {
	thawed := make(chan struct{})
	d.intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/approvals") || r.Header.Get("Accept") == "text/event-stream" {
			select {
			case <-thawed:
			case <-r.Context().Done():
			}
		}
		server.ServeHTTP(w, r)
	})
	return func() { close(thawed) }
}

type point struct{ X, Y float64 }

// find returns the middle of a button, once that has stood still for as long as a person needs to read.
// The page's own timers measure the wait, so that it holds on a slow machine.
func (d desk) find(label string, index int) point {
	d.Helper()
	d.check(fmt.Sprintf("buttons(%q).length > %d", label, index))
	found, err := chromedp.Run(d.ctx, chromedp.Evaluate[point](fmt.Sprintf(`(async () => {
		const middle = () => {
			const box = buttons(%q)[%d].getBoundingClientRect();
			return { X: box.x + box.width / 2, Y: box.y + box.height / 2 };
		};
		for (;;) {
			const before = JSON.stringify(middle());
			await new Promise((done) => setTimeout(done, 150));
			await new Promise((done) => setTimeout(done, 600));
			if (JSON.stringify(middle()) === before) return middle();
		}
	})()`, label, index), chromedp.EvalAwaitPromise))
	require.NoError(d, err)
	return found
}

func (d desk) moveTo(at point) {
	d.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, at.X, at.Y))
}

func (d desk) click(at point, options ...chromedp.MouseOption) {
	d.Helper()
	d.moveTo(at)
	d.do(chromedp.MouseClickXY(at.X, at.Y, options...))
}

// madeAt dates a click, so that it follows a change at once however slow the machine is.
func madeAt(when time.Time) chromedp.MouseOption {
	return func(event *input.DispatchMouseEventParams) {
		event.Timestamp = input.TimeSinceEpoch(float64(when.UnixMilli()) / 1000)
	}
}
