package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/pkg/internal/config"
)

func TestTheGapSettlesJustAboveWhatTheProviderAllows(t *testing.T) {
	for _, allowed := range []time.Duration{50 * time.Millisecond, 200 * time.Millisecond, time.Second} {
		var schedule Schedule
		var widest time.Duration
		began := time.Unix(0, 0)
		for now := began; now.Sub(began) < 10*time.Minute; now = now.Add(allowed) {
			if schedule.gapAt(now) < allowed {
				schedule.slow(now, config.RateLimit{}, Refusal{SentAt: now})
			}
			if now.Sub(began) > time.Minute {
				widest = max(widest, schedule.gapAt(now))
			}
		}
		assert.InEpsilon(t, allowed, widest, 0.2, "for a provider that allows a request every %s", allowed)
	}
}
