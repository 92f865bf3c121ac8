package scenario

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const (
	nextSecret = "whsec_next0123456789abcdefghijklmnopqr"
	withCheck  = `check: {url: "http://check.invalid/status"}`
)

// isSigned verifies a request as docs/http-tools.md says to.
func isSigned(secret string, r *http.Request, body []byte) bool {
	lines := []string{r.Method, "http://" + r.Host + r.RequestURI}
	for _, name := range []string{"Tenant", "Session", "Call", "User", "Approved-By"} {
		lines = append(lines, r.Header.Get("Turnbook-"+name))
	}
	id := fmt.Sprintf("req_%x", sha256.Sum256([]byte(strings.Join(lines, "\n"))))
	verifier, _ := standardwebhooks.NewWebhook(secret)
	return verifier.Verify(body, r.Header) == nil && r.Header.Get("Webhook-Id") == id
}

// checkAnswers has the check give each answer in turn, and then the last one.
func (w *world) checkAnswers(answers ...string) {
	var asked atomic.Int64
	w.serve("check.invalid", http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(out, answers[min(int(asked.Add(1)), len(answers))-1])
	}))
}

func TestASignatureCoversTheRequestAndWhoseItIsUnderBothSecrets(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		target := `http: {method: put, url: "http://shop.invalid/orders/{order_id}?v=2", secret: SECRETS}`
		w.deploy(refundTarget, strings.Replace(target, "SECRETS", `"env:HOOK_SECRET"`, 1))
		turn := w.await(w.send(refunding("a b/ü", 5), "user", "zoë"), session.Waiting)
		w.setEnv("NEXT_SECRET", nextSecret)
		w.deploy(refundTarget, strings.Replace(target, "SECRETS", `["env:HOOK_SECRET", "env:NEXT_SECRET"]`, 1))
		w.shopAnswers(func(_ http.ResponseWriter, r *http.Request) {
			body := []byte(`{"amount":5}`)
			assert.Equal(w, "PUT /orders/a%20b%2F%C3%BC?v=2", r.Method+" "+r.RequestURI)
			assert.True(w, isSigned(hookSecret, r, body))
			assert.True(w, isSigned(nextSecret, r, body), "a turn that was waiting signs with the new secret too")
			for _, forge := range []func(*http.Request){
				func(r *http.Request) { r.Method = "DELETE" },
				func(r *http.Request) { r.RequestURI += "0" },
				func(r *http.Request) { r.Header.Set("Turnbook-User", "bob") },
				func(r *http.Request) { r.Header.Del("Turnbook-Approved-By") },
			} {
				forged := r.Clone(r.Context())
				forge(forged)
				assert.False(w, isSigned(hookSecret, forged, body))
			}
		})
		w.finish(turn)
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestAWebhookIsSignedWithBothSecrets(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.setEnv("NEXT_SECRET", nextSecret)
		w.deploy(
			"max_steps: 200",
			"notify: [ops]",
			"prices:",
			`notify: {ops: {webhook: {url: "http://hooks.invalid", secret: ["env:HOOK_SECRET", "env:NEXT_SECRET"]}}}`+
				"\nprices:",
		)
		var verified atomic.Int64
		w.serve("hooks.invalid", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			for _, secret := range []string{hookSecret, nextSecret} {
				if verifier, _ := standardwebhooks.NewWebhook(secret); verifier.Verify(body, r.Header) == nil {
					verified.Add(1)
				}
			}
		}))
		w.finish(w.send("hi"))
		pass(time.Second)
		assert.EqualValues(w, 2, verified.Load())
	})
}

func TestAnArgumentThatWouldClimbThePathIsRefusedBeforeAnyoneIsAsked(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.deploy(refundTarget, `http: {method: DELETE, url: "http://shop.invalid/orders/{order_id}"}`)
		assert.Contains(w, w.refund(sessionID, "", "../users", 1).Output, "order_id goes in a path")
		assert.Empty(w, w.shopEffects())
	})
}

