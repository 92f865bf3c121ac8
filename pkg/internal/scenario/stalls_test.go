package scenario

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// This file is about what goes wrong between a worker's first read and its first commit.

var errExpired = errors.New("the credentials have expired")

func TestABatchTurnEndsIfItsToolCanNeverBePrepared(t *testing.T) {
	for name, fetch := range map[string]func(context.Context) error{
		"error": func(context.Context) error { return errExpired },
		"panic": func(context.Context) error { panic(errExpired) },
		"hang": func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnOne(t, calling(refundCall), func(w *world) {
				w.fetchSecret = func(ctx context.Context, _ string) (string, error) { return "", fetch(ctx) }
				w.deploy("env:SHOP_AUTH", "secret:shop", "approval: ask", "approval: allow")

				failure := w.fails(w.send("refund", "priority", "batch"), "timeout")

				assert.Contains(w, failure.Message, `could not start the tool "refund"`)
				assert.Equal(w, []event.Outcome{"cancelled"}, w.outcomes())
				assert.Empty(w, w.shopEffects())
			})
		})
	}
}

func TestABatchTurnGoesOnOnceItsToolCanBePrepared(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		renewed := time.Now().Add(10 * time.Minute)
		w.fetchSecret = func(context.Context, string) (string, error) {
			if time.Now().Before(renewed) {
				return "", errExpired
			}
			return shopKey, nil
		}
		w.deploy("env:SHOP_AUTH", "secret:shop", "approval: ask", "approval: allow")
		w.finish(w.send("refund", "priority", "batch"))
		assert.Len(w, w.shopEffects(), 1)
	})
}

// pinless is a store that takes no agent definitions while it is broken.
type pinless struct {
	store.Store
	broken atomic.Bool
}

func (s *pinless) Commit(ctx context.Context, writes ...store.Write) error {
	if s.broken.Load() && strings.HasPrefix(writes[0].Partition, "agent#") {
		return errExpired
	}
	return s.Store.Commit(ctx, writes...)
}

func TestATurnEndsIfItsAgentCanNeverBePinned(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		items := &pinless{Store: w.store.Store}
		items.broken.Store(true)
		w.store.Store = items
		first := w.send("hi")
		second := w.send("again")

		w.fails(first, "too_many_attempts")

		items.broken.Store(false)
		w.finish(second)
	})
}

// holdFirstClaim freezes a stream worker between its reads and its claim, and returns once that has happened.
func (w *world) holdFirstClaim(duration time.Duration, send func()) {
	w.once(at("stream", "commit", before), func(l *life) { l.pause(duration) })
	send()
	pass(time.Second)
}

func TestAClaimDoesNotCarryAnAgentIntoTheNextSessionOfItsID(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.deploy("agents:", "agents:\n  other: {provider: main, model: test-model, instructions: You are the other.}")
		w.holdFirstClaim(5*time.Minute, func() { w.send("hi") })
		w.delete()
		w.until("the session is purged", func() bool { return w.delete().Purged })

		// Only the frozen worker is left to find the new turn.
		w.tune(func(k *knobs) { k.copies = func(wake session.Wake) int { return min(wake.Repeats/5, 1) } })
		w.finish(w.send("hi", "agent", "other"))

		assert.Equal(w, "You are the other.", w.lastPrompt().Instructions)
	})
}

func TestAClaimDoesNotCarryOldFrontEndToolsIntoTheNextTurn(t *testing.T) {
	runOnOne(t, calling(agentsim.Call{Name: "new_tool", Arguments: "{}"}), func(w *world) {
		startRun := func(tool string) {
			answer := w.open("POST", "/v1/agents/support/ag-ui", object{
				"threadId": sessionID, "runId": tool, "tools": []object{{"name": tool}},
				"messages": []object{{"id": tool, "role": "user", "content": "hi"}},
			})
			assert.Equal(w, http.StatusOK, answer.StatusCode)
			_ = answer.Body.Close()
		}
		w.holdFirstClaim(10*time.Second, func() { startRun("old_tool") })
		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 0 } })
		startRun("new_tool")
		pass(15 * time.Second)

		assert.Equal(w, "new_tool", only(w, payloads[event.ResultRequested](w)).Name)
	})
}
