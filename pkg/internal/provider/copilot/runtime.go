// Package copilot runs turns on GitHub Copilot's runtime, through its SDK. No other package imports that SDK.
//
// The runtime keeps nothing between workers. Each worker restores the session from its saved log, runs it until it
// ends or needs a tool, and saves it again. So waiting costs nothing, and a worker that dies loses only the model call
// that it was in.
package copilot

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/github/copilot-sdk/go"

	"github.com/turnbook/turnbook/pkg/internal/child"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

const (
	pingTimeout = 10 * time.Second
	stopGrace   = 3 * time.Second
)

// Runtimes keeps one warm runtime for each provider, which all of its sessions share.
type Runtimes struct {
	scratch *child.Scratch

	mu       sync.Mutex
	warm     map[string]*runtime
	stopping sync.WaitGroup
}

// NewRuntimes returns a pool with no process yet.
func NewRuntimes(scratch *child.Scratch) *Runtimes {
	return &Runtimes{scratch: scratch, warm: map[string]*runtime{}}
}

type runtime struct {
	key    string
	start  func() error
	client *sdk.Client
	dir    child.Dir

	// These fields are guarded by the lock of Runtimes.
	users int
	idle  *time.Timer
}

// acquire returns a runtime that has just answered a ping. Passing true to release has that runtime replaced.
func (p *Runtimes) acquire(ctx context.Context, d Driver) (_ *runtime, release func(broken bool), err error) {
	for range 2 {
		r := p.join(d)
		release = func(broken bool) { p.leave(r, broken, d.Child.IdleTimeout) }
		err = r.start()
		if err != nil {
			release(true)
			return nil, nil, err
		}
		err = r.ping(ctx)
		if err == nil {
			return r, release, nil
		}
		release(ctx.Err() == nil)
	}
	return nil, nil, err
}

func (p *Runtimes) join(d Driver) *runtime {
	key := ids.Digest(append([]string{d.Source()}, d.Secrets...)...)
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.warm[key]
	if r == nil {
		r = &runtime{key: key}
		r.start = sync.OnceValue(func() error { return r.launch(p.scratch, d) })
		p.warm[key] = r
	}
	r.users++
	if r.idle != nil {
		r.idle.Stop()
	}
	return r
}

func (p *Runtimes) leave(r *runtime, broken bool, keepFor time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if broken && p.warm[r.key] == r {
		delete(p.warm, r.key)
	}
	r.users--
	switch {
	case r.users > 0:
	case p.warm[r.key] != r:
		p.stopping.Go(r.stop)
	default:
		r.idle = time.AfterFunc(keepFor, func() { p.retire(r) })
	}
}

func (p *Runtimes) retire(r *runtime) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.users == 0 && p.warm[r.key] == r {
		delete(p.warm, r.key)
		p.stopping.Go(r.stop)
	}
}

// Close ends the runtimes, once no worker uses them.
func (p *Runtimes) Close() {
	p.mu.Lock()
	all := slices.Collect(maps.Values(p.warm))
	p.mu.Unlock()
	for _, r := range all {
		p.retire(r)
	}
	p.stopping.Wait()
}

func (r *runtime) launch(scratch *child.Scratch, d Driver) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), d.Child.StartTimeout)
	defer cancel()
	r.dir, err = scratch.Take(ctx, "copilot-"+rand.Text(), provider.HomeFolder, provider.TempFolder)
	if err != nil {
		return err
	}
	env := d.Environment(r.dir)
	if d.token == "" {
		env["COPILOT_OFFLINE"] = "true"
	}
	r.client = sdk.NewClient(&sdk.ClientOptions{
		Connection:       sdk.StdioConnection{Path: d.Path, Args: d.Child.Command[1:]},
		Env:              child.Environ(env),
		Mode:             sdk.ModeEmpty,
		BaseDirectory:    r.dir.Path,
		WorkingDirectory: r.dir.Path,
		GitHubToken:      d.token,
		UseLoggedInUser:  new(false),
	})
	err = r.client.Start(ctx)
	if err == nil {
		return nil
	}
	slog.ErrorContext(ctx, "Copilot's runtime did not start", "error", d.Scrub(err.Error()))
	switch {
	case ctx.Err() != nil:
		return provider.SlowStart(d.Child.StartTimeout)
	case strings.Contains(err.Error(), "protocol version mismatch"):
		return provider.Misconfigured(
			"the runtime speaks another protocol than version %d; install the version that the docs name",
			sdk.GetSDKProtocolVersion(),
		)
	default:
		return provider.Misconfigured("the provider's command exited, or is not Copilot's runtime; see the worker's log")
	}
}

var errRuntimeLost = provider.Retryable("Copilot's runtime stopped answering, and is replaced")

func (r *runtime) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if _, err := r.client.Ping(ctx, ""); err != nil {
		return errRuntimeLost
	}
	return nil
}

func (r *runtime) stop() {
	if r.client == nil {
		return
	}
	force := time.AfterFunc(stopGrace, r.client.ForceStop)
	_ = r.client.Stop()
	force.Stop()
	r.dir.Remove()
}

// logFile is where the runtime keeps a session's events, which are all that it needs to resume.
func (r *runtime) logFile(sessionID string) string {
	return filepath.Join(r.dir.Path, "session-state", sessionID, "events.jsonl")
}
