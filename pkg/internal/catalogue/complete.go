package catalogue

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
)

// goTimeout is how long turns stay queued for a tool function that does not describe its tools.
const goTimeout = 15 * time.Minute

// ErrNotYet means that an agent's tools are still being discovered.
var ErrNotYet = errors.New("the agent's tools are not known yet")

// Complete returns an agent with all of its tools written out. If wait is set, it waits for a source that was never
// listed. A server that fails only leaves its tools out, which Omitted then says. A Go tool that is missing is an
// *apierr.Error.
func (x *Index) Complete(ctx context.Context, agent config.Agent, wait bool) (config.Agent, error) {
	sources := make([]string, len(agent.Servers))
	for i, server := range agent.Servers {
		if !server.Disabled {
			sources[i] = server.Source()
		}
	}
	if slices.ContainsFunc(agent.Tools, func(tool config.Tool) bool { return tool.Kind == config.GoTool }) {
		sources = append(sources, x.GoSource)
	}
	found, err := x.readAll(ctx, sources, wait)
	if err != nil {
		return agent, err
	}
	agent.Tools = slices.Clone(agent.Tools)
	for i, tool := range agent.Tools {
		if tool.Kind == config.GoTool {
			agent.Tools[i], err = compiled(tool, found[len(found)-1])
			if err != nil {
				return agent, err
			}
		}
	}
	for i, server := range agent.Servers {
		tools, omitted := offeredBy(server, found[i], agent.Approval)
		agent.Tools = append(agent.Tools, tools...)
		agent.Omitted = slices.Concat(agent.Omitted, omitted)
	}
	agent = agent.WithinToolLimits()
	for i, server := range agent.Servers {
		agent.Instructions = withInstructions(agent, server.Name, found[i].Instructions)
	}
	return agent, nil
}

// offeredBy returns the tools that an agent gets from a server, and those that it should have got.
func offeredBy(server config.MCPServer, c Catalogue, fallback event.Verdict) ([]config.Tool, []event.OmittedTools) {
	switch {
	case server.Disabled:
		return nil, nil
	case c.ListedAt.IsZero():
		reason := cmp.Or(c.Error, "the server has not listed its tools yet")
		return nil, []event.OmittedTools{{Server: server.Name, Reason: reason}}
	default:
		return server.Offered(c.Tools, fallback)
	}
}

// turnTimeout is how long a turn waits for a source that was never listed.
func (x *Index) turnTimeout(source string) time.Duration {
	for _, server := range x.config.MCPServers {
		if server.Transport == config.Stdio && server.Source() == source {
			return config.MCPStartTimeout + DiscoveryTimeout
		}
	}
	return DiscoveryTimeout
}

// readAll reads each source's catalogue. It requests every discovery before it waits for any. An empty name gives an
// empty catalogue.
func (x *Index) readAll(ctx context.Context, sources []string, wait bool) (found []Catalogue, err error) {
	found = make([]Catalogue, len(sources))
	for i, source := range sources {
		if source != "" && err == nil {
			found[i], err = x.readCached(ctx, source)
		}
	}
	for i, source := range sources {
		if err != nil || !found[i].CheckedAt.IsZero() {
			continue
		}
		switch timeout := x.turnTimeout(source); {
		case time.Since(found[i].WantedSince) >= timeout:
		case wait:
			found[i], err = x.await(ctx, source, found[i], timeout)
		default:
			err = ErrNotYet
		}
	}
	return found, err
}

func (x *Index) readCached(ctx context.Context, source string) (Catalogue, error) {
	// Round(0) compares by the wall clock, which keeps running while Lambda is frozen.
	now := time.Now().Round(0)
	if entry, ok := x.cache.Load(source); ok && now.Before(entry.(cached).until) {
		return entry.(cached).Catalogue, nil
	}
	c, err := x.Read(ctx, source)
	if err == nil && c.WantedSince.IsZero() {
		x.cache.Store(source, cached{c, now.Add(cacheFor)})
	}
	return c, err
}

func compiled(tool config.Tool, c Catalogue) (config.Tool, error) {
	tool, err := tool.Compiled(c.Tools)
	switch {
	case err == nil:
		return tool, nil
	case c.CheckedAt.IsZero() && time.Since(c.WantedSince) < goTimeout:
		return tool, ErrNotYet
	case c.CheckedAt.IsZero():
		err = errors.New("the tool function has not said which Go tools it has; see its log")
	}
	return tool, apierr.New(apierr.BadRequest, event.CodeUnknownAgent, "tool %q cannot be used: %s", tool.Name, err)
}
