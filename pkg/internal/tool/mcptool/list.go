package mcptool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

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

const maxInstructionBytes = 8 << 10

// Offer is what a server has for an agent.
type Offer struct {
	Tools []config.Listing
	// Instructions is what the server wants a model to know about its tools.
	Instructions string
}

// List reads a server's tools and instructions. Its error is fit to show to any caller.
func (p *Pool) List(ctx context.Context, server config.MCPServer, reconnect bool) (Offer, error) {
	c, err := p.connect(ctx, server, reconnect)
	if _, explained := errors.AsType[*failure](err); err != nil && !explained {
		slog.WarnContext(ctx, "an MCP server's secret could not be read", "server", server.Name, "error", err)
		err = errors.New("one of the server's secrets could not be read; see the tool worker's log")
	}
	if err != nil {
		return Offer{}, err
	}
	listings, err := c.list(ctx)
	// A child that is alive and stuck would otherwise be kept for ever.
	if err != nil {
		p.drop(server.Source(), c)
	}
	return Offer{Tools: listings, Instructions: c.instructions()}, err
}

func (c *connection) instructions() string {
	text := strings.TrimSpace(secret.Scrub(c.session.InitializeResult().Instructions, c.secrets))
	if len(text) > maxInstructionBytes {
		return plainjson.Cut(text, maxInstructionBytes) + " [cut]"
	}
	return text
}

func (c *connection) list(ctx context.Context) ([]config.Listing, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, connectTimeout, noAnswer(connectTimeout))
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
	for cursor, more := "", true; more; more = cursor != "" {
		page, written, err := verbatim(ctx, func(ctx context.Context) (*mcp.ListToolsResult, error) {
			return c.session.ListTools(ctx, &mcp.ListToolsParams{Cursor: cursor})
		})
		if err != nil {
			return nil, err
		}
		for _, listing := range c.listingsOf(page, written) {
			size += len(listing.Name) + len(listing.Description) + len(listing.Parameters)
			if size > maxCatalogueBytes || len(listings) == maxTools {
				return nil, errTooMany
			}
			listings = append(listings, listing)
		}
		cursor = page.NextCursor
	}
	// A stable order keeps the provider session and its prompt cache valid.
	slices.SortStableFunc(listings, func(a, b config.Listing) int { return cmp.Compare(a.Name, b.Name) })
	return listings, nil
}

// uncached stops the SDK from answering a listing from its cache, which does not have what the server wrote.
func uncached(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		if page, ok := result.(*mcp.ListToolsResult); ok && err == nil {
			page.TTLMs = 0
		}
		return result, err
	}
}

// listedTool is a tool as its server wrote it.
type listedTool struct {
	Name, Description string
	InputSchema       json.RawMessage
	Annotations       mcp.ToolAnnotations
	Execution         struct{ TaskSupport string }
}

func (c *connection) listingsOf(page *mcp.ListToolsResult, written json.RawMessage) (listings []config.Listing) {
	// The SDK drops a tool whose x-mcp-header is wrong, and could not call it.
	callable := map[string]bool{}
	for _, tool := range page.Tools {
		callable[tool.Name] = true
	}
	var all struct{ Tools []*listedTool }
	// The SDK has checked the fields that it knows. Any other that has the wrong type stays empty.
	_ = json.Unmarshal(written, &all)
	for _, listed := range all.Tools {
		if listed != nil {
			listing := c.listing(*listed)
			listing.Unusable = listing.Unusable || !callable[listed.Name]
			listings = append(listings, listing)
		}
	}
	return listings
}

func (c *connection) listing(listed listedTool) config.Listing {
	scrub := func(text string) string { return secret.Scrub(text, c.secrets) }
	decoded, _ := plainjson.Decode(listed.InputSchema)
	described, _ := decoded.(*plainjson.Object)
	parameters := plainjson.Encode(decoded)
	_, invalid := schema.CompileForeign(parameters)
	return config.Listing{
		ToolSpec: config.ToolSpec{
			Name:        scrub(listed.Name),
			Description: scrub(listed.Description),
			Parameters:  plainjson.MapStrings(parameters, scrub),
		},
		ReadOnly:   listed.Annotations.ReadOnlyHint,
		Idempotent: listed.Annotations.IdempotentHint,
		Unusable:   invalid != nil || described.Get("type") != "object",
		NeedsTask:  listed.Execution.TaskSupport == "required",
	}
}
