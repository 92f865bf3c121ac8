package scenario

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
)

// This file is about a disk that cannot be synced, so that what has been read may yet be lost.

func TestWhatCannotBeSyncedIsNotShown(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.finish(w.send("private"))
		w.store.cannotSync.Store(true)
		defer w.store.cannotSync.Store(false)
		for _, answer := range []response{
			w.do("GET", "/v1/sessions/s1/events", nil),
			w.do("GET", "/v1/sessions/s1/events", nil, "Accept", "text/event-stream"),
			w.do("GET", "/v1/sessions/s1/export", nil),
		} {
			w.refused(http.StatusInsufficientStorage, "storage_full", answer)
			assert.Empty(w, answer.Header.Get("Content-Disposition"))
		}
	})
}

func TestAProviderSessionIsKeptUntilItsUsageIsOnDisk(t *testing.T) {
	runOnEach(t, hostedKinds, chat, agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("hi"))
		// The delete itself needs a sync, so the disk fails between it and its jobs.
		w.delayWakeUps(time.Second)
		w.delete()
		w.store.cannotSync.Store(true)
		pass(13 * time.Hour)
		assert.False(w, only(w, w.sim.Sessions()).Deleted)

		w.store.cannotSync.Store(false)
		w.purge()
		assert.True(w, only(w, w.sim.Sessions()).Deleted)
	})
}
