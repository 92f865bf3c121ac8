package catalogue

import (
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
// listed. A server that fails only leaves its tools out; a Go tool that is missing is a *session.Refusal.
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
		tools, _ := server.Offered(found[i].Tools, agent.Approval)
		agent.Tools = append(agent.Tools, tools...)
	}
	return agent, nil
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
		unlisted := found[i].CheckedAt.IsZero() && time.Since(found[i].WantedSince) < DiscoveryTimeout
		switch {
		case err != nil || !unlisted:
		case wait:
			found[i], err = x.await(ctx, source, found[i])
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
