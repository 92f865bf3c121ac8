package mcptool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schema"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// These limit a server's tool list, because each turn's pinned definition may hold all of it.
const (
	maxTools          = 1000
	maxCatalogueBytes = 4 << 20
)

// List reads a server's tools. Its error is fit to show to any caller.
func (p *Pool) List(ctx context.Context, server config.MCPServer, reconnect bool) ([]config.Listing, error) {
	c, err := p.connect(ctx, server, reconnect)
	if _, explained := errors.AsType[*failure](err); err != nil && !explained {
		slog.WarnContext(ctx, "an MCP server's secret could not be read", "server", server.Name, "error", err)
		err = errors.New("one of the server's secrets could not be read; see the tool worker's log")
	}
	if err != nil {
		return nil, err
	}
	listings, err := c.list(ctx)
	// A child that is alive and stuck would otherwise be kept for ever.
	if err != nil {
		p.drop(server.Source(), c)
	}
	return listings, err
}

func (c *connection) list(ctx context.Context) ([]config.Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var trace requestTrace
	listings, err := request(ctx, c, func() ([]config.Listing, error) {
		return c.readPages(context.WithValue(ctx, requestTraceKey{}, &trace))
	})
	if err != nil && !errors.Is(err, errTooMany) {
		_, status, _ := trace.outcome()
		return nil, c.explain(ctx, err, status, "")
	}
	return listings, err
}

var errTooMany = &failure{reason: fmt.Sprintf("the server lists more than the limit of %d tools or 4 MiB", maxTools)}

func (c *connection) readPages(ctx context.Context) (listings []config.Listing, _ error) {
	size := 0
	for listed, err := range c.session.Tools(ctx, nil) {
		if err != nil {
			return nil, err
		}
		listing := c.listing(listed)
		size += len(listing.Name) + len(listing.Description) + len(listing.Parameters)
		if size > maxCatalogueBytes || len(listings) == maxTools {
			return nil, errTooMany
		}
		listings = append(listings, listing)
	}
	// A stable order keeps the provider session and its prompt cache valid.
	slices.SortStableFunc(listings, func(a, b config.Listing) int { return cmp.Compare(a.Name, b.Name) })
	return listings, nil
}

func (c *connection) listing(listed *mcp.Tool) config.Listing {
	scrub := func(text string) string { return secret.Scrub(text, c.secrets) }
	parameters, _ := plainjson.Marshal(listed.InputSchema)
	var described struct{ Type string }
	_, invalid := schema.CompileForeign(parameters)
	_ = json.Unmarshal(parameters, &described)
	hints := cmp.Or(listed.Annotations, &mcp.ToolAnnotations{})
	return config.Listing{
		ToolSpec: config.ToolSpec{
			Name:        scrub(listed.Name),
			Description: scrub(listed.Description),
			Parameters:  plainjson.MapStrings(parameters, scrub),
		},
		ReadOnly:   hints.ReadOnlyHint,
		Idempotent: hints.IdempotentHint,
		Unusable:   invalid != nil || described.Type != "object",
	}
}
