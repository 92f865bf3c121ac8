package api

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// MCPServer is an MCP server in the config, without its address or credentials.
type MCPServer struct {
	Name      string     `json:"name"`
	Status    string     `json:"status" enum:"connecting,connected,failed,disabled" doc:"As a tool worker last found it."`
	Error     *string    `json:"error"`
	Tools     []MCPTool  `json:"tools" nullable:"false" doc:"What agents are offered. A server that fails keeps its last list."`
	Warnings  []string   `json:"warnings" nullable:"false" doc:"Where the config and the server's list do not fit."`
	CheckedAt *time.Time `json:"checked_at"`
	ListedAt  *time.Time `json:"listed_at"`
}

// MCPTool is one of a server's tools.
type MCPTool struct {
	event.ToolName
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
	Approval    event.Verdict   `json:"approval,omitempty" enum:"allow,ask,deny" doc:"The verdict if no rule matches. Without one, each agent's own applies."`
	Idempotent  bool            `json:"idempotent"`
}

// InServer is the part of a request that names an MCP server.
type InServer struct {
	InTenant
	Name string `path:"name" maxLength:"128"`
}

func (s *Server) routeMCP(api huma.API) {
	const servers = "/v1/mcp-servers"
	route(api, operation("list-mcp-servers", http.MethodGet, servers, "List the MCP servers"),
		func(ctx context.Context, in *struct {
			InTenant
			InFresh
		},
		) (*reply[List[MCPServer]], error) {
			names := slices.Sorted(maps.Keys(s.Config.For(in.Tenant).MCPServers))
			return ok(gather(names, "", func(name string) ([]MCPServer, error) {
				return one(s.mcpServer(ctx, InServer{in.InTenant, name}, s.readerFor(in.InFresh, s.Catalogues.Read)))
			}))
		})
	route(api, operation("get-mcp-server", http.MethodGet, servers+"/{name}", "Read an MCP server"),
		func(ctx context.Context, in *InServer) (*reply[MCPServer], error) {
			return ok(s.mcpServer(ctx, *in, s.Catalogues.Read))
		})
	route(api, huma.Operation{
		OperationID: "reconnect-mcp-server",
		Method:      http.MethodPost,
		Path:        servers + "/{name}/reconnect",
		Summary:     "Connect anew and list the tools",
		Description: "It waits up to 20 seconds for the outcome. Calls that are running finish on the old connection.",
	}, func(ctx context.Context, in *InServer) (*reply[MCPServer], error) {
		if s.Config.For(in.Tenant).MCPServers[in.Name].Disabled {
			return nil, apierr.New(
				apierr.Conflict,
				"mcp_server_disabled",
				"MCP server %q is disabled; change that in the config",
				in.Name,
			)
		}
		return ok(s.mcpServer(ctx, *in, s.Catalogues.Reconnect))
	})
}

func (s *Server) mcpServer(ctx context.Context, in InServer, read catalogueReader) (MCPServer, error) {
	name := in.Name
	shown := MCPServer{Name: name, Status: "disabled", Tools: []MCPTool{}, Warnings: []string{}}
	server, declared := s.Config.For(in.Tenant).MCPServers[name]
	if !declared {
		return shown, apierr.New(
			apierr.NotFound,
			"mcp_server_not_found",
			"there is no MCP server %q; GET /v1/mcp-servers lists them",
			name,
		)
	}
	if server.Disabled {
		return shown, nil
	}
	found, err := read(ctx, server.Source())
	switch {
	case found.CheckedAt.IsZero() || found.Reconnect:
		shown.Status = "connecting"
	case found.Error != "":
		shown.Status = "failed"
		shown.Error = &found.Error
	default:
		shown.Status = "connected"
	}
	shown.CheckedAt = plainjson.OrNull(found.CheckedAt)
	shown.ListedAt = plainjson.OrNull(found.ListedAt)
	if shown.ListedAt == nil {
		return shown, err
	}
	tools, omitted := server.Offered(found.Tools, "")
	for _, left := range omitted {
		shown.Warnings = append(shown.Warnings, fmt.Sprintf("tool %q is left out: %s", left.Tool, left.Reason))
	}
	for _, tool := range tools {
		shown.Tools = append(shown.Tools, MCPTool{
			ToolName:    event.ToolName{Name: tool.Name, Server: name, Tool: tool.Remote},
			Description: tool.Description,
			Parameters:  tool.Parameters,
			Approval:    tool.Approval.Default,
			Idempotent:  tool.Idempotent,
		})
	}
	return shown, err
}
