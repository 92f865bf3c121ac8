package db

import (
	"context"
	"crypto/rand"
	"errors"
	"math/big"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	// defaultPatience suits a worker. If it gave up, its work would wait a minute or more for the reconciler.
	defaultPatience = 30 * time.Second
	firstPause      = 50 * time.Millisecond
	maxPause        = 2 * time.Second
)

type patienceKey struct{}

// WithPatience sets how long a call to the store is repeated while the store throttles it.
func WithPatience(ctx context.Context, patience time.Duration) context.Context {
	return context.WithValue(ctx, patienceKey{}, patience)
}

// Patience is what WithPatience set, or the default.
func Patience(ctx context.Context) time.Duration {
	if patience, isSet := ctx.Value(patienceKey{}).(time.Duration); isSet {
		return patience
	}
	return defaultPatience
}

// Backoff is how long to pause after a number of failures in a row. It is random, so that callers which failed together
// do not come back together. It uses crypto/rand, because the simulation can seed that.
func Backoff(failures int) time.Duration {
	limit := min(maxPause, firstPause<<min(failures-1, 10))
	pause, _ := rand.Int(rand.Reader, big.NewInt(int64(limit)))
	return time.Duration(pause.Int64())
}

// patientStore repeats throttled calls. Due is left as it is, since the next sweep repeats that.
type patientStore struct{ store.Store }

func (s patientStore) Get(ctx context.Context, key store.Key) (store.Record, error) {
	return patiently(ctx, func() (store.Record, error) { return s.Store.Get(ctx, key) })
}

func (s patientStore) Query(ctx context.Context, r store.Range) ([]store.Record, error) {
	return patiently(ctx, func() ([]store.Record, error) { return s.Store.Query(ctx, r) })
}

func (s patientStore) List(ctx context.Context, page store.Page) ([]store.Entry, error) {
	return patiently(ctx, func() ([]store.Entry, error) { return s.Store.List(ctx, page) })
}

func (s patientStore) Commit(ctx context.Context, writes ...store.Write) error {
	_, err := patiently(ctx, func() (any, error) { return nil, s.Store.Commit(ctx, writes...) })
	return err
}

func patiently[T any](ctx context.Context, call func() (T, error)) (T, error) {
	began := time.Now()
	for failures := 1; ; failures++ {
		result, err := call()
		if !errors.Is(err, store.ErrThrottled) || time.Since(began) >= Patience(ctx) {
			return result, err
		}
		select {
		case <-time.After(Backoff(failures)):
		case <-ctx.Done():
			return result, err
		}
	}
}
