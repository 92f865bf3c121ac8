package pace

import (
	"math"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
)

const (
	// Moment is the longest that a worker waits for quota itself.
	Moment = time.Second
	// headroom keeps requests that arrive a little unevenly under the provider's own count.
	headroom = 0.95
	// tokenBurst is how much of a minute's tokens interactive turns may take ahead. Without it, each large request would
	// hold up the next, though the minute has room for both.
	tokenBurst = 30 * time.Second
	// A line is forgotten once quota has gone unused for idleAfter, since those in it must have been cancelled.
	idleAfter = 5 * time.Second

	// A 429 sets a gap between batch requests, or widens it. The gap then halves in each gapHalfLife, down to none.
	firstGap    = 50 * time.Millisecond
	minGap      = 5 * time.Millisecond
	maxGap      = time.Minute
	gapHalfLife = 30 * time.Second
	// A 429 within repeatWindow of the last one shows that the gap is still far too small. The window must be well under
	// the time that a gap takes to lose one slight widening, since a gap that is about right meets a 429 that often.
	repeatWindow   = 3 * time.Second
	slightWidening = 1.15
	repeatWidening = 2
	// maxPause bounds what one Retry-After holds up. The turn that got it still waits for all of it.
	maxPause = 10 * time.Second
)

// Schedule is how far ahead a provider's quota has been given out.
type Schedule struct {
	// Requests and Tokens are when the quota will have caught up with what has been granted.
	Requests    time.Time `json:"requests,omitzero"`
	Tokens      time.Time `json:"tokens,omitzero"`
	Interactive lane      `json:"interactive,omitzero"`
	Batch       lane      `json:"batch,omitzero"`
	// Gap is the gap between batch requests as of SlowedAt.
	Gap      time.Duration `json:"gap,omitzero"`
	SlowedAt time.Time     `json:"slowed_at,omitzero"`
}

// lane is the turns of one priority.
type lane struct {
	// Next keeps the lane's requests apart.
	Next time.Time `json:"next,omitzero"`
	// Share is when the lane's own share will have caught up. Until then, it can only use what the other lane leaves.
	Share time.Time `json:"share,omitzero"`
	// LineEnd is when the next turn to join its line will ask again.
	LineEnd time.Time `json:"line_end,omitzero"`
}

// Request asks to send one request to a provider.
type Request struct {
	Tokens  int64
	IsBatch bool
	// HasQueued means that its place in the line has come.
	HasQueued bool
}

// Answer says when to send a request. If it is not granted, it says when to ask again.
type Answer struct {
	At        time.Time
	IsGranted bool
}

// timeFor is how long a quota takes to make up for an amount.
func timeFor(amount int64, perMinute int) time.Duration {
	if perMinute == 0 {
		return 0
	}
	return time.Duration(float64(time.Minute) * float64(amount) / (float64(perMinute) * headroom))
}

func latest(first time.Time, others ...time.Time) time.Time {
	for _, other := range others {
		if other.After(first) {
			first = other
		}
	}
	return first
}

func scaled(duration time.Duration, by float64) time.Duration {
	return time.Duration(float64(duration) * by)
}

func (s *Schedule) gapAt(now time.Time) time.Duration {
	gap := scaled(s.Gap, math.Exp2(-now.Sub(s.SlowedAt).Seconds()/gapHalfLife.Seconds()))
	if s.Gap == 0 || gap < minGap {
		return 0
	}
	return gap
}

// take grants only what can start soon, or is within the lane's share. The rest get a place in a line, which takes
// nothing from the quota. So a long line of batch turns never stands in the way of an interactive one.
func (s *Schedule) take(now time.Time, limit config.RateLimit, r Request) Answer {
	spacing := timeFor(1, limit.RequestsPerMinute)
	// A request that is larger than the minute's quota is for the provider to judge.
	tokenTime := min(timeFor(r.Tokens, limit.TokensPerMinute), time.Minute)
	own, other := &s.Interactive, &s.Batch
	share := 1 - limit.BatchShare
	ownSpacing := spacing
	// Interactive turns may pass what batch turns have been granted.
	start := latest(now, own.Next, s.Requests.Add(-Moment), s.Tokens.Add(-tokenBurst))
	if r.IsBatch {
		own, other = other, own
		share = limit.BatchShare
		ownSpacing = max(spacing, s.gapAt(now))
		start = latest(now, own.Next, s.Requests, s.Tokens)
	}
	cost := max(ownSpacing, tokenTime)
	if now.Sub(latest(own.Next, s.Requests, s.Tokens)) > idleAfter {
		own.LineEnd = time.Time{}
	}
	isNext := r.HasQueued || !own.LineEnd.After(now)
	isInShare := share > 0 && !own.Share.After(now.Add(Moment)) && !own.Next.After(now.Add(Moment))
	if !isNext || !isInShare && start.Sub(now) > Moment {
		at := latest(own.LineEnd, start.Add(-Moment/2))
		if r.IsBatch {
			// The gap will have shrunk by then.
			cost = max(spacing, tokenTime, s.gapAt(at))
		}
		if other.LineEnd.After(now) && share > 0 {
			cost = scaled(cost, 1/share)
		}
		own.LineEnd = at.Add(cost)
		return Answer{At: at}
	}
	if isInShare {
		own.Share = latest(own.Share, now).Add(scaled(cost, 1/share))
	}
	own.Next = start.Add(ownSpacing)
	s.Requests = latest(s.Requests, now).Add(spacing)
	s.Tokens = latest(s.Tokens, now).Add(tokenTime)
	return Answer{At: start, IsGranted: true}
}

// Refusal is a provider's 429.
type Refusal struct {
	SentAt time.Time
	// After is the pause that the provider asked for.
	After time.Duration
}

// slow reports false for a request that was sent before the last slowdown, and so says nothing of that.
func (s *Schedule) slow(now time.Time, limit config.RateLimit, refusal Refusal) bool {
	if !refusal.SentAt.After(s.SlowedAt) {
		return false
	}
	factor := slightWidening
	if now.Sub(s.SlowedAt) < repeatWindow+s.Gap {
		factor = repeatWidening
	}
	least := firstGap
	if limit.RequestsPerMinute > 0 {
		least = max(minGap, timeFor(1, limit.RequestsPerMinute))
	}
	s.Gap = min(scaled(max(s.gapAt(now), least), factor), maxGap)
	// What has been granted already goes at the old rate.
	s.SlowedAt = latest(now, s.Batch.Next)
	resume := now.Add(min(refusal.After, maxPause))
	s.Batch.Next = latest(s.Batch.Next, resume)
	s.Interactive.Next = latest(s.Interactive.Next, resume)
	return true
}