func TestARequestWithoutABodyIsNotSentAgainWhenAKeptConnectionBreaks(t *testing.T) {
	for _, method := range []string{"GET", "DELETE"} {
		t.Run(method, func(t *testing.T) {
			runOnOne(t, dictated, func(w *world) {
				w.deploy(refundTarget, `http: {method: `+method+`, url: "http://shop.invalid/{order_id}"}`, "approval: ask", "")
				w.shopAnswers(func(_ http.ResponseWriter, r *http.Request) {
					assert.Equal(w, []any{"/A?amount=1", int64(0)}, []any{r.RequestURI, r.ContentLength})
				}, hangingUp, worked)
				w.refund(sessionID, "", "A", 1)
				assert.Equal(w, event.OutcomeUnknown, w.refund(sessionID, "", "B", 1).Outcome)
				assert.Len(w, w.shopEffects(), 2)
			})
		})
	}
}

func TestACheckSettlesAnUnknownCallOnceItsTimeoutHasPassed(t *testing.T) {
	runTimed(t, dictated, agentsim.Quirks{}, func(w *world) {
		w.deploy(refundTarget, `http: {url: "http://shop.invalid/refund", secret: "env:HOOK_SECRET"}`,
			"approval: ask", dailyLimit+"\n    on_unknown: ask\n    timeout: 5m\n    "+withCheck)
		w.shopAnswers(hangingUp)
		began := time.Now()
		w.serve("check.invalid", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			assert.GreaterOrEqual(w, time.Since(began), 5*time.Minute)
			assert.True(w, isSigned(hookSecret, r, body))
			assert.JSONEq(w, `{"call_id":"`+w.shopEffects()[0].header.Get("Turnbook-Call")+`"}`, string(body))
			_, _ = io.WriteString(out, `{"status": "ok", "output": "Paid as re_1"}`)
		}))
		ended := w.refund(sessionID, "ann", "A", 60)
		assert.Equal(w, []any{event.OutcomeOK, "Paid as re_1", "check"}, []any{ended.Outcome, ended.Output, ended.KeyID})
		assert.Equal(w, "Paid as re_1", only(w, w.lastPrompt().Results).Text)
		assert.Equal(w, "60", w.used("user=ann"))
	})
}

func TestACheckThatSaysErrorGivesTheReservationAndTheDedupeKeyBack(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs(dailyLimit, withCheck, "dedupe_by: [order_id]", "dedupe_scope: user")
		w.checkAnswers(`<html>`, `{"status":"unknown"}`, `{"status":"error"}`)
		w.once(at("tool", "tool", before), (*life).kill)
		assert.Equal(w, event.OutcomeError, w.refund(sessionID, "ann", "A", 60).Outcome)
		assert.Equal(w, event.OutcomeOK, w.refund("s2", "ann", "A", 60).Outcome)
		assert.Equal(w, "60", w.used("user=ann"))
	})
}

func TestACheckThatCannotSayLeavesTheCallToAPerson(t *testing.T) {
	for name, fail := range map[string]func(*world){
		"it does not know":  func(w *world) { w.checkAnswers(`{"status":"pending"}`) },
		"it is unreachable": func(*world) {},
		"it answers 404": func(w *world) {
			w.serve("check.invalid", replying(http.StatusNotFound, `{"status":"error"}`))
		},
		"its workers die": func(w *world) {
			w.checkAnswers(`{"status":"error"}`)
			w.tune(func(k *knobs) {
				k.atStep = func(l *life, s step) {
					if at("tool", "tool", before)(l, s) && len(w.shopEffects()) > 0 {
						l.kill()
					}
				}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnOne(t, dictated, func(w *world) {
				w.refundIs(dailyLimit, withCheck, "on_unknown: ask")
				w.shopAnswers(hangingUp)
				fail(w)
				turn := w.await(w.send(refunding("A", 60), "user", "ann"), session.Waiting)
				require.Equal(w, "resolution", only(w, turn.Pending).Kind)
				assert.Equal(w, "60", w.used("user=ann"))
			})
		})
	}
}
