package scenario

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tmaxmax/go-sse"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// streamed is all that one stream gave.
type streamed struct {
	events []event.Event
	text   string
	took   time.Duration
}

func (s streamed) last() event.Event { return s.events[len(s.events)-1] }

// stream reads a stream until the server ends it.
func (w *world) stream(method, path string, body any, headers ...string) (all streamed) {
	w.Helper()
	began := time.Now()
	answer := w.open(method, path, body, append(headers, "Accept", "text/event-stream")...)
	defer func() { _ = answer.Body.Close() }()
	require.Equal(w, []any{200, "text/event-stream"}, []any{answer.StatusCode, answer.Header.Get("Content-Type")})
	for frame, err := range sse.Read(answer.Body, nil) {
		require.NoError(w, err)
		if frame.Type == "delta" {
			var delta ledger.Delta
			require.NoError(w, json.Unmarshal([]byte(frame.Data), &delta))
			all.text += delta.Text
			continue
		}
		all.events = append(all.events, event.Event{})
		require.NoError(w, json.Unmarshal([]byte(frame.Data), &all.events[len(all.events)-1]))
		require.Equal(w, fmt.Sprint(all.last().Seq), frame.LastEventID)
	}
	all.took = time.Since(began)
	return all
}

func saying(input string) object { return object{"agent": "support", "input": input} }

func turnEventsPath(turnID string) string { return turnsPath + "/" + turnID + "/events" }

func (w *world) eventsOfTurn(turnID string) []event.Event {
	all := slices.DeleteFunc(w.ledgerOf(sessionID), func(ev event.Event) bool { return ev.TurnID != turnID })
	return all[:slices.IndexFunc(all, event.Event.EndsTurn)+1]
}

func TestOneRequestStreamsATurnUntilItWaitsAndAnotherUntilItEnds(t *testing.T) {
	runTimed(t, calling(refundCall), agentsim.Quirks{DeltaPause: 100 * time.Millisecond}, func(w *world) {
		first := w.stream("POST", turnsPath, saying("Refund A1"), "Idempotency-Key", "once")
		turnID := first.events[0].TurnID
		assert.Equal(w, "approval.requested", first.last().Type)
		assert.Equal(w, "Let me see.", first.text)
		assert.Less(w, first.took, 10*time.Second)

		resumeAt := []string{"Last-Event-ID", fmt.Sprint(first.last().Seq)}
		assert.Zero(w, w.stream("GET", turnEventsPath(turnID), nil, resumeAt...), "a waiting turn holds no stream")
		waiting := decode[api.Turn](w, http.StatusOK, w.do("POST", turnsPath, saying("Refund A1"), "Idempotency-Key", "once"))
		require.Equal(w, turnID, waiting.ID, "the same request, asking for JSON")
		require.NoError(w, w.allow(sessionID, waiting.Pending[0].CallID))

		second := w.stream("POST", turnsPath, saying("Refund A1"), append(resumeAt, "Idempotency-Key", "once")...)
		assert.Equal(w, "All done now.", second.text)
		assert.Less(w, second.took, 10*time.Second)
		w.lateUsageArrives()
		whole := w.eventsOfTurn(turnID)
		assert.Equal(w, whole, slices.Concat(first.events, second.events))
		for i, ev := range whole[:len(whole)-1] {
			rest := w.stream("GET", turnEventsPath(turnID), nil, "Last-Event-ID", fmt.Sprint(ev.Seq))
			assert.Equal(w, whole, append(whole[:i+1:i+1], rest.events...))
		}
	})
}

func TestAQueuedTurnsStreamHasNothingOfTheTurnsAroundIt(t *testing.T) {
	echo := func(prompt agentsim.Prompt) agentsim.Step {
		return agentsim.Step{Think: time.Second, Say: []string{"You said " + prompt.Input}}
	}
	runOn(t, config.OpenAIChat, echo, agentsim.Quirks{DeltaPause: 100 * time.Millisecond}, func(w *world) {
		w.send("one", "stream", true)
		middle := w.send("two", "stream", true)
		last := w.send("three", "stream", true)
		got := w.stream("GET", turnEventsPath(middle.ID), nil)
		pass(0)
		assert.Equal(w, session.Running, w.read(last).Status)
		assert.Equal(w, "You said two", got.text)
		assert.Equal(w, w.eventsOfTurn(middle.ID), got.events)
		w.finish(last)
	})
}

