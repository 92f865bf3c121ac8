package session

import "time"

const (
	firstRetryDelay = time.Second
	maxRetryDelay   = time.Minute
)

// retryDelay is the pause before a provider or a tool is tried again. It is at least the delay that they asked for.
func retryDelay(retries int, asked time.Duration, jitter float64) time.Duration {
	return jittered(max(asked, backoff(firstRetryDelay, 2, retries, maxRetryDelay)), jitter)
}

func jittered(delay time.Duration, jitter float64) time.Duration {
	return (delay + time.Duration(jitter*float64(min(delay, maxRetryDelay))/2)).Truncate(time.Millisecond)
}

// backoff is first × factor^tries, up to limit.
func backoff(first time.Duration, factor, tries int, limit time.Duration) time.Duration {
	delay := first
	for ; tries > 0 && delay < limit; tries-- {
		delay *= time.Duration(factor)
	}
	return min(delay, limit)
}
