package scenario

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/tool"
)

// This file is about Lambda tools and Go tools.

const lambdaTarget = `lambda: {function: "arn:aws:lambda:eu-west-1:111111111111:function:refund"}`

func TestALambdaToolGetsItsArgumentsAndContext(t *testing.T) {
	run(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		w.deploy(refundTarget, lambdaTarget)
		w.serve("aws.invalid", http.HandlerFunc(w.serveShop))
		w.shopAnswers(replying(200, `"it worked"`))
		w.finish(w.send("refund", "user", "u7"))

		invocation := only(w, w.shopEffects())
		callID := only(w, payloads[event.ToolFinished](w)).CallID
		assert.Equal(
			w,
			"/2015-03-31/functions/arn:aws:lambda:eu-west-1:111111111111:function:refund/invocations",
			invocation.path,
		)
		assert.Contains(w, invocation.header.Get("Authorization"), "/eu-west-1/lambda/")
		assert.Equal(w, `{"arguments":{"amount":59.90,"order_id":"A1"},"idempotency_key":"`+callID+
			`","tenant":"default","session_id":"s1","call_id":"`+callID+`","user":"u7",`+
			`"approved_by":[{"key_id":"operator"}]}`, invocation.body)
		assert.Equal(w, "it worked", only(w, w.lastPrompt().Results).Text)
	})
}

func TestLambdasAnswerDecidesTheOutcomeAndIsNeverRetriedByTheSDK(t *testing.T) {
	failed := func(payload string) http.HandlerFunc {
		return replying(200, payload, "X-Amz-Function-Error", "Unhandled")
	}
	refused := func(status int, code string) http.HandlerFunc {
		return replying(status, `{"message":"role arn:canary may not"}`, "X-Amzn-ErrorType", code)
	}
	for name, test := range map[string]struct {
		lambda  http.HandlerFunc
		outcome event.Outcome
		output  string
	}{
		"an object": {replying(200, `{"id":1}`), "ok", `{"id":1}`},
		"an error": {
			failed(`{"errorType":"Error","errorMessage":"no such order","trace":["canary"]}`), "error", "no such order",
		},
		"a time-out": {
			failed(`{"errorType":"Sandbox.Timedout","errorMessage":"Task timed out after 3.00 seconds"}`),
			"unknown",
			"Sandbox.Timedout",
		},
		"an older one": {failed(`{"errorMessage":"2026-01-01 Task timed out after 3.00 seconds"}`), "unknown", "timed out"},
		"a crash":      {failed(`{"errorType":"Runtime.ExitError"}`), "unknown", "Runtime.ExitError"},
		"throttled":    {refused(429, "TooManyRequestsException"), "error", "did not run: TooManyRequestsException"},
		"not allowed":  {refused(403, "AccessDeniedException"), "error", "did not run: AccessDeniedException"},
		"its own 500":  {refused(500, "ServiceException"), "unknown", "ServiceException"},
		"hangs up":     {hangingUp, "unknown", "broke"},
	} {
		t.Run(name, func(t *testing.T) {
			runOnOne(t, calling(refundCall), func(w *world) {
				w.deploy(refundTarget, lambdaTarget)
				w.serve("aws.invalid", http.HandlerFunc(w.serveShop))
				w.shopAnswers(test.lambda)
				w.finish(w.send("refund"))
				result := only(w, payloads[event.ToolFinished](w))
				assert.Equal(w, test.outcome, result.Outcome)
				assert.Contains(w, result.Output, test.output)
				assert.Len(w, w.shopEffects(), 1)
				w.neverSaw("canary")
			})
		})
	}
}

func TestAnAsyncLambdaToolGetsAToken(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.deploy(refundTarget, lambdaTarget, "approval: ask", "async: true")
		w.serve("aws.invalid", http.HandlerFunc(w.serveShop))
		turn := w.await(w.send("refund"), session.Waiting)
		var event map[string]any
		require.NoError(w, json.Unmarshal([]byte(only(w, w.shopEffects()).body), &event))
		w.postResult(
			turn.Pending[0].CallID,
			object{"output": "later"},
			"Authorization",
			fmt.Sprint("Bearer ", event["callback_token"]),
		)
		w.await(turn, session.Completed)
	})
}

type parcel struct {
	ID string `json:"id" jsonschema:"The parcel's number"`
}

// compileTrack makes track a Go tool, with further keys.
func compileTrack[In, Out any](w *world, keys string, run func(context.Context, tool.Call, In) (Out, error)) {
	w.Helper()
	w.compiled = []tool.Extension{tool.New("track", "Find a parcel", run)}
	w.deploy(`http: {url: "http://shop.invalid/track"}`, "go: true"+keys)
}

func trackOf(arguments string) agentsim.Call {
	return agentsim.Call{Name: "track", Arguments: arguments}
}