func TestAStreamIsRefusedBeforeItsTurnIsAccepted(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.finish(w.send("hi"))
		stored := w.ledgerOf(sessionID)
		asStream := []string{"Accept", "text/event-stream"}
		w.refused(403, "forbidden", w.do("POST", turnsPath, saying("hi"), append(asStream, w.keyWith("turns")...)...))
		w.refused(422, "invalid_request", w.do("POST", turnsPath, saying("hi"), append(asStream, "Last-Event-ID", "x")...))
		w.refused(422, "invalid_request", w.do("POST", turnsPath, saying("hi"), append(asStream, "Last-Event-ID", "3")...))
		w.refused(422, "invalid_request", w.do("POST", turnsPath+"?until=never", saying("hi"), asStream...))
		w.refused(404, "turn_not_found", w.do("GET", turnEventsPath("turn_none"), nil, asStream...))
		assert.Equal(w, stored, w.ledgerOf(sessionID))

		both := w.do("POST", turnsPath, saying("hi"), "Accept", "application/json, text/event-stream")
		assert.Equal(w, "application/json", both.Header.Get("Content-Type"))
	})
}

func TestAnIDFromAnotherSessionHidesNothingOfANewTurn(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		got := w.stream("POST", turnsPath, saying("hi"), "Idempotency-Key", "new", "Last-Event-ID", "999")
		require.NotEmpty(w, got.events)
		assert.Equal(w, w.eventsOfTurn(got.last().TurnID), got.events)
	})
}

func TestATurnsStreamThatFailsDoesNotEndCleanly(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		w.slowShop(time.Minute)
		w.once(at("intake", "wake", after), func(l *life) {
			time.AfterFunc(time.Second, func() { l.throttle(throttlingForm{code: "InternalServerError"}, time.Hour) })
		})
		answer := w.open("POST", turnsPath, saying("hi"), "Accept", "text/event-stream")
		defer func() { _ = answer.Body.Close() }()
		_, err := io.ReadAll(answer.Body)
		assert.Error(w, err)
	})
}

func TestNothingIsHeldOpenWhileABatchTurnWaitsBetweenItsSteps(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		const backlog = 2 * time.Minute
		w.delayWakeUps(backlog)
		held := &heldTime{RoundTripper: w.http}
		app := w.client()
		app.Transport = held
		request := client.TurnRequest{Agent: "support", Input: client.Text("hi"), Priority: "batch"}
		ended, err := app.Run(w.ctx, sessionID, request)
		require.NoError(w, err)
		assert.Equal(w, client.Completed, ended.Status)
		assert.Less(w, time.Duration(held.nanoseconds.Load()), 5*time.Second)
		w.delayWakeUps(0)
	})
}

// longTurn takes 20 minutes, in tool calls of four.
func longTurn(t *testing.T, test func(*world)) {
	runOnOne(t, inRounds(slices.Repeat([]agentsim.Call{trackCall}, 5)...), func(w *world) {
		w.slowShop(4 * time.Minute)
		test(w)
	})
}

func (w *world) runAGUI(headers ...string) (body string, took time.Duration) {
	began := time.Now()
	message := object{"id": "m", "role": "user", "content": "hi"}
	input := object{"threadId": sessionID, "runId": "r", "messages": []object{message}}
	answer := w.open("POST", "/v1/agents/support/ag-ui", input, headers...)
	defer func() { _ = answer.Body.Close() }()
	content, err := io.ReadAll(answer.Body)
	require.NoError(w, err)
	return string(content), time.Since(began)
}

func TestATurnsStreamLastsFourteenMinutes(t *testing.T) {
	longTurn(t, func(w *world) {
		assert.Equal(w, 14*time.Minute, w.stream("POST", turnsPath, saying("hi")).took)
	})
	longTurn(t, func(w *world) {
		body, took := w.runAGUI()
		assert.Equal(w, 14*time.Minute, took)
		assert.Contains(w, body, `"code":"unfinished"`)
	})
}

func TestAStreamEndsWithinAMinuteOfItsCredential(t *testing.T) {
	const endsAfter = 150 * time.Second
	for name, credential := range map[string]func(*world) []string{
		"a revoked key": func(w *world) []string {
			key := w.makeKey(object{"scopes": []string{"read", "turns"}})
			time.AfterFunc(endsAfter, func() { w.do("DELETE", "/v1/keys/"+key.ID, nil) })
			return bearer(key.Key)
		},
		"an expired token": func(w *world) []string {
			w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support"})
			return w.token(object{"ttl": endsAfter.Seconds()})
		},
	} {
		t.Run(name, func(t *testing.T) {
			longTurn(t, func(w *world) {
				took := w.stream("POST", turnsPath, saying("hi"), credential(w)...).took
				assert.InDelta(w, endsAfter+30*time.Second, took, float64(30*time.Second+heartbeat))
			})
			longTurn(t, func(w *world) {
				body, took := w.runAGUI(credential(w)...)
				assert.InDelta(w, endsAfter+30*time.Second, took, float64(30*time.Second+heartbeat))
				assert.Contains(w, body, "RUN_ERROR")
			})
		})
	}
}

const heartbeat = 15 * time.Second

func TestAStreamOutlastsThrottling(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		w.slowShop(time.Minute)
		w.once(at("intake", "wake", after), func(l *life) {
			time.AfterFunc(time.Second, func() { l.throttle(throttlingForms[2], 90*time.Second) })
		})
		assert.Equal(w, "turn.completed", w.stream("POST", turnsPath, saying("hi")).last().Type)
	})
}

