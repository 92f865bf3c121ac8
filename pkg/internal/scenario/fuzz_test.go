//go:build !aws && !peers

package scenario

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

type garbling struct {
	http.ResponseWriter
	*garbler
}

func (g garbling) Write(p []byte) (int, error) {
	_, err := g.ResponseWriter.Write(g.garble(p))
	return len(p), err
}

func (g garbling) Flush() { _ = http.NewResponseController(g.ResponseWriter).Flush() }

// FuzzProvider lets the turn end in any way but by a worker's panic.
func FuzzProvider(f *testing.F) {
	for i, value := range oddValues {
		f.Add(uint8(i), uint8(3+7*i), value)
	}
	f.Fuzz(func(t *testing.T, driver, place uint8, value string) {
		runOn(t, timedKinds[int(driver)%len(timedKinds)], calling(trackCall), agentsim.Quirks{}, func(w *world) {
			g := &garbler{place: place, value: value}
			w.serve("provider.invalid", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
				w.sim.ServeHTTP(garbling{out, g}, r)
			}))
			for _, input := range []string{"Track it", "Track it again"} {
				turn := w.send(input)
				pass(time.Hour)
				// A call whose permission makes no sense is left to a person.
				turn = w.read(turn)
				if turn.Status == session.Waiting {
					turn = decode[api.Turn](w, http.StatusOK, w.do("POST", turnPath(turn)+"/cancel", nil))
				}
				assert.True(w, turn.Status.Terminal(), turn.Status)
				assert.Zero(w, turn.Recoveries, "a worker died")
			}
			// The audit would hold the bill to figures that were garbled.
			clear(w.sessions)
		})
	})
}
