package main

import (
	"bufio"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slack-go/slack"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/testproc"
	"github.com/turnbook/turnbook/pkg/client"
)

// refunder is a shell whose agent refunds the amount that it is sent, with the shop's record of that.
type refunder struct {
	*shell
	mu   sync.Mutex
	paid []string
}

// newRefunder gives the tool some more keys, each followed by a comma.
func newRefunder(t *testing.T, keys string) *refunder {
	s := &refunder{shell: newShell(t, "TURNBOOK_API_KEY=key")}
	s.configure(func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Round > 0 {
			return agentsim.Step{Say: []string{prompt.Results[0].Text}}
		}
		return agentsim.Step{
			Calls: []agentsim.Call{{Name: "refund", Arguments: `{"order":"A1","amount":` + prompt.Input + `}`}},
		}
	}, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.paid = append(s.paid, string(body)+r.Header.Get("Turnbook-Approved-By"))
	})
	s.editConfig("openai-agents", "openai-chat", "lease: 3s", "lease: 30s", "{refund: {",
		"{refund: {parameters: {type: object, properties: {order: {type: string}, amount: {type: number}}}, "+keys)
	return s
}

func (s *refunder) app() *client.Client {
	return &client.Client{URL: s.getenv("TURNBOOK_URL"), Key: "key"}
}

// ask returns once the turn has ended, or waits.
func (s *refunder) ask(sessionID, amount string) client.Turn {
	request := client.TurnRequest{Agent: "support", User: "auth0|ann", Input: client.Text(amount)}
	turn, err := s.app().Send(s.Context(), sessionID, request)
	assert.NoError(s, err)
	return s.wait(turn)
}

func (s *refunder) wait(turn client.Turn) client.Turn {
	turn, err := s.app().Wait(s.Context(), turn)
	assert.NoError(s, err)
	return turn
}

func (s *refunder) payments() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.paid
}

func TestFortySessionsThatRaceForRefundsOf30Under500RunExactly16(t *testing.T) {
	s := newRefunder(t, "limits: [{sum: amount, max: 500, per: user, period: month}], ")
	s.serve()
	var racing sync.WaitGroup
	for i := range 40 {
		racing.Go(func() { assert.Equal(t, client.Completed, s.ask(fmt.Sprint("s", i), "30").Status) })
	}
	racing.Wait()
	assert.Len(t, s.payments(), 16)

	shown, _ := s.run(0, "limits", "--user", "auth0|ann")
	assert.Regexp(t, `refund +amount +user +month +deny +500 +480 +20 `, shown)
	_, hint := s.run(0, "limits")
	assert.Contains(t, hint, "--user")
}

func TestTwoPeopleApproveAnEditedCallAtTheCommandLine(t *testing.T) {
	s := newRefunder(t, "approval: {approvers: 2, editable: [amount]}, ")
	s.serve()
	_, progress := s.run(3, "run", "support", "900", "--session", "s1", "--yes")
	assert.Contains(t, progress, "2 different keys")
	turn := s.ask("s2", "900")
	callID := turn.Pending[0].ID
	assert.Empty(t, s.payments())

	const edit = `{"amount":90.50,"order":"A1"}`
	s.run(2, "approvals", "allow", "s2", callID, "--arguments", "amount=90.50")
	voted, _ := s.run(0, "approvals", "allow", "s2", callID, "--arguments", edit, "--actor", "ann")
	assert.Contains(t, voted, "waits for 1 more")
	listed, _ := s.run(0, "approvals")
	assert.Regexp(t, `s1 .*0 of 2 approvers.*\ns2 .*1 of 2 approvers.*90.50`, listed)

	s.env = append(s.env, "TURNBOOK_API_KEY="+s.newKey("approve"))
	_, refusal := s.run(1, "approvals", "allow", "s2", callID)
	assert.Contains(t, refusal, "has been edited")
	s.run(0, "approvals", "allow", "s2", callID, "--arguments", edit, "--actor", "bob")
	assert.Contains(t, s.wait(turn).Output, "changed this call's arguments to "+edit)
	assert.Regexp(t, `^\Q`+edit+`\E.*"ann".*"bob"`, strings.Join(s.payments(), "\n"))
}

func TestToolsAreImportedFromTurnbooksOwnDocumentAndCallIt(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key", "TOOL_TURNBOOK_AUTHORIZATION=Bearer key")
	s.configure(func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Round > 0 {
			return agentsim.Step{Say: []string{prompt.Results[0].Text}}
		}
		name, arguments, _ := strings.Cut(prompt.Input, " ")
		return agentsim.Step{Calls: []agentsim.Call{{Name: name, Arguments: arguments}}}
	}, nil)
	s.serve()
	var document json.RawMessage
	s.call("GET", "/openapi.json", "", &document)
	s.write("api.json", string(document))
	_, refusal := s.run(1, "tools", "import", "api.json", "--only", "nothing", "--base-url", "http://localhost")
	assert.Contains(t, refusal, "leaves no tool")

	tools, _ := s.run(0, "tools", "import", "api.json", "--base-url", s.getenv("TURNBOOK_URL"))
	config := strings.Split(s.read("turnbook.yaml"), "\n")
	s.write(
		"imported.yaml",
		config[1]+"\n"+tools+"agents: {a: {provider: main, model: m, tools: [open-session, list-sessions]}}",
	)
	local := []string{"run", "--local", "--config", "imported.yaml", "a"}
	const opening = `open-session {"id":"made","agent":"support","user":"a&b=c"}`
	s.run(3, append(local, opening)...)
	s.run(0, append(local, opening, "--yes")...)
	found, _ := s.run(0, append(local, `list-sessions {"user":"a&b=c"}`)...)
	assert.Contains(t, found, `"id":"made"`)
}

