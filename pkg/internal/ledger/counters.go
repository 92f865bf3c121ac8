package ledger

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const cachedSpendings = 4096

// counters is what a process remembers for reading counters.
type counters struct {
	hashKey atomic.Pointer[string]
	// startedAt is when the process started. Its config has not changed since.
	startedAt time.Time
	// recorded has what the bill said when the process first needed each budget's counter.
	recorded *lru.Cache[store.Key, decimal.Decimal]
}

func newCounters() *counters {
	recorded, _ := lru.New[store.Key, decimal.Decimal](cachedSpendings)
	return &counters{startedAt: time.Now(), recorded: recorded}
}

var hashKeyItem = store.Key{Partition: "counters", Sort: "hash_key"}

// hashKey is made at its first use, and never changes.
func (l *Ledger) hashKey(ctx context.Context) (string, error) {
	if known := l.counters.hashKey.Load(); known != nil {
		return *known, nil
	}
	for {
		stored, err := get[string](ctx, l, hashKeyItem)
		if stored != nil {
			l.counters.hashKey.Store(stored)
			return *stored, nil
		}
		if err == nil {
			err = l.db.Replace(ctx, store.Item{Key: hashKeyItem}, 0, rand.Text())
		}
		if err != nil && !errors.Is(err, store.ErrConflict) {
			return "", err
		}
	}
}

// KeyedHash is for the key of an item that outlives the sessions which show whose it is. Nobody can check a guess at
// the text without the store's own key.
func (l *Ledger) KeyedHash(ctx context.Context, tenant, text string) (string, error) {
	hashKey, err := l.hashKey(ctx)
	hash := hmac.New(sha256.New, []byte(hashKey))
	hash.Write([]byte(db.Join(tenant, text)))
	return hex.EncodeToString(hash.Sum(nil)[:16]), err
}

func (l *Ledger) counterKey(ctx context.Context, head session.Head, key session.CounterKey) (store.Key, error) {
	if key.InSession {
		return keyOf(head.Root(), counterKind, key.ID), nil
	}
	hash, err := l.KeyedHash(ctx, head.Ref.Tenant, key.ID)
	return store.Key{Partition: db.Join("l", head.Ref.Tenant, hash), Sort: "counter"}, err
}

// Counter reads a counter, which is at zero if it does not exist.
func (s *Snapshot) Counter(ctx context.Context, key session.CounterKey) (*session.Counter, error) {
	counter, _, err := s.readCounter(ctx, key)
	return counter, err
}

func (s *Snapshot) readCounter(ctx context.Context, key session.CounterKey) (*session.Counter, store.Key, error) {
	item, err := s.ledger.counterKey(ctx, s.Head, key)
	if err != nil {
		return nil, item, err
	}
	counter, version, err := db.GetOrZero[session.Counter](ctx, s.ledger.db, item)
	s.versions[item] = version
	counter.Key = key
	return &counter, item, err
}

// Spending reads a monthly budget's counter. That lacks what was spent while the config had no such budget. A config
// changes only with a new process, so a counter that has not been compared with the bill since this one started is
// raised to the bill's figure.
func (s *Snapshot) Spending(ctx context.Context, user string, month time.Time) (*session.Counter, error) {
	known := s.ledger.counters
	counter, item, err := s.readCounter(ctx, session.SpendingKey(user, month))
	if err != nil || counter.ComparedAt.After(known.startedAt) {
		return counter, err
	}
	recorded, isKnown := known.recorded.Get(item)
	if !isKnown {
		recorded, err = bill.MonthCost(ctx, s.ledger.db, s.Ref.Tenant, user, month)
		if err != nil {
			return nil, err
		}
		known.recorded.Add(item, recorded)
	}
	counter.Used = decimal.Max(counter.Used, recorded)
	counter.ComparedAt = time.Now().UTC()
	return counter, nil
}

// OtherCall reads a call in another of the tenant's sessions. It is nil if that has been deleted.
func (s *Snapshot) OtherCall(ctx context.Context, holder session.Holder) (*session.OtherCall, error) {
	other, err := s.ledger.Load(ctx, session.Ref{Tenant: s.Ref.Tenant, ID: holder.SessionID})
	if err != nil || !other.Exists() || other.Incarnation != holder.Incarnation {
		return nil, err
	}
	call := &session.OtherCall{User: other.User, Open: other.Call(holder.CallID)}
	if call.Open == nil {
		call.CallHistory, err = other.CallHistory(ctx, holder.CallID)
	}
	return call, err
}

func (c *commit) addCounters(ctx context.Context, l *Ledger) error {
	for _, counter := range c.decision.Counters {
		key, err := l.counterKey(ctx, c.decision.Head, counter.Key)
		if err != nil {
			return err
		}
		c.replace(store.Item{Key: key, Expires: counter.Key.Expires}, counter)
	}
	return nil
}