func TestAGoToolsSchemaComesFromItsType(t *testing.T) {
	run(
		t,
		calling(trackOf(`{"id":"P1"}`), trackOf(`{"id":1}`), trackOf(`{"id":"P1","ID":"P2"}`)),
		agentsim.Quirks{},
		func(w *world) {
			compileTrack(w, "", func(_ context.Context, call tool.Call, in parcel) (object, error) {
				return object{"parcel": in.ID, "for": call.Tenant + "/" + call.SessionID + "/" + call.User}, nil
			})
			w.finish(w.send("track", "user", "u7"))
			assert.Equal(w, []string{"ok", "error", "error"}, w.verdicts())
			assert.Equal(w, `{"for":"default/s1/u7","parcel":"P1"}`, w.lastPrompt().Results[0].Text)
			assert.Contains(w, string(w.do("GET", "/v1/agents/support/export", nil).body), `"description":"The parcel's number"`)
		},
	)
}

func TestANewBuildsSchemaAppliesFromTheNextTurn(t *testing.T) {
	runOnOne(t, calling(trackOf(`{"id":"P1"}`)), func(w *world) {
		compileTrack(w, ", approval: ask", func(context.Context, tool.Call, parcel) (string, error) { return "old", nil })
		turn := w.await(w.send("track"), session.Waiting)
		compileTrack(w, "", func(context.Context, tool.Call, struct{ Number int }) (string, error) { return "new", nil })
		w.finish(turn)
		w.finish(w.send("again"))
		assert.Equal(w, []string{"error", "error"}, w.verdicts(), "arguments of the old shape never reach the new code")
		assert.Empty(w, payloads[event.ToolStarted](w))
		assert.Contains(w, payloads[event.ToolFinished](w)[1].Output, "do not match its parameters")
	})
}

func TestWhatAGoToolDoesDecidesItsOutcome(t *testing.T) {
	for name, test := range map[string]struct {
		does     func(context.Context) error
		outcome  event.Outcome
		attempts int
	}{
		"an error":            {func(context.Context) error { return errors.New("no such parcel") }, "error", 1},
		"a temporary error":   {func(context.Context) error { return fmt.Errorf("busy: %w", tool.ErrTemporary) }, "error", 5},
		"a doubt":             {func(context.Context) error { return tool.ErrUnknown }, "unknown", 5},
		"a panic":             {func(context.Context) error { panic("canary") }, "unknown", 5},
		"heeds its time-out":  {func(ctx context.Context) error { <-ctx.Done(); return errors.New("stopped") }, "unknown", 5},
		"ignores it":          {func(context.Context) error { time.Sleep(5 * time.Minute); return nil }, "unknown", 5},
		"finishes just after": {func(ctx context.Context) error { <-ctx.Done(); return nil }, "ok", 1},
	} {
		t.Run(name, func(t *testing.T) {
			runOnOne(t, calling(trackCall), func(w *world) {
				w.compiled = []tool.Extension{
					tool.New("track", "", func(ctx context.Context, _ tool.Call, _ struct{}) (string, error) {
						return "", test.does(ctx)
					}),
				}
				w.deploy(`http: {url: "http://shop.invalid/track"}, timeout: 5m`, "go: true, idempotent: true, timeout: 2s")
				w.finish(w.send("track"))
				assert.Equal(w, []event.Outcome{test.outcome}, w.outcomes())
				assert.Len(w, payloads[event.ToolStarted](w), test.attempts)
				w.neverSaw("canary")
				pass(5 * time.Minute)
			})
		})
	}
}

func TestAGoToolThatIgnoresItsTimeOutHasALateResult(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		compileTrack(w, "", func(context.Context, tool.Call, struct{}) (string, error) {
			time.Sleep(5*time.Minute + 30*time.Second)
			return "at last", nil
		})
		w.finish(w.send("track"))
		pass(time.Minute)
		assert.Equal(w, "at last", only(w, payloads[event.LateResult](w)).Output)
	})
}

func TestAnAsyncGoToolGetsAToken(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		calls := make(chan tool.Call, 1)
		compileTrack(w, ", async: true", func(_ context.Context, call tool.Call, _ struct{}) (string, error) {
			calls <- call
			return "", nil
		})
		turn := w.await(w.send("track"), session.Waiting)
		call := <-calls
		w.postResult(call.ID, object{"output": "later"}, "Authorization", "Bearer "+call.CallbackToken)
		w.await(turn, session.Completed)
	})
}

func TestAGoToolThatIsNotCompiledInFailsItsAgentsTurns(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.deploy(`http: {url: "http://shop.invalid/track"}`, "go: true")
		assert.Contains(w, w.fails(w.send("hi"), event.CodeUnknownAgent).Message, `no Go tool "track" is compiled in`)
	})
}

func TestATurnWaitsForAToolFunctionThatIsSlowToDescribeItsTools(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		compileTrack(w, "", func(context.Context, tool.Call, parcel) (string, error) { return "", nil })
		mended := time.Now().Add(20 * time.Minute)
		w.tune(func(k *knobs) {
			k.copies = func(wake session.Wake) int {
				if wake.Catalogue != "" && time.Now().Before(mended) {
					return 0
				}
				return 1
			}
		})
		turn := w.send("hi")
		pass(10 * time.Minute)
		assert.Equal(w, session.Queued, w.read(turn).Status)
		assert.Contains(w, w.fails(turn, event.CodeUnknownAgent).Message, "has not said which Go tools")

		pass(time.Until(mended) + time.Minute)
		_, deployed := w.tuned()
		require.NoError(w, deployed.runtime.Catalogues.Warm(w.ctx))
		pass(0)
		w.finish(w.send("hi"))
	})
}
