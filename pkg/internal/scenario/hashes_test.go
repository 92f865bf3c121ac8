//go:build !aws && !peers

package scenario

import (
	"context"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// These hashes are in users' stores, and in what their clients and providers have kept. If one changed, a repeated
// request would run twice, or a provider session would be dropped. Never edit a value here: fix the code.

// writeLog is a store that keeps the text of every write.
type writeLog struct {
	store.Store
	mu   sync.Mutex
	text strings.Builder
}

func (s *writeLog) Commit(ctx context.Context, writes ...store.Write) error {
	s.mu.Lock()
	for _, write := range writes {
		s.text.WriteString(write.Partition + " " + write.Sort + " " + string(write.Data) + "\n")
	}
	s.mu.Unlock()
	return s.Store.Commit(ctx, writes...)
}

func (s *writeLog) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (w *world) logWrites() *writeLog {
	log := &writeLog{Store: w.store.Store}
	w.store.Store = log
	return log
}

// hasHashes takes patterns with one group, and what the first match of each must give.
func hasHashes(w *world, text string, golden map[string]string) {
	w.Helper()
	for pattern, want := range golden {
		match := regexp.MustCompile(pattern).FindStringSubmatch(text)
		require.NotNil(w, match, pattern)
		assert.Equal(w, want, match[1], pattern)
	}
}

func TestTheHashesOfATurnAreAsReleased(t *testing.T) {
	runOn(t, config.OpenAIChat, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		log := w.logWrites()
		w.serve("app.invalid", replying(http.StatusOK, ""))
		w.deploy(
			// Format 1 sorted a schema's keys, and an agent's version depends on their order.
			"{type: object, properties: {order_id: {type: string}, amount: {type: number}}, required: [order_id]}",
			"{properties: {amount: {type: number}, order_id: {type: string}}, required: [order_id], type: object}",
			"approval: ask", "dedupe_by: [order_id, amount]",
			"max_steps: 200", "max_output_tokens: 900\n    notify: [app]\n    budget: {turn_usd: 1.50}",
			"prices:", `notify: {app: {webhook: {url: "http://app.invalid", secret: "env:HOOK_SECRET"}}}`+"\nprices:")
		w.do("POST", "/v1/sessions", `{"id": "s1", "agent": "support", "user": "u1", "title": "<Ünï>",
			"instructions": "Be brief.", "metadata": {"b": 1.0, "a": []}, "permission_policy": "reject_all"}`)
		// A usage record's id has the number of its commit in it, and the release made one more commit before the first.
		head, err := w.store.Get(w.ctx, store.Key{Partition: "s#default#s1", Sort: "head"})
		require.NoError(w, err)
		require.NoError(w, w.store.Commit(w.ctx, store.Write{Item: store.Item{Key: head.Key, Version: 2, Data: head.Data}}))
		w.finish(
			decode[api.Turn](w, http.StatusAccepted, w.do("POST", turnsPath, `{"input": "Refund A1"}`, "Idempotency-Key", "k1")),
		)
		w.do("POST", sessionPath(sessionID, "fork"), `{"id": "fork", "seq": 3}`)
		w.do("POST", sessionPath(sessionID, "context"),
			`{"messages": [{"role": "user", "content": "`+strings.Repeat("x", 70_000)+`"}]}`, "Idempotency-Key", "k2")
		pass(10 * time.Minute)
		records := w.do("GET", "/v1/usage/records?from=2000-01-01", nil)

		hasHashes(w, log.String()+string(records.body), map[string]string{
			`s#default#s1 head .*?"details":"(\w+)"`:   "e22h6bxsfd7j8rgxvx2n0h6s",
			`s#default#fork head .*?"details":"(\w+)"`: "bqq30pm9xd795hzsk4ypqvmz",
			`"(turn_\w{24})"`:                          "turn_zrmf9189bnx6np86yeag7cws",
			`"request_hash":"(\w+)"`:                   "6kxet6xejeewrmqq1wn6da5p",
			`agent#(\w+)`:                              "0cckaqr2brwz9n6v41tgfqpv",
			`"fingerprint":"(\w+)"`:                    "kfseevj3ht1atezh5bn434vr",
			`"replay_key":"(\w+)"`:                     "6kr7ne02acqr327p3pp8sm58",
			`"message_id":"(\w+)"`:                     "msg_02q7sj919wksms2y0nqbbj52_0",
			`"call_id":"(\w+)"`:                        "call_7_t765y29kepb1gh1t",
			`#m#(holder\.\w+)`:                         "holder.d2ac4wvrgv46mf7pag17t6j8",
			`"(ntf_\w+)"`:                              "ntf_68r76mavyydq18szdwcbsj10",
			`n#default#(dlv_\w+)`:                      "dlv_1xr6ypbb3hd185cm6scd72nx",
			`"last_edit":"(\w+)"`:                      "mfe753k4693gakcjwjnhmwc8",
			`"blob":"(\w+)/`:                           "4zmym2845jv4q9nm1hhfje2e",
			`(u#default#\d) `:                          "u#default#0",
			`bill#default#u (\S+)`:                     "2000-01-01#gp8j6zga0cgzzxrzfgy3wht8",
			`"(use_\w+)"`:                              "use_98vv5gcr4zh01a2vkf01qne0",
		})
	})
}

func TestTheHashOfARequestWithEveryFieldIsAsReleased(t *testing.T) {
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{}, func(w *world) {
		log := w.logWrites()
		w.serve("app.invalid", replying(http.StatusOK, ""))
		w.deploy("prices:", `notify: {app: {webhook: {url: "http://app.invalid", secret: "env:HOOK_SECRET"}}}`+"\nprices:")

		require.Nil(w, w.submit("m1", `{"session_id": "full", "tenant": "acme", "agent": "support", "user": "u1",
			"input": [{"type": "text", "text": "<é>"}, {"type": "image", "media_type": "image/png", "data": "AAAA"}],
			"output_schema": {"type": "string", "maxLength": 10.0}, "if_busy": "reject", "stream": true,
			"metadata": {"z": 1e3, "a": null}, "notify": ["app"], "priority": "batch"}`))
		w.finish(w.send("hi"))
		w.do("POST", sessionPath(sessionID, "compact?wait=60"), nil)

		hasHashes(w, log.String(), map[string]string{
			`s#acme#full 1#t#(\w+)`:                       "turn_9hskr16c1avxnv47hfwry2pz",
			`s#acme#full .*"request_hash":"(\w+)"`:        "ncvshn3hcwkxfrdsxy83ex52",
			`"kind":"compaction".*"request_hash":"(\w+)"`: "rv111h8bxk2zj1kpbs4dnyyf",
		})
	})
}

func TestTheHashesOfAnAGUIRunAreAsReleased(t *testing.T) {
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{}, func(w *world) {
		log := w.logWrites()

		answer := w.do("POST", "/v1/agents/support/ag-ui", `{"threadId": "not an id", "runId": "r1",
			"tools": [{"name": "confirm", "description": "Ask", "parameters": {"type": "object"}}],
			"messages": [{"id": "m1", "role": "user", "content": "hi"}]}`)

		hasHashes(w, log.String()+string(answer.body), map[string]string{
			`s#default#(thread_\w+)`: "thread_z0s100y780212pr34x7qh21k",
			`"(turn_\w{24})"`:        "turn_379y3ev0pkhpvbjtbaqgkekv",
			`"front_tools":"(\w+)"`:  "pmtad3qfev90za0w3fvdvwfw",
			`"messageId":"(\w+)"`:    "msg_j18skerszhz4krme8ja65a2x",
		})
	})
}
