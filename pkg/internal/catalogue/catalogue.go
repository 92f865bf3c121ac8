// Package catalogue stores the tool lists that are not in the config: those of MCP servers, and the Go tools compiled
// into the tool function. Only a tool worker can list them. It does so in the background, which is called a discovery,
// and stores the result where every function can read it. The health of a provider is stored in the same way.
package catalogue

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	// refreshAfter is the age at which a turn asks for a list to be read again. That turn still uses the old list.
	refreshAfter = 10 * time.Minute
	// askAgainAfter is the pause after a failure, and after a wake-up that may have been lost.
	askAgainAfter = 30 * time.Second
	// cacheFor keeps a busy agent's turns from all reading one item.
	cacheFor  = 5 * time.Second
	pollEvery = 50 * time.Millisecond
	// DiscoveryTimeout is how long a turn, or a request to reconnect, waits for a discovery.
	DiscoveryTimeout = 20 * time.Second
	maxSaves         = 10
)

// Index reads catalogues, and asks for those that are missing or old.
type Index struct {
	engine *engine.Engine
	config *config.Config
	// GoSource names the catalogue of the present build of the tool function.
	GoSource string
	cache    sync.Map
}

type cached struct {
	Catalogue
	until time.Time
}

// New returns the index for a config. toolBuild changes whenever the compiled tools may have.
func New(e *engine.Engine, current *config.Config, toolBuild string) *Index {
	return &Index{engine: e, config: current, GoSource: "go." + toolBuild}
}

// Read returns a source's stored catalogue. If that is stale, it also asks a worker to refresh it.
func (x *Index) Read(ctx context.Context, source string) (Catalogue, error) {
	return x.update(ctx, source, func(c *Catalogue) bool { return stale(*c) && requestDiscovery(c) })
}

// stale reports whether a catalogue should be read again. Go tools go stale too, because during a deploy old code can
// run under the new build's name.
func stale(c Catalogue) bool {
	return needsRetry(c) || time.Since(c.CheckedAt) >= refreshAfter
}

// needsRetry reports whether a source was never checked, or its last check failed long enough ago to try again.
func needsRetry(c Catalogue) bool {
	return c.CheckedAt.IsZero() || c.Error != "" && time.Since(c.CheckedAt) >= askAgainAfter
}

// requestDiscovery marks a discovery as pending. It reports false if a recent request is still pending.
func requestDiscovery(c *Catalogue) bool {
	if !c.WantedSince.IsZero() && time.Since(c.AskedAt) < askAgainAfter {
		return false
	}
	c.WantedSince = cmp.Or(c.WantedSince, engine.Now())
	c.AskedAt = engine.Now()
	return true
}

func workerFor(source string) session.Worker {
	switch {
	case strings.HasPrefix(source, config.ProviderSource):
		return session.ChildWorker
	case strings.HasPrefix(source, config.ServiceSource):
		return session.StreamWorker
	default:
		return session.ToolWorker
	}
}

// Within returns a source's catalogue as it was no longer ago than maxAge. It waits up to DiscoveryTimeout for that.
func (x *Index) Within(ctx context.Context, source string, maxAge time.Duration) (Catalogue, error) {
	isOld := func(c Catalogue) bool { return time.Since(c.CheckedAt) > maxAge }
	c, err := x.update(ctx, source, func(c *Catalogue) bool { return isOld(*c) && requestDiscovery(c) })
	if err != nil || !isOld(c) {
		return c, err
	}
	return x.await(ctx, source, c, DiscoveryTimeout)
}

// Checked is Read, but waits a while for a source that was never checked.
func (x *Index) Checked(ctx context.Context, source string) (Catalogue, error) {
	c, err := x.Read(ctx, source)
	if err != nil || !c.CheckedAt.IsZero() {
		return c, err
	}
	return x.await(ctx, source, c, DiscoveryTimeout)
}

