package scenario

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/store/dynamo"
)

// throttlingForm is one of the ways in which DynamoDB documents that it throttles. No emulator does any of them.
type throttlingForm struct {
	code string
	// isReason means that the code is why a transaction was cancelled. Other calls then go through.
	isReason bool
}

var throttlingForms = []throttlingForm{
	{"ThrottlingError", true},
	{"ProvisionedThroughputExceeded", true},
	{"ProvisionedThroughputExceededException", false},
	{"ThrottlingException", false},
	{"RequestLimitExceeded", false},
}

func (f throttlingForm) Do(*http.Request) (*http.Response, error) {
	body := `{"__type": "com.amazonaws.dynamodb.v20120810#` + f.code + `"}`
	if f.isReason {
		body = `{"__type": "com.amazonaws.dynamodb.v20120810#TransactionCanceledException", ` +
			`"CancellationReasons": [{"Code": "None"}, {"Code": "` + f.code + `"}]}`
	}
	return &http.Response{StatusCode: http.StatusBadRequest, Body: io.NopCloser(strings.NewReader(body))}, nil
}

type throttling struct {
	throttlingForm
	until time.Time
}

// throttle has the store throttle this life's calls for a time.
func (l *life) throttle(form throttlingForm, duration time.Duration) {
	l.throttling.Store(&throttling{form, time.Now().Add(duration)})
}

// throttlerOf returns nil unless a call for that many items is to be throttled. Otherwise it returns the real DynamoDB
// store, with the real SDK, on a service that only throttles.
func throttlerOf(ctx context.Context, items int) store.Store {
	l, mortal := ctx.Value(lifeKey{}).(*life)
	if !mortal {
		return nil
	}
	now := l.throttling.Load()
	if now == nil || time.Now().After(now.until) || now.isReason && items == 1 {
		return nil
	}
	// The SDK's own retries would draw random numbers that no seed fixes.
	return dynamo.New(aws.Config{
		Region: "us-east-1", Credentials: aws.AnonymousCredentials{}, HTTPClient: now.throttlingForm, RetryMaxAttempts: 1,
	}, "table")
}

func TestAThrottledWorkerGoesOnAtOnceAndPaysNothingTwice(t *testing.T) {
	const spell = lease - 5*time.Second
	moments := map[string]func(*life, step) bool{
		"as it begins":             at("stream", "commit", before),
		"after the model's answer": at("stream", "provider", after),
		"before the tool":          at("tool", "commit", before),
		"after the tool":           at("tool", "tool", after),
	}
	for _, form := range throttlingForms {
		for name, moment := range moments {
			t.Run(form.code+" "+name, func(t *testing.T) {
				runOn(t, config.OpenAIChat, calling(trackCall), agentsim.Quirks{}, func(w *world) {
					w.once(moment, func(l *life) { l.throttle(form, spell) })
					turn := w.send("Where is it?", "stream", true)
					pass(spell + 3*time.Second)
					done := w.read(turn)
					assert.Equal(w, session.Completed, done.Status)
					assert.Zero(w, done.Recoveries)
					assert.Len(w, w.shopEffects(), 1)
					w.billedExactly()
				})
			})
		}
	}
}

func TestAPaidAnswerIsRetriedForAsLongAsItsLeaseIsRenewed(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		// A heartbeat is not a transaction, so it is not throttled.
		w.once(at("stream", "provider", after), func(l *life) { l.throttle(throttlingForms[0], 5*lease) })
		assert.Zero(w, w.finish(w.send("hi")).Recoveries)
		w.billedExactly()
	})
}

func TestAThrottledRequestIsRepeatedBrieflyAndThenRefused(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.once(at("intake", "commit", before), func(l *life) { l.throttle(throttlingForms[2], 2*time.Second) })
		w.finish(w.send("hi"))

		w.once(at("intake", "commit", before), func(l *life) { l.throttle(throttlingForms[0], time.Hour) })
		began := time.Now()
		w.refused(http.StatusServiceUnavailable, "unavailable", w.do("POST", turnsPath, object{"input": "hi"}))
		assert.Less(w, time.Since(began), 10*time.Second)
	})
}

// throttleThenConflict throttles a worker's transactions from a step on, and has its next one after that lose a race.
func (w *world) throttleThenConflict(from func(*life, step) bool, spell time.Duration) {
	w.once(from, func(throttled *life) {
		throttled.throttle(throttlingForms[0], spell)
		time.AfterFunc(spell, func() {
			isNextCommit := func(l *life, s step) bool { return l == throttled && s.kind == "commit" && !s.after }
			w.once(isNextCommit, func(l *life) { l.loseRace.Store(true) })
		})
	})
}

func TestAConflictAfterThrottlingIsRetried(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.throttleThenConflict(at("stream", "commit", before), 10*time.Second)
		turn := w.send("hi")
		pass(15 * time.Second)
		assert.Equal(w, session.Completed, w.read(turn).Status)
	})
	runOnOne(t, chat, func(w *world) {
		// The spell ends between two heartbeats, so that the answer's commit is the one that loses.
		w.throttleThenConflict(at("stream", "provider", after), 3*lease+lease/6)
		assert.Zero(w, w.finish(w.send("hi")).Recoveries)
		w.billedExactly()
	})
}

func TestAThrottledProducersMessageLeavesTimeForTheRestOfItsBatch(t *testing.T) {
	const batchSize = 10
	runOnOne(t, chat, func(w *world) {
		ctx, producers := w.newLife(w.ctx, "intake", "")
		producers.throttle(throttlingForms[2], time.Hour)
		_, deployed := w.tuned()
		began := time.Now()
		problem, _ := deployed.server.Submit(ctx, "m1", []byte(`{"session_id": "s", "agent": "support", "input": "hi"}`))
		assert.Equal(w, http.StatusServiceUnavailable, problem.Status)
		assert.Less(w, time.Since(began), stackspec.ProducersTimeout/batchSize)
	})
}
