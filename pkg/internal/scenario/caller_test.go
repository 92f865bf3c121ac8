package scenario

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file is the tests' side of the HTTP API. Unless a test says otherwise, it works in one session.

const sessionID = "s1"

var allow = api.ApprovalRequest{Decision: event.Allow}

type object = map[string]any

type response struct {
	*http.Response
	body []byte
}

func (w *world) client() *client.Client {
	return &client.Client{URL: "http://turnbook.invalid", Key: operatorKey, Transport: w.http}
}

// open sends a request. A string body goes as it is, and headers are pairs of name and value.
func (w *world) open(method, path string, body any, headers ...string) *http.Response {
	w.Helper()
	text, isText := body.(string)
	if body != nil && !isText {
		encoded, err := json.Marshal(body)
		require.NoError(w, err)
		text = string(encoded)
	}
	request, err := http.NewRequestWithContext(w.ctx, method, "http://turnbook.invalid"+path, strings.NewReader(text))
	require.NoError(w, err)
	request.Header.Set("Authorization", "Bearer "+operatorKey)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	answer, err := w.http.RoundTrip(request)
	require.NoError(w, err)
	return answer
}

func (w *world) do(method, path string, body any, headers ...string) response {
	w.Helper()
	answer := w.open(method, path, body, headers...)
	defer func() { _ = answer.Body.Close() }()
	content, err := io.ReadAll(answer.Body)
	require.NoError(w, err)
	for _, canary := range []string{providerKey, shopKey, hookSecret} {
		require.NotContains(w, string(content), canary, "a secret reached a response")
	}
	checkAgainstOpenAPI(w, method, path, response{answer, content})
	return response{answer, content}
}

func decode[T any](w *world, status int, r response) (value T) {
	w.Helper()
	require.Equal(w, status, r.StatusCode, "%.500s", r.body)
	require.NoError(w, json.Unmarshal(r.body, &value))
	return value
}

func get[T any](w *world, path string, headers ...string) T {
	w.Helper()
	return decode[T](w, http.StatusOK, w.do("GET", path, nil, headers...))
}

func (w *world) refused(status int, code string, r response) api.Problem {
	w.Helper()
	problem := decode[api.Problem](w, status, r)
	if shaped := decode[api.OpenAIProblem](w, status, r).Error; shaped.Code != "" {
		problem = api.Problem{Code: shaped.Code, Detail: shaped.Message}
	}
	assert.Equal(w, code, problem.Code, problem.Detail)
	return problem
}

// send sends a turn with the client that retries, as an app would. options are pairs of field and value.
func (w *world) send(input any, options ...any) api.Turn {
	w.Helper()
	return w.sendTo(sessionID, input, options...)
}

func (w *world) sendTo(id string, input any, options ...any) api.Turn {
	w.Helper()
	request := object{"agent": "support", "input": input}
	for i := 0; i < len(options); i += 2 {
		request[options[i].(string)] = options[i+1]
	}
	w.locked(func() { w.sessions[session.Ref{Tenant: ids.DefaultTenant, ID: id}] = true })
	var turn api.Turn
	require.NoError(w, w.client().Do(w.ctx, "POST", sessionPath(id, "turns"), request, &turn))
	return turn
}

// submit is a producer's message that has nowhere to report to.
func (w *world) submit(messageID, body string) *api.Problem {
	w.Helper()
	_, deployed := w.tuned()
	problem, reported := deployed.server.Submit(w.ctx, messageID, []byte(body))
	require.False(w, reported)
	return problem
}

func (w *world) allow(id, callID string) error {
	_, err := w.client().Answer(w.ctx, id, callID, client.Answer{Decision: client.Allow})
	return err
}

func sessionPath(id string, below ...string) string {
	return path.Join(append([]string{"/v1/sessions", id}, below...)...)
}

func turnPath(turn api.Turn) string { return sessionPath(turn.SessionID, "turns", turn.ID) }

func (w *world) read(turn api.Turn) api.Turn {
	w.Helper()
	return get[api.Turn](w, turnPath(turn))
}

