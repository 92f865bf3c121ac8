// Package pace spaces the requests to a provider, across all workers. It need not be exact: the provider has the last
// word. The schedule is one item for each provider, outside every session's commits.
package pace

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// lifetime drops the schedule of a provider that is no longer used.
const lifetime = 30 * 24 * time.Hour

// Pacer reads and moves the providers' schedules.
type Pacer struct {
	DB     *db.DB
	Config *config.Config
	// corrections has, by provider, the tokens by which this process's estimates have fallen short. They are added to
	// its next request, which saves a write for each answer.
	corrections sync.Map
}

// Quota is one provider's.
type Quota struct {
	pacer  *Pacer
	source string
	Limit  config.RateLimit
}

// For returns the quota of a provider that a turn has pinned.
func (p *Pacer) For(provider config.Provider) Quota {
	return Quota{p, cmp.Or(provider.LimitedAs, provider.Source()), p.Config.RateLimitOf(provider)}
}

func (q Quota) key() store.Key {
	return store.Key{Partition: db.Join("pace", q.source), Sort: "schedule"}
}

func (q Quota) correction() *atomic.Int64 {
	tokens, _ := q.pacer.corrections.LoadOrStore(q.source, new(atomic.Int64))
	return tokens.(*atomic.Int64)
}

// Take answers a request. With no limit, it writes nothing unless a 429 has slowed the provider's batch work.
func (q Quota) Take(ctx context.Context, request Request) (answer Answer, _ error) {
	correction := q.correction().Swap(0)
	err := q.update(ctx, func(schedule *Schedule, now time.Time) bool {
		if !q.Limit.IsSet() && schedule.gapAt(now) == 0 {
			answer = Answer{At: now, IsGranted: true}
			return false
		}
		schedule.Tokens = schedule.Tokens.Add(timeFor(correction, q.Limit.TokensPerMinute))
		answer = schedule.take(now, q.Limit, request)
		return true
	})
	if errors.Is(err, store.ErrConflict) {
		// So many others are asking that the quota must be short.
		return Answer{At: engine.Now().Add(scaled(Moment, 1+engine.Jitter()))}, nil
	}
	return answer, err
}

// Correct notes how many more tokens a request has used than it asked for. That may be negative.
func (q Quota) Correct(tokens int64) { q.correction().Add(tokens) }

// Slow moves the schedule for everyone, after a 429.
func (q Quota) Slow(ctx context.Context, refusal Refusal) error {
	return q.update(ctx, func(schedule *Schedule, now time.Time) bool { return schedule.slow(now, q.Limit, refusal) })
}

// ForgetBatchLine lets new batch turns pass the places in the line, when many of those have been cancelled.
func (q Quota) ForgetBatchLine(ctx context.Context) error {
	return q.update(ctx, func(schedule *Schedule, now time.Time) bool {
		hasLine := schedule.Batch.LineEnd.After(now)
		schedule.Batch.LineEnd = time.Time{}
		return hasLine
	})
}

func (q Quota) update(ctx context.Context, edit func(*Schedule, time.Time) (changed bool)) error {
	d := q.pacer.DB
	return d.RetryConflicts(ctx, q.key(), func() error {
		schedule, version, err := db.GetOrZero[Schedule](ctx, d, q.key())
		now := time.Now().UTC()
		if err != nil || !edit(&schedule, now) {
			return err
		}
		return d.ReplaceEphemeral(ctx, store.Item{Key: q.key(), Expires: now.Add(lifetime)}, version, schedule)
	})
}