// slackChannel stands in for Slack. The library slack-go reads what it is sent, and verifies the clicks that it makes.
type slackChannel struct {
	*testing.T
	bridgeURL string
	posted    chan url.Values
}

const slackSecret = "slack-signing-secret"

func (c slackChannel) next() (message url.Values) {
	select {
	case message = <-c.posted:
	case <-time.After(time.Minute):
		require.FailNow(c, "nothing was posted")
	}
	return message
}

// nextCard returns a message's text, and the value of its buttons.
func (c slackChannel) nextCard() (text, value string) {
	var blocks slack.Blocks
	require.NoError(c, json.Unmarshal([]byte(c.next().Get("blocks")), &blocks))
	section := blocks.BlockSet[0].(*slack.SectionBlock).Text
	require.NoError(c, section.Validate())
	require.Equal(c, slack.PlainTextType, section.Type)
	return section.Text, blocks.BlockSet[1].(*slack.ActionBlock).Elements.ElementSet[0].(*slack.ButtonBlockElement).Value
}

func (c slackChannel) click(member, value, secret string) int {
	payload := fmt.Sprintf(`{"type":"block_actions","user":{"id":%q},"container":{"message_ts":"1.2"},`+
		`"actions":[{"type":"button","block_id":"b","action_id":"allow","value":%q}]}`, member, value)
	body := url.Values{"payload": {payload}}.Encode()
	now := fmt.Sprint(time.Now().Unix())
	signer := hmac.New(sha256.New, []byte(secret))
	signer.Write([]byte("v0:" + now + ":" + body))
	request, err := http.NewRequestWithContext(c.Context(), "POST", c.bridgeURL+"/slack", strings.NewReader(body))
	require.NoError(c, err)
	request.Header.Set("X-Slack-Request-Timestamp", now)
	request.Header.Set("X-Slack-Signature", fmt.Sprintf("v0=%x", signer.Sum(nil)))
	response, err := http.DefaultClient.Do(request)
	require.NoError(c, err)
	require.NoError(c, response.Body.Close())
	return response.StatusCode
}

func TestTheChatBridgeGivesEachMemberOneVoteOnWhatTheySaw(t *testing.T) {
	channel := slackChannel{T: t, posted: make(chan url.Values, 10)}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseForm())
		channel.posted <- r.PostForm
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"ok": true, "channel": "C1", "ts": "1.2"}`)
	}))
	defer api.Close()
	// The config needs the bridge's address before the bridge can have a key, so a proxy stands between them.
	var bridgeURL atomic.Pointer[url.URL]
	proxy := httptest.NewServer(
		&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(bridgeURL.Load()) }},
	)
	defer proxy.Close()
	channel.bridgeURL = proxy.URL

	s := newRefunder(t, "approval: {approvers: 2, editable: [amount]}, ")
	s.env = append(s.env, "WEBHOOK_SECRET=whsec_c2lnbmluZy1zZWNyZXQtb2YtdGhlLXRlc3Q=")
	s.editConfig("tools: [refund]}", "tools: [refund], notify: [chat]}", "runtime:",
		`notify: {chat: {webhook: {url: "`+proxy.URL+`/turnbook", secret: "env:WEBHOOK_SECRET"}}}`+"\nruntime:")
	s.serve()
	require.NoError(t, testproc.Build(t.Context(), ".", s.dir, "./examples/chatbridge"))
	bridge := exec.CommandContext(t.Context(), filepath.Join(s.dir, "chatbridge"))
	bridge.Env = append(slices.Clone(s.env), "TURNBOOK_API_KEY="+s.newKey("read,approve,delegate"),
		"LISTEN=127.0.0.1:0",
		"SLACK_API_URL="+api.URL+"/", "SLACK_BOT_TOKEN=xoxb-test", "SLACK_SIGNING_SECRET="+slackSecret,
		"SLACK_CHANNEL=C1", "SLACK_APPROVERS=U1, U2")
	logs, err := bridge.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, bridge.Start())
	t.Cleanup(func() { _ = bridge.Wait() })
	line, err := bufio.NewReader(logs).ReadString('\n')
	require.NoError(t, err)
	bridgeURL.Store(&url.URL{Scheme: "http", Host: line[strings.LastIndex(line, " ")+1 : len(line)-1]})

	turn := s.ask("s1", "900")
	text, first := channel.nextCard()
	assert.Regexp(t, `(?s)support wants to call refund for "auth0\|ann".*"amount":900.*2 approvers`, text)
	assert.Equal(t, http.StatusUnauthorized, channel.click("U1", first, "another secret"))
	for _, click := range [][2]string{{"U9", "not an approver"}, {"U1", "needs 1 more"}, {"U1", "needs 1 more"}} {
		channel.click(click[0], first, slackSecret)
		assert.Contains(t, channel.next().Get("text"), click[1])
	}

	s.run(0, "approvals", "allow", "s1", turn.Pending[0].ID, "--arguments", `{"amount":90,"order":"A1"}`)
	text, second := channel.nextCard()
	assert.Contains(t, text, `"amount":90,`)
	for _, click := range [][2]string{{first, "has changed"}, {second, "decided: allow"}} {
		channel.click("U2", click[0], slackSecret)
		assert.Contains(t, channel.next().Get("text"), click[1])
	}
	s.wait(turn)
	assert.Regexp(t, `^{"amount":90,.*"slack:U2"`, strings.Join(s.payments(), "\n"))
}