// settle waits for a turn to end or to wait for a person.
func (w *world) settle(turn api.Turn) api.Turn {
	w.Helper()
	patience := 2 * time.Hour
	if isChild(w.kind) {
		patience = time.Minute
	}
	for start := time.Now(); time.Since(start) < patience; {
		arrived := w.store.requests.Load()
		turn = get[api.Turn](w, turnPath(turn)+"?wait=60")
		if turn.Status.Terminal() || turn.Status == session.Waiting && w.isWholeRound(arrived) {
			return turn
		}
	}
	require.FailNow(w, "the turn is stuck", "%+v", turn)
	return turn
}

// isWholeRound is about an ACP agent, which makes a round's calls one by one.
func (w *world) isWholeRound(arrived int64) bool {
	return w.kind != peers.NodeACP || arrived >= w.toolCalls.Load()
}

func (w *world) await(turn api.Turn, status session.Status) api.Turn {
	w.Helper()
	turn = w.settle(turn)
	require.Equal(w, status, turn.Status, "error: %+v", turn.Error)
	return turn
}

// finish waits for a turn to complete, and allows whatever asks on the way.
func (w *world) finish(turn api.Turn) api.Turn {
	w.Helper()
	for turn = w.settle(turn); turn.Status == session.Waiting; turn = w.settle(turn) {
		for _, pending := range turn.Pending {
			require.NoError(w, w.allow(turn.SessionID, pending.CallID))
		}
	}
	return w.await(turn, session.Completed)
}

func (w *world) fails(turn api.Turn, code string) event.Failure {
	w.Helper()
	turn = w.await(turn, session.Failed)
	require.Equal(w, code, turn.Error.Code, turn.Error.Message)
	return *turn.Error
}

func (w *world) answer(callID string, answer object) response {
	w.Helper()
	return w.do("POST", sessionPath(sessionID, "calls", callID, "approval"), answer)
}

func (w *world) postResult(callID string, result object, headers ...string) response {
	w.Helper()
	return w.do("POST", sessionPath(sessionID, "calls", callID, "result"), result, headers...)
}

func (w *world) outcomes() (all []event.Outcome) {
	w.Helper()
	for _, finished := range payloads[event.ToolFinished](w) {
		all = append(all, finished.Outcome)
	}
	return all
}

func (w *world) cancel(turn api.Turn) api.Turn {
	w.Helper()
	return decode[api.Turn](w, http.StatusOK, w.do("POST", turnPath(turn)+"/cancel", nil))
}

func (w *world) ledgerOf(id string) (events []event.Event) {
	w.Helper()
	for more := true; more; {
		page := get[api.EventPage](w, fmt.Sprintf("%s?limit=1000&after=%d", sessionPath(id, "events"), len(events)))
		for _, ev := range page.Data {
			events = append(events, event.Event(ev))
		}
		more = page.HasMoreAfter
	}
	return events
}

// dataOf joins the data of some events.
func dataOf(events []event.Event) (all string) {
	for _, ev := range events {
		all += string(ev.Data)
	}
	return all
}

func (w *world) eventTypes() (types []string) {
	for _, event := range w.ledgerOf(sessionID) {
		types = append(types, event.Type)
	}
	return types
}

func payloads[P event.Payload](w *world) (all []P) {
	w.Helper()
	for _, ev := range w.ledgerOf(sessionID) {
		data, err := ev.Payload()
		require.NoError(w, err)
		if wanted, ok := data.(P); ok {
			all = append(all, wanted)
		}
	}
	return all
}

func only[T any](w *world, all []T) T {
	w.Helper()
	require.Len(w, all, 1)
	return all[0]
}

func (w *world) texts() (texts []string) {
	for _, message := range payloads[event.Message](w) {
		texts = append(texts, message.Text)
	}
	return texts
}

// usageOf is the final usage that the base config's price gives for the simulator's figure.
func usageOf(truth agentsim.Usage) usage.Usage {
	cost := decimal.NewFromInt((truth.Input-truth.Cached)*1250 + truth.Cached*125 + truth.Output*10_000).Shift(-9)
	return usage.Usage{Status: usage.Final, Figures: usage.Figures{
		Tokens: usage.Tokens{
			Input:     new(truth.Input - truth.Cached),
			CacheRead: &truth.Cached,
			Output:    &truth.Output,
			Reasoning: &truth.Reasoning,
		},
		CostUSD: new(cost.String()),
	}}
}

