//go:build !aws

package scenario

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
)

// goSilent has the provider take the requests that match, and never answer them.
func (w *world) goSilent(matches func(*http.Request) bool) {
	w.serve("silent.invalid", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if !matches(r) {
			w.sim.ServeHTTP(out, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	w.deploy("KIND_URL", strings.Replace(baseURL(w.kind), "provider.", "silent.", 1))
}

func TestAnyHostedRequestThatGetsNoAnswerIsTriedAgainSoon(t *testing.T) {
	for silent, reached := int64(1), true; reached; silent++ {
		reached = false
		runOnEach(t, hostedKinds, calling(trackCall), agentsim.Quirks{UsageDelay: -1}, func(w *world) {
			var requests atomic.Int64
			w.goSilent(func(*http.Request) bool { return requests.Add(1) == silent })
			start := time.Now()
			w.finish(w.send("one"))
			w.finish(w.send("two"))
			assert.Less(w, time.Since(start), 3*time.Minute, "request %d", silent)
			assert.Len(w, w.shopEffects(), 2)
			reached = reached || requests.Load() >= silent
		})
	}
}

func TestATurnSaysThatItsHostedProviderIsSilent(t *testing.T) {
	for name, matches := range map[string]func(*http.Request) bool{
		"every request": func(*http.Request) bool { return true },
		"every write":   func(r *http.Request) bool { return r.Method == http.MethodPost },
		"every stream": func(r *http.Request) bool {
			return strings.HasSuffix(r.URL.Path, "/stream") || r.Header.Get("Accept") == "text/event-stream"
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEach(t, hostedKinds, calling(trackCall), agentsim.Quirks{}, func(w *world) {
				w.goSilent(matches)
				turn := w.send("hi")
				for start := time.Now(); turn.LastError == nil; turn = w.read(turn) {
					require.Less(w, time.Since(start), 2*time.Minute, "the turn shows no error")
					pass(100 * time.Millisecond)
				}
				assert.Regexp(w, "did not answer in time|deadline exceeded", turn.LastError.Message)
			})
		})
	}
}
