// Package catalogue knows the tools that the config does not describe: an MCP server's, and those compiled into the tool
// function. Only a tool worker can list them, so it does that in the background, into records that every function reads.
// The health of a provider that is a child process is kept in the same way.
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
	// refreshAfter is how old a list may be before a turn has it read again, for the turns that follow.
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

// Read returns a source's catalogue as it is. If that needs renewing, it asks a worker to.
func (x *Index) Read(ctx context.Context, source string) (Catalogue, error) {
	return x.update(ctx, source, func(c *Catalogue) bool { return stale(*c) && ask(c) })
}

// stale holds for Go tools too: in the middle of a deploy, old code can run under the new build's name.
func stale(c Catalogue) bool {
	return broken(c) || time.Since(c.CheckedAt) >= refreshAfter
}

func broken(c Catalogue) bool {
	return c.CheckedAt.IsZero() || c.Error != "" && time.Since(c.CheckedAt) >= askAgainAfter
}

func ask(c *Catalogue) bool {
	if !c.WantedSince.IsZero() && time.Since(c.AskedAt) < askAgainAfter {
		return false
	}
	c.WantedSince = cmp.Or(c.WantedSince, engine.Now())
	c.AskedAt = engine.Now()
	return true
}

func discoverer(source string) session.Worker {
	if strings.HasPrefix(source, config.ProviderSource) {
		return session.ChildWorker
	}
	return session.ToolWorker
}

// Checked is Read, but waits a while for a source that was never checked.
func (x *Index) Checked(ctx context.Context, source string) (Catalogue, error) {
	c, err := x.Read(ctx, source)
	if err != nil || !c.CheckedAt.IsZero() {
		return c, err
	}
	return x.await(ctx, source, c)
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
		_, failed := x.update(ctx, source, func(c *Catalogue) bool { return broken(*c) && ask(c) })
		err = errors.Join(err, failed)
	}
	return err
}

// Recheck asks for a source to be checked, after a call to it went wrong.
func (x *Index) Recheck(ctx context.Context, source string) error {
	_, err := x.update(ctx, source, func(c *Catalogue) bool { return c.Error == "" && ask(c) })
	return err
}

// Reconnect has a source listed over a new connection, and waits a while for that.
func (x *Index) Reconnect(ctx context.Context, source string) (Catalogue, error) {
	asked, err := x.update(ctx, source, func(c *Catalogue) bool {
		c.WantedSince = time.Time{}
		c.Reconnect = true
		return ask(c)
	})
	if err != nil {
		return asked, err
	}
	return x.await(ctx, source, asked)
}

// await returns once the discovery that is owed has been made, or has taken too long.
func (x *Index) await(ctx context.Context, source string, c Catalogue) (_ Catalogue, err error) {
	for err == nil && !c.WantedSince.IsZero() && time.Since(c.WantedSince) < DiscoveryTimeout {
		err = engine.Sleep(ctx, pollEvery)
		if err == nil {
			c, _, err = x.get(ctx, source)
		}
	}
	return c, err
}

// Discover is the worker's side. It lists a source if that is still owed, and stores the outcome.
func (x *Index) Discover(ctx context.Context, source string, list func(reconnect bool) (Found, error)) error {
	owed, _, err := x.get(ctx, source)
	if err != nil || owed.WantedSince.IsZero() {
		return err
	}
	found, failure := list(owed.Reconnect)
	_, err = x.update(ctx, source, func(c *Catalogue) bool {
		c.CheckedAt = engine.Now()
		if failure != nil {
			c.Error = failure.Error()
		} else {
			c.Found = found
			c.ListedAt = c.CheckedAt
			c.Error = ""
		}
		// A request to reconnect that came meanwhile is still owed.
		if !c.Reconnect || c.AskedAt.Equal(owed.AskedAt) && owed.Reconnect {
			c.WantedSince = time.Time{}
			c.Reconnect = false
		}
		return true
	})
	return err
}

// update stores a change to a catalogue if change reports one, and sends a wake-up if a discovery is then owed.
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
				session.Wake{Worker: discoverer(source), Ref: session.Ref{Tenant: ids.DefaultTenant}, Catalogue: source},
			)
		}
		if !errors.Is(err, store.ErrConflict) || saves == maxSaves {
			return c, err
		}
	}
}