// billedExactly checks that the session's usage is final, and is all that the simulator has charged.
func (w *world) billedExactly() {
	w.Helper()
	w.billed(usage.Final)
}

// billed checks the session's usage against the simulator's. Usage that is unknown may fall short of it, and only that.
func (w *world) billed(allowed ...usage.Status) {
	w.Helper()
	var truth agentsim.Usage
	for _, turn := range w.sim.Turns() {
		truth.Input += turn.Usage.Input
		truth.Cached += turn.Usage.Cached
		truth.Output += turn.Usage.Output
	}
	want := usageOf(truth)
	got := get[api.Session](w, sessionPath(sessionID)).Usage
	require.Contains(w, allowed, got.Status)
	if got.Status == usage.Unknown {
		assert.LessOrEqual(w, *cmp.Or(got.Output, new(int64(0))), truth.Output)
		return
	}
	assert.Equal(
		w,
		[]any{want.Input, want.CacheRead, want.Output, want.CostUSD},
		[]any{got.Input, got.CacheRead, got.Output, got.CostUSD},
	)
	assert.Equal(w, got, w.report("from=2000-01-01").Total.Usage, "the bill differs from the session")
}

// billedAfterALoss is for a test that may have cut off a model call of our own loop.
func (w *world) billedAfterALoss() {
	w.Helper()
	if w.hosted() {
		w.billedExactly()
	} else {
		w.billed(usage.Final, usage.Unknown)
	}
}

// billedAfterACancel allows for an ACP agent, which may have been in a model call for all that is known.
func (w *world) billedAfterACancel() {
	w.Helper()
	if w.kind == peers.NodeACP {
		w.billed(usage.Unknown)
	} else {
		w.billedExactly()
	}
}

// audit checks what must hold of every ledger, whatever happened.
func (w *world) audit(ref session.Ref) {
	w.Helper()
	w.quieten()
	ended := map[string]bool{}
	open := map[string]string{}
	started := map[string]int{}
	retried := map[string]int{}
	var outputTokens int64
	for i, ev := range w.ledgerOf(ref.ID) {
		require.EqualValues(w, i+1, ev.Seq, "the ledger has a gap or a repeat")
		data, err := ev.Payload()
		require.NoError(w, err)
		if !event.Is[event.UsageRecorded](ev) && !event.Is[event.LateResult](ev) {
			require.False(w, ended[ev.TurnID], "%s follows its turn's end", ev.Type)
		}
		switch data := data.(type) {
		case event.ToolRequested:
			open[data.CallID] = ev.TurnID
		case event.ToolStarted:
			require.Equal(w, retried[data.CallID], started[data.CallID], "a call started twice")
			started[data.CallID]++
		case event.ToolRetrying:
			retried[data.CallID]++
		case event.ToolFinished:
			require.Contains(w, open, data.CallID, "a call finished twice")
			delete(open, data.CallID)
		case event.UsageRecorded:
			if data.Change.Output != nil {
				outputTokens += *data.Change.Output
			}
		}
		if ev.EndsTurn() {
			require.Empty(
				w,
				slices.DeleteFunc(slices.Collect(maps.Values(open)), func(id string) bool { return id != ev.TurnID }),
				"a turn ended with a call open",
			)
			ended[ev.TurnID] = true
		}
	}
	for _, effect := range w.shopEffects() {
		if call := effect.header.Get("Turnbook-Call"); effect.header.Get("Turnbook-Session") == ref.ID {
			require.Positive(w, started[call], "a tool ran twice, or without its start in the ledger")
			started[call]--
		}
	}
	if total := get[api.Session](w, sessionPath(ref.ID)).Usage.Output; total != nil {
		require.Equal(w, *total, outputTokens, "the ledger's usage does not add up to the session's")
	}
}
