package db

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

const maxConflicts = 20

// RetryConflicts repeats a read and a guarded write of an item that many write, until it wins. It gives up with
// store.ErrConflict. This process's writers take turns, so they do not lose to each other.
func (d *DB) RetryConflicts(ctx context.Context, key store.Key, readAndWrite func() error) error {
	unlock, err := d.locks.lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	for conflicts := 1; ; conflicts++ {
		err := readAndWrite()
		if !errors.Is(err, store.ErrConflict) || conflicts == maxConflicts {
			return err
		}
		time.Sleep(Backoff(conflicts) / 8)
	}
}

// keyLocks has a lock for each key that anyone holds or waits for.
type keyLocks struct {
	mu    sync.Mutex
	byKey map[store.Key]*keyLock
}

type keyLock struct {
	held  chan struct{}
	users int
}

func (l *keyLocks) lock(ctx context.Context, key store.Key) (unlock func(), _ error) {
	held := l.use(key, +1)
	select {
	case held <- struct{}{}:
		return func() {
			<-held
			l.use(key, -1)
		}, nil
	case <-ctx.Done():
		l.use(key, -1)
		return nil, ctx.Err()
	}
}

func (l *keyLocks) use(key store.Key, change int) chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byKey == nil {
		l.byKey = map[store.Key]*keyLock{}
	}
	lock := l.byKey[key]
	if lock == nil {
		lock = &keyLock{held: make(chan struct{}, 1)}
		l.byKey[key] = lock
	}
	lock.users += change
	if lock.users == 0 {
		delete(l.byKey, key)
	}
	return lock.held
}
