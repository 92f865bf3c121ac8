package config

import "cmp"

const defaultBatchShare = 0.7

// RateLimit is a provider's quota. A rate of 0 is no limit.
type RateLimit struct {
	RequestsPerMinute, TokensPerMinute int
	// BatchShare is the part that batch turns get while interactive ones want the rest.
	BatchShare float64
}

// IsSet reports whether there is any limit.
func (l RateLimit) IsSet() bool { return l.RequestsPerMinute+l.TokensPerMinute > 0 }

func readRateLimit(f field) (limit RateLimit) {
	f.object(keys{
		"requests_per_minute": func(f field) { limit.RequestsPerMinute = f.count(1, 10_000_000) },
		"tokens_per_minute":   func(f field) { limit.TokensPerMinute = f.count(1, 2_000_000_000) },
		"batch_share":         func(f field) { limit.BatchShare = f.number(0.01, 1) },
	})
	_, hasRequests := f.key("requests_per_minute")
	_, hasTokens := f.key("tokens_per_minute")
	if !hasRequests && !hasTokens {
		f.fail("there is no rate; add requests_per_minute or tokens_per_minute")
	}
	limit.BatchShare = cmp.Or(limit.BatchShare, defaultBatchShare)
	return limit
}

// RateLimitOf returns the present limit of a provider that a turn has pinned.
func (c *Config) RateLimitOf(pinned Provider) RateLimit {
	return c.Providers[pinned.LimitedAs].RateLimit
}
