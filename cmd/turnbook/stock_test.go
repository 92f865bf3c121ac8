//go:build peers

package main

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/internal/testproc"
)

// restart kills the server, and starts another at its address.
func (s *shell) restart(server *exec.Cmd) {
	require.NoError(s, server.Process.Kill())
	_ = server.Wait()
	s.serve("--listen", strings.TrimPrefix(s.getenv("TURNBOOK_URL"), "http://"))
}

func TestPeerStockClientsConverseThroughALongTurnAndARestart(t *testing.T) {
	var calls atomic.Int64
	var mu sync.Mutex
	var refunded []string
	model := peers.StockModel(62 * time.Second)
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(func(prompt agentsim.Prompt) agentsim.Step {
		calls.Add(1)
		return model(prompt)
	}, func(w http.ResponseWriter, r *http.Request) {
		var arguments map[string]string
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&arguments))
		mu.Lock()
		defer mu.Unlock()
		refunded = append(refunded, arguments["order_id"])
		_, _ = io.WriteString(w, "refunded")
	})
	s.editConfig("{refund: {", "{refund: {approval: ask, ", "openai-agents", "openai-chat")
	server, _ := s.serve()

	var talking sync.WaitGroup
	defer talking.Wait()
	address := s.getenv("TURNBOOK_URL")
	talking.Go(func() { peers.Converse(t, address, "key") })
	everyoneHasAsked := func() bool { return calls.Load() == int64(len(peers.StockClients)) }
	require.Eventually(t, everyoneHasAsked, time.Minute, 20*time.Millisecond)
	s.restart(server)
	talking.Wait()

	assert.ElementsMatch(t, peers.StockClients, refunded)
	var sessions struct{ Data []struct{} }
	s.call("GET", "/v1/sessions", "", &sessions)
	assert.Len(t, sessions.Data, len(peers.StockClients), "a retry has opened a session of its own")
}

// serveChat builds and starts examples/chat, whose server compresses what it can, and returns its address.
func (s *shell) serveChat(t *testing.T) string {
	example := filepath.Join(testproc.Root(), "examples", "chat")
	tool(t, example, "npm", "run", "build")
	node := *s
	node.program = peers.Find(t, "node")
	node.env = append(slices.Clip(s.env), "PORT=0", "AGENT=support")
	server := node.command(filepath.Join(example, "server.ts"))
	output, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(strings.TrimPrefix(line, "The chat is at "))
}

func TestPeerChatExampleWorksInABrowserBehindACompressingProxy(t *testing.T) {
	var answers, refunds atomic.Int64
	var last atomic.Pointer[agentsim.Prompt]
	s := newShell(t, "TURNBOOK_API_KEY=key")
	sim := s.configure(func(prompt agentsim.Prompt) agentsim.Step {
		last.Store(&prompt)
		switch {
		case strings.HasSuffix(prompt.Input, "Count"):
			return agentsim.Step{Say: []string{"one two " + strings.Repeat("and ", 40) + "ninety"}}
		case strings.HasSuffix(prompt.Input, "Think"):
			answer := []string{"First thoughts.", "Second thoughts."}[answers.Add(1)-1]
			return agentsim.Step{Reasoning: "Let me weigh this.", Say: []string{answer}}
		}
		return obliging(prompt)
	}, func(w http.ResponseWriter, r *http.Request) {
		refunds.Add(1)
		refunding(w, r)
	})
	s.editConfig("{refund: {", "{refund: {approval: ask, ", "openai-agents", "openai-responses")
	server, _ := s.serve()
	b := s.browse()
	b.visit(s.serveChat(t))
	const isIdle = `!!document.querySelector("form") && !document.querySelector("[role=status]")`
	say := func(text string) {
		b.check(isIdle)
		b.enter("Message", text)
	}
	shown := func() string {
		b.check(isIdle)
		return b.evaluate(`[...document.querySelectorAll("article")].map((a) => a.textContent).join("|")`).(string)
	}
	b.check(`performance.getEntriesByType("resource").some((r) => r.encodedBodySize < r.decodedBodySize / 2)`)

	say("Please refund")
	b.sees("Allow")
	b.look("chat")
	b.do(chromedp.Reload())
	b.sees("One moment please.", "Allow")
	b.press("Allow")
	b.sees("It said: refunded")
	say("Please refund")
	b.sees("Deny")
	b.press("Deny")
	b.sees("Denied", "It said: A person denied")
	assert.EqualValues(t, 1, refunds.Load())

	say("My time_zone")
	b.sees("It said: " + b.evaluate("Intl.DateTimeFormat().resolvedOptions().timeZone").(string))
	assert.Contains(t, last.Load().Request, "Today is ")

	sim.Adjust(func(q *agentsim.Quirks) { q.DeltaPause = 200 * time.Millisecond })
	say("Think")
	b.sees("First thoughts.", "Reasoning", "Regenerate")
	assert.Contains(t, shown(), "Let me weigh this.First thoughts.")
	b.press("Regenerate")
	b.sees("Second thoughts.")
	assert.NotContains(t, shown()+last.Load().Request, "First thoughts.")

	s.write("orders.csv", "\uFEFForder,amount\r\n1042,59.90\r\n")
	b.do(chromedp.SetUploadFiles(chromedp.CSS("input[type=file]"), []string{filepath.Join(s.dir, "orders.csv")}))
	say("Read this")
	b.sees("orders.csv", "Hello there.")
	assert.Regexp(t, `name=\\"orders.csv\\".*\\norder,amount\\r\\n1042`, last.Load().Request)

	// The answer is held back word by word, so its start can show only if the proxy has passed that on at once.
	sim.Adjust(func(q *agentsim.Quirks) { q.DeltaPause = time.Second })
	say("Count")
	b.sees("one two")
	b.do(chromedp.Reload())
	b.sees("one two")
	assert.NotContains(t, b.evaluate("document.body.innerText"), "ninety")
	sim.Adjust(func(q *agentsim.Quirks) { q.DeltaPause = 0 })
	s.restart(server)
	b.sees("Reconnect")
	b.press("Reconnect")
	b.sees("ninety")

	before := shown()
	assert.Equal(t, 1, strings.Count(before, "one two"))
	assert.NotContains(t, before, "Today is")
	b.do(chromedp.Reload())
	b.sees("ninety")
	assert.Equal(t, before, shown())
}