func TestAReaderPollsLessWhileNothingHappens(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.finish(w.send("hi"))
		_, deployed := w.tuned()
		deployed.server.Poll = stackspec.PollEvery
		reads := w.store.reads.Load()
		assert.Equal(w, time.Minute, w.stream("GET", eventsPath, nil).took)
		assert.Less(w, w.store.reads.Load()-reads, int64(time.Minute/stackspec.PollEvery/4))
	})
}

// heldTime is a transport that adds up how long its requests stay open. On AWS, that is a function's time.
type heldTime struct {
	http.RoundTripper
	requests, nanoseconds atomic.Int64
}

func (h *heldTime) RoundTrip(request *http.Request) (*http.Response, error) {
	h.requests.Add(1)
	began := time.Now()
	response, err := h.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Body = onClose{response.Body, func() { h.nanoseconds.Add(int64(time.Since(began))) }}
	}
	return response, err
}

type onClose struct {
	io.ReadCloser
	closed func()
}

func (c onClose) Close() error {
	c.closed()
	return c.ReadCloser.Close()
}

func TestTheClientStreamsATurnInOneRequestAndStopsWhenItWaits(t *testing.T) {
	model := func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "hi" {
			return sayDone
		}
		return calling(refundCall)(prompt)
	}
	runOnOne(t, model, func(w *world) {
		held := &heldTime{RoundTripper: w.http}
		app := w.client()
		app.Transport = held
		read := func(input string) (types []string, text string) {
			request := client.TurnRequest{Agent: "support", Input: client.Text(input)}
			for update, err := range app.Stream(w.ctx, sessionID, request) {
				require.NoError(w, err)
				types = append(types, update.Type)
				text += update.Text
			}
			return strings.Fields(strings.Join(types, " ")), text
		}
		types, text := read("hi")
		assert.Equal(w, []string{"turn.accepted", "turn.completed"}, []string{types[0], types[len(types)-1]})
		assert.Equal(w, "All done now.", text)
		assert.EqualValues(w, 1, held.requests.Load())

		types, _ = read("Refund A1")
		assert.Equal(w, "approval.requested", types[len(types)-1])
	})
}

func TestTheClientResumesAStreamThatOutlastsItsLimit(t *testing.T) {
	longTurn(t, func(w *world) {
		held := &heldTime{RoundTripper: w.http}
		app := w.client()
		app.Transport = held
		var seqs []int64
		request := client.TurnRequest{Agent: "support", Input: client.Text("hi")}
		for update, err := range app.Stream(w.ctx, sessionID, request) {
			require.NoError(w, err)
			if update.Seq > 0 {
				seqs = append(seqs, update.Seq)
			}
		}
		assert.Len(w, seqs, len(w.ledgerOf(sessionID))-1)
		assert.True(w, slices.IsSorted(seqs))
		assert.EqualValues(w, 3, held.requests.Load(), "two streams, and one read of the turn between them")
	})
}

func TestTheClientHoldsNoRequestOpenWhileNothingRuns(t *testing.T) {
	const idleFor = 10 * time.Minute
	untilCompleted := func(updates func(func(client.Update, error) bool)) error {
		for update, err := range updates {
			if err != nil || update.Type == "turn.completed" {
				return err
			}
		}
		return io.ErrUnexpectedEOF
	}
	for name, await := range map[string]func(context.Context, *client.Client, client.Turn) error{
		"Follow": func(ctx context.Context, app *client.Client, _ client.Turn) error {
			return untilCompleted(app.Follow(ctx, sessionID, 0))
		},
		"FollowTurn": func(ctx context.Context, app *client.Client, queued client.Turn) error {
			return untilCompleted(app.FollowTurn(ctx, queued))
		},
		"Wait": func(ctx context.Context, app *client.Client, queued client.Turn) error {
			_, err := app.Wait(ctx, queued)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			model := func(prompt agentsim.Prompt) agentsim.Step {
				if prompt.Input == "queued" {
					return sayDone
				}
				return calling(refundCall)(prompt)
			}
			runOnOne(t, model, func(w *world) {
				waiting := w.await(w.send("Refund A1"), session.Waiting)
				held := &heldTime{RoundTripper: w.http}
				app := w.client()
				queued, err := app.Send(w.ctx, sessionID, client.TurnRequest{Input: client.Text("queued")})
				require.NoError(w, err)
				app.Transport = held
				began := time.Now()
				time.AfterFunc(idleFor, func() { assert.NoError(w, w.allow(sessionID, waiting.Pending[0].CallID)) })
				require.NoError(w, await(w.ctx, app, queued))
				assert.InDelta(w, idleFor, time.Since(began), float64(6*time.Second))
				assert.Less(w, time.Duration(held.nanoseconds.Load()), time.Second)
				assert.Less(w, held.requests.Load(), int64(idleFor/(3*time.Second)))
			})
		})
	}
}
