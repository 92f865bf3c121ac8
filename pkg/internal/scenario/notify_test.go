package scenario

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/notify"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const targets = `notify:
  app: {webhook: {url: "http://hooks.invalid/app", secret: "env:HOOK_SECRET"}}
  audit: {webhook: {url: "http://hooks.invalid/audit", secret: "env:HOOK_SECRET"},
    events: [tool.finished, tool.late_result, usage.recorded]}
  reply: {webhook: {url: "http://hooks.invalid/reply", secret: "env:HOOK_SECRET"}}
prices:`

// hooks receives webhooks, and verifies each with the Standard Webhooks library.
type hooks struct {
	w      *world
	mu     sync.Mutex
	answer http.HandlerFunc
	heard  map[string][]notify.Notification
}

// notifying deploys the targets, and gives the agent those in a list.
func (w *world) notifying(list string, edits ...string) *hooks {
	h := &hooks{w: w, answer: worked, heard: map[string][]notify.Notification{}}
	w.deploy(append(edits, "prices:", targets, "max_steps: 200", "notify: "+list)...)
	verifier, err := standardwebhooks.NewWebhook(hookSecret)
	require.NoError(w, err)
	w.serve("hooks.invalid", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var notification notify.Notification
		assert.NoError(w, errors.Join(verifier.Verify(body, r.Header), json.Unmarshal(body, &notification)))
		assert.Equal(w, notification.ID, r.Header.Get("Webhook-Id"))
		h.mu.Lock()
		h.heard[r.URL.Path[1:]] = append(h.heard[r.URL.Path[1:]], notification)
		answer := h.answer
		h.mu.Unlock()
		answer(out, r)
	}))
	return h
}

func (h *hooks) answerWith(answer http.HandlerFunc) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.answer = answer
}

func (h *hooks) at(target string) []notify.Notification {
	pass(0)
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.heard[target])
}

// types lists the distinct notifications that a target has had, in the ledger's order.
func (h *hooks) types(target string) (types []string) {
	all := h.at(target)
	slices.SortStableFunc(all, func(a, b notify.Notification) int { return cmp.Compare(*a.Seq, *b.Seq) })
	for _, notification := range slices.CompactFunc(all, func(a, b notify.Notification) bool { return a.ID == b.ID }) {
		types = append(types, notification.Type)
	}
	return types
}

func (w *world) undelivered(headers ...string) []api.Undelivered {
	w.Helper()
	return get[api.List[api.Undelivered]](w, "/v1/notifications/undelivered", headers...).Data
}

func TestTargetsHearOfApprovalsAndOutcomes(t *testing.T) {
	runTimed(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		h := w.notifying("[app, audit]")
		turn := decode[api.Turn](w, http.StatusOK, w.do("POST", turnsPath+"?wait=9",
			object{"agent": "support", "input": "refund", "metadata": object{"ticket": 7}}, "Idempotency-Key", "k1"))
		assert.Equal(w, []string{"approval.requested"}, h.types("app"))
		w.finish(turn)
		pass(time.Minute)

		require.Len(w, h.at("app"), 2)
		done := h.at("app")[1]
		ev := w.ledgerOf(sessionID)[*done.Seq-1]
		assert.Equal(w, notify.Notification{
			ID: done.ID, Type: "turn.completed", Tenant: "default", SessionID: new(sessionID), TurnID: &turn.ID, Seq: &ev.Seq,
			IdempotencyKey: new("k1"), Metadata: event.Metadata{"ticket": []byte("7")}, Data: ev.Data,
			Agent: new("support"),
		}, done)
		assert.ElementsMatch(
			w,
			[]string{"tool.finished", "usage.recorded"},
			slices.Compact(slices.Sorted(slices.Values(h.types("audit")))),
		)

		pass(7 * time.Hour)
		assert.False(w, w.store.anythingDue(), "a notice that was delivered leaves nothing behind")
	})
}

func TestEveryEndOfATurnIsNotified(t *testing.T) {
	runOnOne(t, slowIf("slow"), func(w *world) {
		h := w.notifying("[app]", "turn_timeout: 1h", "turn_timeout: 1m")
		running := w.send("slow")
		queued := w.send("queued")
		w.cancel(queued)
		w.fails(running, event.CodeTimeout)
		w.do("POST", turnsPath+"?wait=9", object{"input": "with no key"})
		assert.Equal(w, []string{"turn.cancelled", "turn.failed", "turn.completed"}, h.types("app"))
		for _, notification := range h.at("app") {
			assert.Equal(w, notification.Type == "turn.completed", notification.IdempotencyKey == nil)
		}
	})
}

func TestASlowTargetNeverDelaysATurn(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		h := w.notifying("[app, audit]")
		h.answerWith(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		start := time.Now()
		w.finish(w.send("one"))
		w.finish(w.send("two"))
		assert.Less(w, time.Since(start), time.Second)

		pass(time.Second)
		h.answerWith(worked)
		pass(time.Minute)
		assert.Len(w, h.at("app"), 8, "each timed out once, and then arrived")
		assert.Len(w, h.types("app"), 4)
	})
}

func TestANotificationIsRetriedWithBackoffThenGivenUpVisibly(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		h := w.notifying("[app]")
		h.answerWith(replying(500, "canary"))
		turn := w.finish(w.send("hi"))
		pass(10 * time.Minute)
		assert.Len(w, h.at("app"), 5)
		assert.Empty(w, w.undelivered())

		pass(25 * time.Hour)
		tries := h.at("app")
		record := only(w, w.undelivered())
		assert.InDelta(w, 30, len(tries), 2)
		assert.Len(w, h.types("app"), 1, "every try has the same id")
		assert.Equal(
			w,
			[]any{"app", turn.ID, len(tries), "the webhook answered HTTP 500", tries[0].ID},
			[]any{
				record.Target,
				*record.TurnID,
				record.Attempts,
				record.LastError,
				only(w, record.Notifications).NotificationID,
			},
		)
		assert.False(w, w.store.anythingDue())

		retry := "/v1/notifications/undelivered/" + record.ID + "/retry"
		assert.Empty(w, w.undelivered("Turnbook-Tenant", "acme"))
		w.refused(http.StatusNotFound, "notification_not_found", w.do("POST", retry, nil, "Turnbook-Tenant", "acme"))
		h.answerWith(worked)
		assert.Equal(w, http.StatusOK, w.do("POST", retry, nil).StatusCode)
		assert.Len(w, h.at("app"), len(tries)+1)
		assert.Empty(w, w.undelivered())
	})
}

func TestATargetMayAskForAPauseOrForAnEnd(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		h := w.notifying("[app]")
		h.answerWith(replying(429, "", "Retry-After", "1800"))
		w.finish(w.send("hi"))
		pass(29 * time.Minute)
		assert.Len(w, h.at("app"), 1)

		h.answerWith(replying(http.StatusGone, ""))
		pass(4 * time.Minute)
		assert.Equal(w, 2, only(w, w.undelivered()).Attempts)
	})
}

func TestANotificationSurvivesAKillAtAnyOfItsStepsAndALostWakeUp(t *testing.T) {
	strikes := map[string]func(*world){"a lost wake-up": func(w *world) {
		var lost atomic.Bool
		w.tune(func(k *knobs) {
			k.copies = func(wake session.Wake) int {
				if wake.Worker == session.NotifyWorker && !lost.Swap(true) {
					return 0
				}
				return 1
			}
		})
	}}
	for _, s := range []step{{kind: "target"}, {kind: "target", after: true}, {kind: "commit"}} {
		strikes[fmt.Sprint(s)] = func(w *world) { w.once(at("notify", s.kind, s.after), (*life).kill) }
	}
	for name, strike := range strikes {
		t.Run(name, func(t *testing.T) {
			runOnOne(t, chat, func(w *world) {
				h := w.notifying("[app]")
				strike(w)
				w.finish(w.send("hi"))
				pass(lease + reconcileEvery)
				assert.Equal(w, []string{"turn.completed"}, h.types("app"))
				pass(time.Hour)
				assert.LessOrEqual(w, len(h.at("app")), 2)
			})
		})
	}
}

func TestManyApprovalsOfOneCommitAllArriveAndLargeDataIsLeftOut(t *testing.T) {
	calls := append(
		slices.Repeat([]agentsim.Call{refundCall}, 127),
		refundOf(`{"order_id":"`+strings.Repeat("x", 300_000)+`"}`),
	)
	runOnOne(t, calling(calls...), func(w *world) {
		h := w.notifying("[app]")
		var requests atomic.Int64
		h.answerWith(func(out http.ResponseWriter, _ *http.Request) {
			time.Sleep(200 * time.Millisecond)
			if requests.Add(1) == 70 {
				out.WriteHeader(http.StatusServiceUnavailable)
			}
		})
		w.await(w.send("refund"), session.Waiting)
		pass(2 * time.Minute)
		require.Len(w, h.at("app"), 129)
		assert.Len(w, h.types("app"), 128)
		assert.Equal(w, []any{true, "null"}, []any{h.at("app")[128].Truncated, string(h.at("app")[128].Data)})
	})
}

func TestANotificationThatIsRefusedDoesNotHoldBackTheOthersOfItsCommit(t *testing.T) {
	runOnOne(t, calling(refundCall, refundCall), func(w *world) {
		h := w.notifying("[app]")
		h.answerWith(func(out http.ResponseWriter, r *http.Request) {
			h.mu.Lock()
			defer h.mu.Unlock()
			if r.Header.Get("Webhook-Id") == h.heard["app"][0].ID {
				out.WriteHeader(http.StatusBadRequest)
			}
		})
		w.await(w.send("refund"), session.Waiting)
		pass(10 * time.Second)
		heard := h.at("app")
		require.Len(w, heard, 3)
		assert.Equal(w, []bool{false, true}, []bool{heard[1].ID == heard[0].ID, heard[2].ID == heard[0].ID})
	})
}

func TestAProducerHearsOfItsOutcomesAndRefusals(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		h := w.notifying("[app]")
		_, deployed := w.tuned()
		submit := func(messageID, body string) (code string, reported bool) {
			problem, reported := deployed.server.Submit(w.ctx, messageID, []byte(body))
			return cmp.Or(problem, &api.Problem{}).Code, reported
		}
		submit("m1", `{"session_id": "s1", "agent": "support", "input": "hi", "notify": ["reply", "app", "reply"]}`)
		assert.Equal(w, "m1", *only(w, h.at("reply")).IdempotencyKey)
		assert.Equal(w, h.at("reply"), h.at("app"))

		for i, test := range []struct {
			body, code string
			reported   bool
		}{
			{
				`{"session_id": "s1", "idempotency_key": "m1", "input": "other", "notify": ["reply"], "metadata": {"n": 1}}`,
				"idempotency_conflict",
				true,
			},
			{`{"session_id": "a b", "tenant": "#", "input": 7, "notify": ["reply"]}`, "invalid_request", true},
			{`{"session_id": "s1", "input": "hi", "notify": ["reply", "typo"]}`, "invalid_request", true},
			{`{"session_id": "s1", "input": "hi", "notify": ["typo"]}`, "invalid_request", false},
			{`{"session_id": "s1", "inptu": "hi", "notify": ["audit"]}`, "invalid_request", false},
			{`{"notify": ["reply"], `, "invalid_json", false},
		} {
			code, reported := submit(fmt.Sprint("bad", i), test.body)
			assert.Equal(w, []any{test.code, test.reported}, []any{code, reported}, test.body)
			pass(0)
		}
		rejections := h.at("reply")[1:]
		require.Len(w, rejections, 3)
		first := rejections[0]
		assert.Equal(
			w,
			[]any{"turn.rejected", "m1", "s1", "1"},
			[]any{first.Type, *first.IdempotencyKey, *first.SessionID, string(first.Metadata["n"])},
		)
		assert.Regexp(w, `"code":"idempotency_conflict".*"message":".*other.*"message_id":"bad0"`, string(first.Data))
		assert.Nil(w, rejections[1].SessionID)
		assert.Len(w, h.at("app"), 5, "the agent's target hears of the refusals that can be traced to it")
	})
}

