package scenario

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/memnet"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/blob"
	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/gotool"
	"github.com/turnbook/turnbook/pkg/internal/worker"
	"github.com/turnbook/turnbook/pkg/internal/worker/reconcile"
	"github.com/turnbook/turnbook/pkg/internal/worker/wiring"
	"github.com/turnbook/turnbook/pkg/tool"
)

const (
	lease          = 30 * time.Second
	reconcileEvery = time.Minute

	operatorKey = "operator-key"
	providerKey = "sk-canary-provider-key"
	shopKey     = "canary-shop-key"
	hookSecret  = "whsec_canary0123456789abcdefghijklmnop"
)

const baseProvider = `{kind: KIND, base_url: "KIND_URL", api_key: "env:PROVIDER_KEY"}`

const baseConfig = `
providers:
  main: ` + baseProvider + `
tools:
  refund:
    description: Refund an order
    parameters: {type: object, properties: {order_id: {type: string}, amount: {type: number}}, required: [order_id]}
    http: {url: "http://shop.invalid/refund", headers: {Authorization: "env:SHOP_AUTH", X-Shop: north}}
    approval: ask
  track: {http: {url: "http://shop.invalid/track"}, timeout: 5m}
  wipe: {http: {url: "http://shop.invalid/wipe"}, approval: deny}
agents:
  support:
    provider: main
    model: test-model
    instructions: You help with orders.
    tools: [refund, track, wipe]
    max_steps: 200
    turn_timeout: 1h
prices:
  test-model: {input: 1.25, cache_read: 0.125, output: 10}
`

var showLogs = flag.Bool("logs", false, "show the workers' logs")

func runQuietly(m *testing.M) {
	flag.Parse()
	if !*showLogs {
		slog.SetDefault(slog.New(slog.DiscardHandler))
	}
	m.Run()
}

var (
	refundCall = agentsim.Call{Name: "refund", Arguments: `{"order_id":"A1","amount":59.90}`}
	trackCall  = agentsim.Call{Name: "track", Arguments: `{}`}
	sayDone    = agentsim.Step{Say: []string{"All done now."}}
	chat       = agentsim.Script(sayDone)
)

func calling(calls ...agentsim.Call) agentsim.Model {
	return agentsim.Script(agentsim.Step{Say: []string{"Let me see."}, Calls: calls}, sayDone)
}

// inRounds makes each call in a round of its own.
func inRounds(calls ...agentsim.Call) agentsim.Model {
	var steps []agentsim.Step
	for _, call := range calls {
		steps = append(steps, agentsim.Step{Calls: []agentsim.Call{call}})
	}
	return agentsim.Script(append(steps, sayDone)...)
}

// slowIf thinks for an hour about one input, and answers any other at once.
func slowIf(input string) agentsim.Model {
	return func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == input {
			return agentsim.Step{Think: 2 * time.Hour}
		}
		return agentsim.Step{Say: []string{"You said: " + prompt.Input}}
	}
}

// world is a deployment whose every worker can be killed, paused or starved.
type world struct {
	*testing.T
	kind string
	// provider is a child's config, and modelURL where it finds the simulator.
	provider, modelURL string
	sweepEvery         time.Duration
	// fetchSecret stands in for Secrets Manager, from the next deploy on.
	fetchSecret func(context.Context, string) (string, error)
	// credentials, if set, are the AWS credentials from the next deploy on.
	credentials aws.CredentialsProvider
	// functionHistoryBytes, if set, gives the workers a function's memory and no cache, from the next deploy on.
	functionHistoryBytes int64
	// toolCalls counts the calls that the model has made.
	toolCalls atomic.Int64
	ctx       context.Context
	network   memnet.Network
	sim       *agentsim.Server
	store     *watchedStore
	blobs     blob.Store
	http      *http.Transport
	running   sync.WaitGroup

	mu       sync.Mutex
	deployed *deployment
	env      map[string]string
	knobs
	invocations map[session.Worker]int
	effects     []effect
	sessions    map[session.Ref]bool
	// compiled is what the next deploy has compiled in, and closers end what deploys and tests have started.
	compiled []tool.Extension
	closers  []func()
}

// knobs are what a test may change through tune.
type knobs struct {
	// atStep sees each step that a worker takes.
	atStep func(*life, step)
	// copies says how often a wake-up is delivered.
	copies func(session.Wake) int
	// lag, if set, delays a delivery.
	lag func(session.Wake) time.Duration
	// timeLimit is a function's time limit.
	timeLimit time.Duration
	shop      http.HandlerFunc
	// isCold means that each worker starts with none of the ledger in memory.
	isCold bool
}

