package responses

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// retryWindow is longer than the time-out of OpenAI's SDKs, which is ten minutes.
const retryWindow = 15 * time.Minute

// Attempt is what a request's headers say about its repeats.
type Attempt struct {
	IdempotencyKey string `header:"Idempotency-Key" maxLength:"256" doc:"Makes the request safe to repeat."`
	RetryCount     string `header:"X-Stainless-Retry-Count" doc:"OpenAI's SDKs send this. Above 0, the request gets the response of the last equal one."`
}

func (a Attempt) isRetry() bool { return a.RetryCount != "" && a.RetryCount != "0" }

// LastRequest is the key that was made up for a credential's last request with some body.
type LastRequest struct {
	Key   string    `json:"key"`
	Until time.Time `json:"until"`
}

// keyOf returns what a request's turn is known by. It is the same for a repeat wherever that can be told.
func (h Handler) keyOf(ctx context.Context, c creation) (key string, err error) {
	switch {
	case c.attempt.IdempotencyKey != "":
		key = ids.Digest("given", c.attempt.IdempotencyKey)
	case c.previous != nil:
		key = ids.Digest("after", c.previous.String(), c.origin.Fingerprint)
	case c.attempt.RetryCount != "":
		key, err = h.keyOfAttempt(ctx, c)
	default:
		key = rand.Text()
	}
	return "responses:" + key, err
}

// keyOfAttempt is for OpenAI's SDKs, which retry without a key, but say which attempt they are making. Two equal
// requests are two turns, so each first attempt gets a new key.
func (h Handler) keyOfAttempt(ctx context.Context, c creation) (string, error) {
	records := h.Turns.Engine.DB
	request := ids.Digest(auth.CallerOf(ctx).ID, c.origin.Fingerprint)
	place := store.Key{Partition: db.Join("request", h.Tenant, request), Sort: "last"}
	if c.attempt.isRetry() {
		last, _, err := db.GetOrZero[LastRequest](ctx, records, place)
		if err != nil || time.Now().Before(last.Until) {
			return last.Key, err
		}
	}
	last := LastRequest{Key: rand.Text(), Until: time.Now().Add(retryWindow)}
	return last.Key, records.Put(ctx, store.Item{Key: place, Expires: last.Until}, last)
}