// EventBridge documents that it answers 200, with no failed entry, to an event for a bus that does not exist.
func TestAnEventForABusThatDoesNotExistIsNotTakenForDelivered(t *testing.T) {
	for refusal, wantedPuts := range map[string]int64{"ResourceNotFoundException": 0, "AccessDeniedException": 1} {
		runOnOne(t, chat, func(w *world) {
			var puts atomic.Int64
			w.serve("aws.invalid", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
				if strings.HasSuffix(r.Header.Get("X-Amz-Target"), "DescribeEventBus") {
					replying(http.StatusBadRequest, `{"__type": "`+refusal+`"}`)(out, r)
					return
				}
				puts.Add(1)
				replying(http.StatusOK, `{"FailedEntryCount": 0, "Entries": [{"EventId": "1"}]}`)(out, r)
			}))
			w.deploy("prices:", "notify: {bus: {eventbridge: {bus: odrers}}}\nprices:", "max_steps: 200", "notify: [bus]")
			w.finish(w.send("hi"))
			pass(4 * 24 * time.Hour)
			assert.Equal(w, wantedPuts, puts.Load())
			undelivered := string(w.do("GET", "/v1/notifications/undelivered", nil).body)
			assert.Equal(w, wantedPuts == 0, strings.Contains(undelivered, refusal), undelivered)
		})
	}
}
