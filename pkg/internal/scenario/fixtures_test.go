package scenario

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/blob/files"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

var newFixture = flag.String("new-fixture", "", "save what this version stores as a fixture of this name")

// fixturePaths are read when a fixture is made, and must say at least as much ever after.
var fixturePaths = []string{
	"/v1/sessions", "/v1/approvals", "/v1/agents/stored", "/v1/usage?from=2000-01-01&to=2000-02-01",
	"/v1/sessions/s1/turns", "/v1/sessions/s1/events", "/v1/sessions/waiting/turns", "/v1/sessions/waiting/events",
}

func inFixture(t *testing.T, dir string, test func(w *world, save func())) {
	runOn(t, config.OpenAIChat, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		var save func()
		w.store.Store, save = openFixture(w.T, dir)
		w.blobs = files.Dir(filepath.Join(dir, "blobs"))
		w.deploy("approval: ask", "approval: ask\n    dedupe_by: [order_id]")
		test(w, save)
		clear(w.sessions)
	})
}

func TestWhatEveryVersionStoredOpensWholeAndGoesOn(t *testing.T) {
	if *newFixture != "" {
		makeFixture(t, filepath.Join("testdata", storeName+"-"+*newFixture+".zip"))
	}
	fixtures, err := filepath.Glob(filepath.Join("testdata", storeName+"-*.zip"))
	require.NoError(t, err)
	require.NotEmpty(t, fixtures)
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			archive, err := zip.OpenReader(fixture)
			require.NoError(t, err)
			dir := t.TempDir()
			require.NoError(t, errors.Join(os.CopyFS(dir, archive), archive.Close()))
			var answers object
			require.NoError(t, json.Unmarshal(readFile(t, dir, "answers.json"), &answers))
			inFixture(t, dir, func(w *world, _ func()) {
				pass(time.Hour)
				assert.Equal(w, []string{"s1"}, w.found("agent=support&status=idle"))
				for path, then := range answers {
					stillSays(w, path, then, get[any](w, path))
				}
				w.finish(only(w, get[api.List[api.Turn]](w, "/v1/sessions/waiting/turns").Data))
				assert.Len(w, w.shopEffects(), 1)
				w.finish(w.send("And again"))
				// The first fixture was made before any held a key.
				if !strings.HasSuffix(fixture, "-1.zip") {
					w.replayKeys(dir)
				}
			})
		})
	}
}

// fixtureKeys is what an app kept while a fixture was made.
type fixtureKeys struct{ TurnID, Key, Token string }

func (w *world) sendKeyed(input string) response {
	request := object{"agent": "stored", "input": input, "user": "u2", "stream": true, "metadata": object{"order": "A1"}}
	return w.do("POST", "/v1/sessions/keyed/turns?wait=60", request, "Idempotency-Key", "refund-A1")
}

func (w *world) makeKeys() fixtureKeys {
	w.do("POST", "/v1/agents", object{
		"name": "stored", "provider": "main", "model": "test-model", "tools": []string{"refund"},
		"max_output_tokens": 900, "turn_timeout": "2h", "budget": object{"turn_usd": 5},
	})
	turn := w.finish(decode[api.Turn](w, http.StatusOK, w.sendKeyed("Refund A1")))
	key := decode[api.Key](w, http.StatusCreated, w.do("POST", "/v1/keys", object{"scopes": []string{"read"}}))
	token := decode[api.Token](w, http.StatusCreated, w.do("POST", "/v1/sessions/keyed/tokens", object{"ttl": "24h"}))
	return fixtureKeys{TurnID: turn.ID, Key: key.Key, Token: token.Token}
}

// replayKeys repeats a request and a refund that the fixture's version took, and uses the credentials that it gave.
func (w *world) replayKeys(dir string) {
	var kept fixtureKeys
	require.NoError(w, json.Unmarshal(readFile(w.T, dir, "keys.json"), &kept))
	refunds := len(w.shopEffects())

	assert.Equal(w, kept.TurnID, decode[api.Turn](w, http.StatusOK, w.sendKeyed("Refund A1")).ID)
	w.refused(http.StatusConflict, "idempotency_conflict", w.sendKeyed("Refund A2"))

	w.await(w.sendTo("keyed", "Refund it again", "agent", "stored"), session.Completed)
	assert.Len(w, w.shopEffects(), refunds)
	assert.Contains(w, w.lastPrompt().Results[0].Text, "it repeats an earlier call")

	for _, secret := range []string{kept.Key, kept.Token} {
		get[api.Session](w, "/v1/sessions/keyed", "Authorization", "Bearer "+secret)
	}
}

// stillSays lets an answer gain fields, and nothing else.
func stillSays(w *world, where string, then, now any) {
	switch then := then.(type) {
	case object:
		require.IsType(w, then, now, where)
		for name, value := range then {
			stillSays(w, where+"."+name, value, now.(object)[name])
		}
	case []any:
		require.Len(w, now, len(then), where)
		for i, value := range then {
			stillSays(w, where, value, now.([]any)[i])
		}
	default:
		assert.Equal(w, then, now, where)
	}
}

func readFile(t *testing.T, dir, name string) []byte {
	content, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return content
}

func writeJSON(t *testing.T, dir, name string, value any) {
	content, err := json.Marshal(value)
	require.NoError(t, errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o600)))
}

func makeFixture(t *testing.T, file string) {
	require.NoFileExists(t, file, "a fixture is never made again")
	dir := t.TempDir()
	inFixture(t, dir, func(w *world, save func()) {
		w.finish(w.send("Refund A1", "user", "u1", "metadata", object{"order": "A1"}))
		w.finish(w.send(strings.Repeat("This goes to a blob. ", 4000)))
		w.await(w.sendTo("waiting", "Refund A1"), session.Waiting)
		writeJSON(w.T, dir, "keys.json", w.makeKeys())
		pass(30 * time.Minute)
		answers := object{}
		for _, path := range fixturePaths {
			answers[path] = get[any](w, path)
		}
		writeJSON(w.T, dir, "answers.json", answers)
		save()
		var packed bytes.Buffer
		archive := zip.NewWriter(&packed)
		require.NoError(w, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close()))
		require.NoError(w, os.WriteFile(file, packed.Bytes(), 0o600))
	})
}
