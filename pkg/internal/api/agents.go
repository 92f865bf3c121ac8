package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/agents"
	"github.com/turnbook/turnbook/pkg/internal/agents/openaiconfig"
	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Agent is an agent's definition.
type Agent struct {
	Name     string `json:"name"`
	Source   string `json:"source" enum:"config,api" doc:"Agents from the config are shared by all tenants, and read-only."`
	Revision int64  `json:"revision" doc:"0 for an agent from the config."`
	config.Definition
}

// AgentRequest creates an agent.
type AgentRequest struct {
	Name string `json:"name"`
	config.Definition
}

// UpdateRequest replaces an agent's definition. What reading the agent gave can be sent back, edited.
type UpdateRequest struct {
	Name     string `json:"name,omitempty" doc:"It cannot change."`
	Source   string `json:"source,omitempty" doc:"Ignored."`
	Revision int64  `json:"revision" minimum:"0" doc:"The revision that is replaced."`
	config.Definition
}

// ImportRequest creates an agent from the body that creates a session in OpenAI's Agents API.
type ImportRequest struct {
	Name     string          `json:"name"`
	Provider string          `json:"provider"`
	Config   json.RawMessage `json:"config"`
}

// Import is an imported agent, with what did not carry over.
type Import struct {
	Agent    Agent    `json:"agent"`
	Warnings []string `json:"warnings" nullable:"false"`
}

// InAgent is the part of a request that names an agent.
type InAgent struct {
	InTenant
	Name string `path:"name"`
}

func (s *Server) routeAgents(api huma.API) {
	const all, named = "/v1/agents", "/v1/agents/{name}"
	route(api, operation("list-agents", http.MethodGet, all, "List agents by name"), s.listAgents)

	create := operation("create-agent", http.MethodPost, all, "Create an agent")
	create.DefaultStatus = http.StatusCreated
	route(api, create, s.createAgent)

	importing := operation("import-agent", http.MethodPost, all+"/import", "Create an agent from an OpenAI session config")
	importing.DefaultStatus = http.StatusCreated
	route(api, importing, s.importAgent)

	route(api, operation("get-agent", http.MethodGet, named, "Read an agent"),
		func(ctx context.Context, in *InAgent) (*reply[Agent], error) { return ok(s.readAgent(ctx, *in)) })
	route(api, operation("update-agent", http.MethodPut, named, "Replace an agent, from its sessions' next turns on"),
		s.updateAgent)
	route(api, operation("delete-agent", http.MethodDelete, named, "Delete an agent; turns that have started go on"),
		s.deleteAgent)
	route(api, operation("export-agent", http.MethodGet, named+"/export", "Write an agent as an OpenAI session config"),
		s.exportAgent)
}

func agentOf(stored agents.Stored) Agent {
	return Agent{Name: stored.Name, Source: "api", Revision: stored.Revision, Definition: *stored.Definition}
}

func agentFromConfig(agent config.Agent) Agent {
	return Agent{Name: agent.Name, Source: "config", Definition: *agent.Definition}
}

func (s *Server) readAgent(ctx context.Context, in InAgent) (Agent, error) {
	if agent, shared := s.Config.For(in.Tenant).Agents[in.Name]; shared {
		return agentFromConfig(agent), nil
	}
	stored, err := s.existingAgent(ctx, in)
	if err != nil {
		return Agent{}, err
	}
	return agentOf(stored), nil
}

// storedAgent reads the record of a tenant's own agent. The record has no definition if the agent does not exist. An
// agent from the config is refused, because the API cannot change it.
func (s *Server) storedAgent(ctx context.Context, in InAgent) (agents.Stored, error) {
	if err := cmp.Or(in.check(), ids.Check("name", in.Name)); err != nil {
		return agents.Stored{}, err
	}
	if _, shared := s.Config.For(in.Tenant).Agents[in.Name]; shared {
		return agents.Stored{}, apierr.New(
			apierr.Conflict,
			"agent_read_only",
			"agent %q is in the config; change it there, or use another name",
			in.Name,
		)
	}
	return s.Agents.Stored(ctx, in.Tenant, in.Name)
}

func (s *Server) existingAgent(ctx context.Context, in InAgent) (agents.Stored, error) {
	stored, err := s.storedAgent(ctx, in)
	if err == nil && stored.Definition == nil {
		err = apierr.New(apierr.NotFound, "agent_not_found", "there is no agent %q; GET /v1/agents lists them", in.Name)
	}
	return stored, err
}

// saveRevision stores a definition as the next revision of the record. A nil definition deletes the agent.
func (s *Server) saveRevision(
	ctx context.Context,
	tenant string,
	stored agents.Stored,
	definition *config.Definition,
) (agents.Stored, error) {
	if definition != nil {
		agent, problems := s.Config.For(tenant).ReadAgent(stored.Name, *definition)
		if len(problems) > 0 {
			return stored, apierr.Invalid(problems[0].Path, "%s", apierr.Shorten(problems[0].Message))
		}
		if err := s.Config.CheckPriced(tenant, agent); err != nil {
			return stored, err
		}
	}
	stored.Revision++
	stored.Definition = definition
	err := s.Agents.Store(ctx, tenant, stored)
	if errors.Is(err, store.ErrConflict) {
		err = staleRevision(stored.Name)
	}
	return stored, err
}

func staleRevision(name string) error {
	return apierr.New(
		apierr.Conflict,
		"revision_conflict",
		"agent %q has changed; read it again, and send its present revision",
		name,
	)
}