// delayWakeUps lets whoever sends a wake-up finish before the worker that it wakes begins.
func (w *world) delayWakeUps(delay time.Duration) {
	w.tune(func(k *knobs) { k.lag = func(session.Wake) time.Duration { return delay } })
}

type deployment struct {
	runtime  worker.Runtime
	api      http.Handler
	server   *api.Server
	handlers map[session.Worker]queue.Handler
}

// effect is one request that reached the shop.
type effect struct {
	path, body string
	header     http.Header
}

func baseURL(kind string) string {
	if strings.HasPrefix(kind, "anthropic") || kind == config.BedrockConverse {
		return "http://provider.invalid"
	}
	return "http://provider.invalid/v1"
}

// kindKeys is what follows "kind:" in a provider of that kind.
func kindKeys(kind string) string {
	if kind == config.BedrockConverse {
		return kind + ", aws: {region: " + agentsim.BedrockRegion + "}"
	}
	return kind
}

func (w *world) hosted() bool { return slices.Contains(hostedKinds, w.kind) }

// firstRequest is the kind of request with which a first turn begins to cost something, or makes its session.
func (w *world) firstRequest() agentsim.Op {
	if w.hosted() {
		return agentsim.Create
	}
	return agentsim.CallModel
}

// onOneSession checks that a hosted driver has kept its provider session.
func (w *world) onOneSession() {
	w.Helper()
	if w.hosted() {
		assert.Len(w, w.sim.Sessions(), 1)
	}
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) tune(change func(*knobs)) { w.locked(func() { change(&w.knobs) }) }

func (w *world) tuned() (k knobs, d *deployment) {
	w.locked(func() {
		k = w.knobs
		d = w.deployed
	})
	return k, d
}

func (w *world) setEnv(name, value string) { w.locked(func() { w.env[name] = value }) }

// deploy replaces every worker. Its arguments are pairs of old and new text in the base config.
func (w *world) deploy(edits ...string) {
	w.Helper()
	for pair := 0; pair < len(edits); pair += 2 {
		require.Contains(w, baseConfig, edits[pair])
	}
	text := strings.NewReplacer(edits...).Replace(baseConfig)
	if isChild(w.kind) {
		text = strings.Replace(text, baseProvider, w.provider, 1) + "runtime: {lease: 4s, reconcile_every: 1s}\n"
	}
	current, err := config.Parse(
		"test.yaml",
		[]byte(strings.NewReplacer("KIND_URL", baseURL(w.kind), "KIND", kindKeys(w.kind)).Replace(text)),
	)
	require.NoError(w, err)
	secrets := &secret.Resolver{Fetch: w.fetchSecret, Getenv: func(name string) (value string) {
		w.locked(func() { value = w.env[name] })
		return value
	}}
	compiled, err := gotool.Collect(current, w.compiled...)
	require.NoError(w, err)
	records := db.New(w.store, w.blobs)
	// Half of the runs on SQLite have the embedded server's cache. The rest decode every record, as the functions do.
	if storeName == "sqlite" && w.functionHistoryBytes == 0 && crc32.ChecksumIEEE([]byte(w.Name()))%2 == 0 {
		records.WithCache()
	}
	source := w.credentials
	if source == nil {
		source = credentials.NewStaticCredentialsProvider("test", "test", "")
	}
	account := func() (aws.Config, error) {
		return aws.Config{
			Region: "us-east-1", BaseEndpoint: new("http://aws.invalid"), HTTPClient: &http.Client{Transport: w.http},
			Credentials: source,
		}, nil
	}
	runtime := worker.NewRuntime(worker.Parts{
		Config: current, DB: records, Wakes: w, Secrets: secrets, Compiled: compiled,
		MaxHistoryBytes: w.functionHistoryBytes,
		Network: worker.Network{
			Providers: watchedTransport{"provider", w.http},
			Tools:     watchedTransport{"tool", w.http},
			Targets:   watchedTransport{"target", w.http},
			Account:   account,
		},
	})
	workers := wiring.New(runtime, w.TempDir())
	w.closers = append(w.closers, workers.Close)
	server := &api.Server{
		Runtime: runtime, Poll: 5 * time.Second,
		LastSweep:   func(ctx context.Context) (checkup.Sweep, error) { return checkup.LoadSweep(ctx, runtime.DB) },
		OperatorKey: func(context.Context) (auth.KeyHash, error) { return auth.HashKey(operatorKey), nil },
	}
	w.locked(func() {
		w.deployed = &deployment{runtime: runtime, server: server, api: server.Handler(), handlers: workers.Handlers}
	})
}

