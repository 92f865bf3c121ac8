package scenario

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

var (
	hostedKinds = []string{config.OpenAIAgents, config.AnthropicSessions}
	loopKinds   = []string{config.OpenAIResponses, config.OpenAIChat, config.AnthropicMessages, config.BedrockConverse}
	// timedKinds run on synctest's clock. A real child process cannot, so those kinds run on the real one.
	timedKinds = slices.Concat(hostedKinds, loopKinds)
	childKinds = []string{peers.Copilot, peers.NodeACP}
	allKinds   = slices.Concat(timedKinds, childKinds)
)

func isChild(kind string) bool { return !slices.Contains(timedKinds, kind) }

// run runs a test on every driver. It is the conformance suite.
func run(t *testing.T, model agentsim.Model, quirks agentsim.Quirks, test func(*world)) {
	t.Helper()
	runOnEach(t, allKinds, model, quirks, test)
}

// runTimed is for a test that lets time pass, or that needs the requests to the provider to be Turnbook's own.
func runTimed(t *testing.T, model agentsim.Model, quirks agentsim.Quirks, test func(*world)) {
	t.Helper()
	runOnEach(t, timedKinds, model, quirks, test)
}

// passBackfill waits out the one pass that a new stack makes over its sessions, for a test that counts idle reads.
func passBackfill() { pass(time.Hour) }

// runOnOne is for what no driver has a part in.
func runOnOne(t *testing.T, model agentsim.Model, test func(*world)) {
	t.Helper()
	runOn(t, config.OpenAIResponses, model, agentsim.Quirks{}, test)
}

func runOnEach(t *testing.T, kinds []string, model agentsim.Model, quirks agentsim.Quirks, test func(*world)) {
	t.Helper()
	for _, kind := range kindsToRun(t, kinds) {
		t.Run(kind, func(t *testing.T) {
			if isChild(kind) {
				t.Parallel()
			}
			runOn(t, kind, model, quirks, test)
		})
	}
}

// kindsToRun leaves the child processes to the build that has them, and everything else to the others.
func kindsToRun(t *testing.T, kinds []string) []string {
	kinds = slices.DeleteFunc(slices.Clone(kinds), func(kind string) bool { return isChild(kind) != withPeers })
	if len(kinds) == 0 {
		t.Skip("another build of this suite runs this test")
	}
	return sample(t, kinds)
}

// runOn runs a test in a world of its own, and then audits every ledger in it.
func runOn(t *testing.T, kind string, model agentsim.Model, quirks agentsim.Quirks, test func(*world)) {
	t.Helper()
	kindsToRun(t, []string{kind})
	if isChild(kind) {
		quirks.NoSignatures = true
		inWorld(t, kind, model, quirks, test)
		return
	}
	synctest.Test(t, func(t *testing.T) {
		// net/http lingers on a connection whose request it did not read, and the clock stops when this function returns.
		defer time.Sleep(time.Second)
		inWorld(t, kind, model, quirks, test)
	})
}

func inWorld(t *testing.T, kind string, model agentsim.Model, quirks agentsim.Quirks, test func(*world)) {
	items, blobs := openStorage(t)
	ctx, stop := context.WithCancel(t.Context())
	w := &world{
		T:     t,
		kind:  kind,
		ctx:   ctx,
		blobs: blobs,
		env: map[string]string{
			"PROVIDER_KEY": providerKey,
			"SHOP_AUTH":    "Bearer " + shopKey,
			"HOOK_SECRET":  hookSecret,
		},
		invocations: map[session.Worker]int{},
		sessions:    map[session.Ref]bool{},
		sweepEvery:  reconcileEvery,
		knobs: knobs{
			atStep: func(*life, step) {}, copies: func(session.Wake) int { return 1 }, timeLimit: 15 * time.Minute,
			shop: func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "it worked") },
		},
	}
	w.sim = agentsim.New(providerKey, func(prompt agentsim.Prompt) agentsim.Step {
		step := model(prompt)
		w.toolCalls.Add(int64(len(step.Calls)))
		return step
	}, quirks)
	w.store, w.http = newWatchedStore(items), w.network.Transport()
	w.serve("turnbook.invalid", http.HandlerFunc(w.serveAPI))
	w.serve("provider.invalid", w.sim)
	w.serve("shop.invalid", http.HandlerFunc(w.serveShop))
	if isChild(kind) {
		models := httptest.NewServer(peers.Model(w.sim))
		defer models.Close()
		w.modelURL = models.URL
		w.sweepEvery = 250 * time.Millisecond
		w.provider = peers.Provider(t, kind, models.URL, "env:PROVIDER_KEY", "")
	}
	defer func() {
		stop()
		w.running.Wait()
		for _, end := range slices.Backward(w.closers) {
			end()
		}
		w.sim.Close()
	}()
	w.deploy()
	w.running.Go(w.reconcile)

	test(w)

	w.tune(func(k *knobs) { k.atStep = func(*life, step) {} })
	for ref := range w.sessions {
		w.audit(ref)
	}
}