func (s *Server) createAgent(ctx context.Context, in *struct {
	InTenant
	Body AgentRequest
},
) (*reply[Agent], error) {
	agent, err := s.create(ctx, InAgent{in.InTenant, in.Body.Name}, in.Body.Definition)
	return &reply[Agent]{http.StatusCreated, agent}, err
}

func (s *Server) create(ctx context.Context, in InAgent, definition config.Definition) (Agent, error) {
	stored, err := s.storedAgent(ctx, in)
	switch {
	case err != nil:
	case stored.Definition == nil:
		stored, err = s.saveRevision(ctx, in.Tenant, stored, &definition)
	case !reflect.DeepEqual(*stored.Definition, definition):
		err = apierr.New(apierr.Conflict, "agent_exists", "agent %q exists; update it with PUT, or use another name", in.Name)
	}
	if err != nil {
		return Agent{}, err
	}
	return agentOf(stored), nil
}

func (s *Server) updateAgent(ctx context.Context, in *struct {
	InAgent
	Body UpdateRequest
},
) (*reply[Agent], error) {
	stored, err := s.existingAgent(ctx, in.InAgent)
	switch {
	case err != nil:
	case cmp.Or(in.Body.Name, in.Name) != in.Name:
		err = apierr.Invalid("name", "an agent cannot be renamed; create another")
	case stored.Revision != in.Body.Revision:
		err = staleRevision(in.Name)
	default:
		stored, err = s.saveRevision(ctx, in.Tenant, stored, &in.Body.Definition)
	}
	if err != nil {
		return nil, err
	}
	return ok(agentOf(stored), nil)
}

func (s *Server) deleteAgent(ctx context.Context, in *InAgent) (*reply[Agent], error) {
	stored, err := s.existingAgent(ctx, *in)
	if err != nil {
		return nil, err
	}
	_, err = s.saveRevision(ctx, in.Tenant, stored, nil)
	return ok(agentOf(stored), err)
}

type agentsRequest struct {
	InTenant
	InList
}

func (s *Server) listAgents(ctx context.Context, in *agentsRequest) (*reply[List[Agent]], error) {
	if err := cmp.Or(in.check(), ids.Check("cursor", cmp.Or(in.Cursor, "first"))); err != nil {
		return nil, err
	}
	stored, err := s.Agents.ListStored(ctx, in.Tenant, in.Cursor, in.Limit+1)
	// A deleted agent counts towards the limit but is not shown, so a page may be short.
	byName := map[string]*Agent{}
	for _, record := range stored {
		byName[record.Name] = nil
		if record.Definition != nil {
			byName[record.Name] = new(agentOf(record))
		}
	}
	for name, agent := range s.Config.For(in.Tenant).Agents {
		if name > in.Cursor {
			byName[name] = new(agentFromConfig(agent))
		}
	}
	list := List[Agent]{Data: []Agent{}}
	names := slices.Sorted(maps.Keys(byName))
	if len(names) > in.Limit {
		names = names[:in.Limit]
		list.NextCursor = &names[in.Limit-1]
	}
	for _, name := range names {
		if agent := byName[name]; agent != nil {
			list.Data = append(list.Data, *agent)
		}
	}
	return ok(list, err)
}

// importAgent takes each tool and server from the config, by name, because only the operator says where a call goes.
func (s *Server) importAgent(ctx context.Context, in *struct {
	InTenant
	Body ImportRequest
},
) (*reply[Import], error) {
	imported, err := openaiconfig.Import(in.Body.Config)
	if err != nil {
		return nil, err
	}
	definition := config.Definition{Provider: in.Body.Provider, Model: imported.Model, Instructions: imported.Instructions}
	const leftOut = "%s %q is not in the config, so it is left out; turnbook agents import writes it as config"
	warnings := append([]string{}, imported.Warnings...)
	definition.ReasoningEffort = imported.ReasoningEffort
	_, problems := s.Config.For(in.Tenant).ReadAgent(in.Body.Name, definition)
	for _, problem := range problems {
		if problem.Path == "reasoning_effort" {
			definition.ReasoningEffort = ""
			warnings = append(warnings, "reasoning.effort is left out: "+problem.Message)
		}
	}
	for _, tool := range imported.Tools {
		if _, declared := s.Config.For(in.Tenant).Tools[tool.Name]; declared {
			definition.Tools = append(definition.Tools, tool.Name)
		} else {
			warnings = append(warnings, fmt.Sprintf(leftOut, "function", tool.Name))
		}
	}
	for _, server := range imported.MCPServers {
		if _, declared := s.Config.For(in.Tenant).MCPServers[server.Name]; declared {
			definition.Tools = append(definition.Tools, server.Name)
		} else {
			warnings = append(warnings, fmt.Sprintf(leftOut, "MCP server", server.Name))
		}
	}
	agent, err := s.create(ctx, InAgent{in.InTenant, in.Body.Name}, definition)
	return &reply[Import]{http.StatusCreated, Import{agent, warnings}}, err
}

func (s *Server) exportAgent(ctx context.Context, in *InAgent) (*reply[map[string]any], error) {
	if _, err := s.readAgent(ctx, *in); err != nil {
		return nil, err
	}
	agent, err := s.Agents.Find(ctx, in.Tenant, in.Name)
	if err != nil {
		return nil, err
	}
	complete, err := s.Catalogues.Complete(ctx, *agent, true)
	return ok(openaiconfig.Export(complete), err)
}