// Warm asks for the catalogues that were never read, or whose servers are failing, so that no turn has to.
func (x *Index) Warm(ctx context.Context) (err error) {
	sources := map[string]bool{}
	for _, server := range x.config.MCPServers {
		if !server.Disabled {
			sources[server.Source()] = true
		}
	}
	for _, tool := range x.config.Tools {
		if tool.Kind == config.GoTool {
			sources[x.GoSource] = true
		}
	}
	for source := range sources {
		_, failed := x.update(ctx, source, func(c *Catalogue) bool { return needsRetry(*c) && requestDiscovery(c) })
		err = errors.Join(err, failed)
	}
	return err
}

// Recheck asks for a source to be checked again, after a call to it failed.
func (x *Index) Recheck(ctx context.Context, source string) error {
	_, err := x.update(ctx, source, func(c *Catalogue) bool { return c.Error == "" && requestDiscovery(c) })
	return err
}

// Refresh asks a worker to check a source now, and waits up to DiscoveryTimeout for the result.
func (x *Index) Refresh(ctx context.Context, source string) (Catalogue, error) {
	return x.rediscover(ctx, source, false)
}

// Reconnect asks a worker to list a source over a new connection, and waits up to DiscoveryTimeout for the result.
func (x *Index) Reconnect(ctx context.Context, source string) (Catalogue, error) {
	return x.rediscover(ctx, source, true)
}

func (x *Index) rediscover(ctx context.Context, source string, reconnect bool) (Catalogue, error) {
	asked, err := x.update(ctx, source, func(c *Catalogue) bool {
		c.WantedSince = time.Time{}
		c.Reconnect = c.Reconnect || reconnect
		return requestDiscovery(c)
	})
	if err != nil {
		return asked, err
	}
	return x.await(ctx, source, asked, DiscoveryTimeout)
}

// await polls until the pending discovery has finished, or is older than timeout.
func (x *Index) await(ctx context.Context, source string, c Catalogue, timeout time.Duration) (_ Catalogue, err error) {
	for err == nil && !c.WantedSince.IsZero() && time.Since(c.WantedSince) < timeout {
		err = engine.Sleep(ctx, pollEvery)
		if err == nil {
			c, _, err = x.get(ctx, source)
		}
	}
	return c, err
}

// Discover runs in the worker. If a discovery is still pending, it lists the source and stores the result.
func (x *Index) Discover(ctx context.Context, source string, list func(reconnect bool) (Found, error)) error {
	pending, _, err := x.get(ctx, source)
	if err != nil || pending.WantedSince.IsZero() {
		return err
	}
	found, failure := list(pending.Reconnect)
	_, err = x.update(ctx, source, func(c *Catalogue) bool {
		c.CheckedAt = engine.Now()
		if failure != nil {
			c.Error = failure.Error()
		} else {
			c.Found = found
			c.ListedAt = c.CheckedAt
			c.Error = ""
		}
		// A request to reconnect that arrived during this discovery stays pending.
		reconnected := pending.Reconnect && c.AskedAt.Equal(pending.AskedAt)
		if !c.Reconnect || reconnected {
			c.WantedSince = time.Time{}
			c.Reconnect = false
		}
		return true
	})
	return err
}

// update applies change to a catalogue, and saves it if change returns true. It then wakes a worker if a discovery is
// pending.
func (x *Index) update(ctx context.Context, source string, change func(*Catalogue) bool) (Catalogue, error) {
	for saves := 1; ; saves++ {
		c, version, err := x.get(ctx, source)
		if err != nil || !change(&c) {
			return c, err
		}
		x.cache.Delete(source)
		err = x.engine.DB.Replace(ctx, store.Item{Key: keyOf(source)}, version, c)
		if err == nil && !c.WantedSince.IsZero() {
			x.engine.Wake(
				ctx,
				session.Wake{Worker: workerFor(source), Ref: session.Ref{Tenant: ids.DefaultTenant}, Catalogue: source},
			)
		}
		if !errors.Is(err, store.ErrConflict) || saves == maxSaves {
			return c, err
		}
	}
}