// serve answers a host's requests until the test ends, or stop is called.
func (w *world) serve(host string, handler http.Handler) (stop func()) {
	stop = w.network.Serve(host, handler)
	w.closers = append([]func(){stop}, w.closers...)
	return stop
}

// Send is the world's queue. A wake-up whose handler fails is not delivered again, which is the harder case.
func (w *world) Send(ctx context.Context, wakes ...session.Wake) error {
	return around(ctx, "wake", "", func() error {
		knobs, _ := w.tuned()
		for _, wake := range wakes {
			for range knobs.copies(wake) {
				wait := max(0, time.Until(wake.NotBefore))
				if knobs.lag != nil {
					wait += knobs.lag(wake)
				}
				w.running.Go(func() { w.deliver(wake, wait) })
			}
		}
		return nil
	})
}

func (w *world) deliver(wake session.Wake, wait time.Duration) {
	if engine.Sleep(w.ctx, wait) != nil {
		return
	}
	w.locked(func() { w.invocations[wake.Worker]++ })
	knobs, deployed := w.tuned()
	if knobs.isCold {
		deployed.runtime.Engine.Ledger.DropCaches()
	}
	ctx, cancel := context.WithTimeout(w.ctx, knobs.timeLimit)
	defer cancel()
	ctx, l := w.newLife(ctx, string(wake.Worker), wake.ID)
	defer time.AfterFunc(knobs.timeLimit, l.kill).Stop()
	if err := deployed.handlers[wake.Worker].Guarded(ctx, wake); err != nil {
		assert.NotContains(w, err.Error(), "panic: runtime error")
	}
}

func (w *world) invoked(workers ...session.Worker) (count int) {
	w.locked(func() {
		for _, kind := range workers {
			count += w.invocations[kind]
		}
	})
	return count
}

func (w *world) reconcile() {
	for engine.Sleep(w.ctx, w.sweepEvery) == nil {
		_, deployed := w.tuned()
		_, _ = reconcile.Run(w.ctx, deployed.runtime)
	}
}

func (w *world) serveAPI(out http.ResponseWriter, r *http.Request) {
	_, deployed := w.tuned()
	ctx, l := w.newLife(r.Context(), "intake", "")
	deployed.api.ServeHTTP(mortalWriter{out, l}, r.WithContext(ctx))
}

func (w *world) serveShop(out http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	w.locked(func() { w.effects = append(w.effects, effect{r.URL.Path, string(body), r.Header}) })
	knobs, _ := w.tuned()
	knobs.shop(out, r)
}

func (w *world) shopEffects() (effects []effect) {
	w.locked(func() { effects = w.effects })
	return effects
}

// shopAnswers has the shop give each answer in turn, and then the last one.
func (w *world) shopAnswers(answers ...http.HandlerFunc) {
	var requests atomic.Int64
	w.tune(func(k *knobs) {
		k.shop = func(out http.ResponseWriter, r *http.Request) {
			answers[min(int(requests.Add(1)), len(answers))-1](out, r)
		}
	})
}

// replying is an answer with a status and a body. Its headers are pairs of name and value.
func replying(status int, body string, headers ...string) http.HandlerFunc {
	return func(out http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(headers, 2) {
			out.Header().Set(pair[0], pair[1])
		}
		out.WriteHeader(status)
		_, _ = io.WriteString(out, body)
	}
}

func hangingUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// slowShop makes every tool take a while.
func (w *world) slowShop(duration time.Duration) {
	w.tune(func(k *knobs) {
		k.shop = func(out http.ResponseWriter, r *http.Request) {
			_ = engine.Sleep(r.Context(), duration)
			_, _ = fmt.Fprint(out, "it worked")
		}
	})
}

// until waits for something to come true.
func (w *world) until(what string, holds func() bool) {
	w.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		require.Less(w, time.Since(start), time.Minute, "never: %s", what)
	}
}

// lateUsageArrives gives a hosted provider the time that it takes.
func (w *world) lateUsageArrives() {
	if w.hosted() {
		pass(time.Minute)
	}
}

// quieten lets everything that can go on do so, where the clock allows.
func (w *world) quieten() {
	if !isChild(w.kind) {
		pass(0)
	}
}

// pass lets time go by, and everything that is due then happen.
func pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}
