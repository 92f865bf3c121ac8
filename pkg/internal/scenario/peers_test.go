//go:build peers

package scenario

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/blob/files"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// This file has what holds for every agent that is a child process.

const withPeers = true

// childWith deploys the world's child with further keys, each after a comma, and edits to the base config.
func (w *world) childWith(keys string, edits ...string) {
	w.Helper()
	w.provider = peers.Provider(w.T, w.kind, w.modelURL, "env:PROVIDER_KEY", keys)
	w.deploy(edits...)
}

func (w *world) health() api.ProviderHealth {
	w.Helper()
	return *only(w, get[api.List[api.Provider]](w, "/v1/providers").Data).Health
}

func (w *world) ended(pid int) {
	w.Helper()
	require.Positive(w, pid)
	w.until("the process has ended", func() bool {
		state, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return err != nil || strings.Contains(string(state), ") Z ")
	})
}

func (w *world) removed(path string) {
	w.Helper()
	w.until(path+" is gone", func() bool {
		_, err := os.Stat(path)
		return errors.Is(err, fs.ErrNotExist)
	})
}

// Timing decides how a child's events are batched, so a late commit may not be reached. Such a run is an ordinary turn.
func TestAChildsWorkerKilledAtAnyCommitRepeatsNoEffect(t *testing.T) {
	model := func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "Hello" {
			return sayDone
		}
		return calling(refundCall)(prompt)
	}
	for commit := range int64(7) {
		t.Run(fmt.Sprint("commit ", commit+1), func(t *testing.T) {
			t.Parallel()
			runOnEach(t, childKinds, model, agentsim.Quirks{}, func(w *world) {
				var commits atomic.Int64
				w.once(
					func(l *life, s step) bool { return at("child", "commit", before)(l, s) && commits.Add(1) > commit },
					(*life).kill,
				)
				w.openWithPolicy("allow_all")
				turn := w.settle(w.send("Refund A1"))
				w.tune(func(k *knobs) { k.atStep = func(*life, step) {} })
				assert.Greater(w, commits.Load(), min(commit, 4))

				if turn.Status == session.Failed && w.kind == peers.NodeACP {
					w.fails(turn, "agent_exited")
					assert.LessOrEqual(w, len(w.shopEffects()), 1)
				} else {
					assert.Equal(w, "All done now.", *w.finish(turn).Output)
					assert.Len(w, w.shopEffects(), 1)
				}
				if w.kind == peers.NodeACP {
					assert.LessOrEqual(w, len(w.refundTurns()), 1, "the prompt was sent again")
				}
				w.finish(w.send("Hello"))
			})
		})
	}
}

func TestAProgramThatIsNotAnAgentIsAConfigError(t *testing.T) {
	const laterACP = `read -r _; echo "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"protocolVersion\":2}}"; read -r _`
	for _, c := range []struct{ kind, command, code, says string }{
		{peers.Copilot, "[no-such-program]", "config", "was not found"},
		{peers.Copilot, "[sh, -c, exit 3]", "config", "is not Copilot's runtime"},
		{peers.Copilot, "[sh, -c, exec sleep 600], start_timeout: 1s", "timeout", "start_timeout"},
		{peers.NodeACP, "[no-such-program]", "config", "was not found"},
		{peers.NodeACP, "[sh, -c, exit 3]", "agent_exited", "exit status 3"},
		{peers.NodeACP, "[sleep, '600'], start_timeout: 1s", "timeout", "start_timeout"},
		{peers.NodeACP, "[sh, -c, '" + laterACP + "']", "config", "does not speak version 1"},
	} {
		t.Run(c.kind+" "+c.says, func(t *testing.T) {
			t.Parallel()
			runOn(t, c.kind, chat, agentsim.Quirks{}, func(w *world) {
				w.provider = "{kind: acp, command: " + c.command + "}"
				if c.kind == peers.Copilot {
					w.provider = fmt.Sprintf("{kind: copilot, base_url: %q, command: %s}", w.modelURL, c.command)
				}
				w.deploy()
				assert.Contains(w, w.fails(w.send("hi"), c.code).Message, c.says)
				assert.Contains(w, *w.health().Error, c.says)
			})
		})
	}
}

func TestAChildsModelSeesImages(t *testing.T) {
	var picture bytes.Buffer
	noise := image.NewGray(image.Rect(0, 0, 700, 700))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	require.NoError(t, png.Encode(&picture, noise))
	data := base64.StdEncoding.EncodeToString(picture.Bytes())
	runOnEach(t, childKinds, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		w.shopAnswers(replying(http.StatusOK, picture.String(), "Content-Type", "image/png"))
		w.finish(
			w.send([]object{{"type": "text", "text": "Look"}, {"type": "image", "media_type": "image/png", "data": data}}),
		)
		assert.True(w, slices.Contains(w.sim.Turns()[0].Prompt.Images, "data:image/png;base64,"+data))
		assert.Contains(w, fmt.Sprintf("%.30s", only(w, w.lastPrompt().Results).Files), "data:image/png")
		w.finish(w.send("again"))
		assert.NotContains(w, w.shown("again"), "<transcript>", "the saved session was lost")
	})
}

func TestOnlyTheLatestSavedSessionIsKept(t *testing.T) {
	runOnEach(t, childKinds, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		saved := func(want int) func() bool {
			return func() bool {
				found, _ := filepath.Glob(filepath.Join(string(w.blobs.(files.Dir)), "*", "files*"))
				return len(found) == want
			}
		}
		w.finish(w.send("one"))
		w.finish(w.send("two"))
		w.until("one save is left", saved(1))
		w.post("clear", nil)
		w.until("no save is left", saved(0))
	})
}
