package anthropicsessions

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/packages/param"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// This file makes a session, and the agent and the environment that it needs.

const (
	// One agent serves every definition, since each session overrides its model, prompt and tools.
	agentName      = "turnbook"
	maxSearchPages = 20
	// clockSlack covers Anthropic's clock differing from ours.
	clockSlack = 2 * time.Minute
)

// Provisions remembers the ids of agents and environments, which are found by name. Two workers that race may each make
// one; either will do.
type Provisions struct{ ids sync.Map }

// creation identifies a create, so that its session can be found if the answer is lost.
type creation struct {
	Key   string    `json:"key"`
	Agent string    `json:"agent"`
	At    time.Time `json:"at"`
}

type named struct{ id, name string }

// provision finds a resource by name, or makes it. list returns a page, and the cursor of the next.
func (d *Driver) provision(
	name string,
	list func(cursor string) ([]named, string, error),
	create func() (string, error),
) (string, error) {
	key := ids.Digest(d.BaseURL, d.Key, name)
	if id, known := d.provisions.ids.Load(key); known {
		return id.(string), nil
	}
	id := ""
	cursor := ""
	for pages := 0; id == "" && pages < maxSearchPages && (pages == 0 || cursor != ""); pages++ {
		page, next, err := list(cursor)
		if err != nil {
			return "", d.Explain(err)
		}
		for _, found := range page {
			if found.name == name {
				id = found.id
			}
		}
		cursor = next
	}
	if id == "" {
		var err error
		id, err = create()
		if err != nil {
			return "", d.Explain(err)
		}
	}
	d.provisions.ids.Store(key, id)
	return id, nil
}

func (d *Driver) provisionAgent(ctx context.Context, model string) (string, error) {
	return d.provision(agentName, func(cursor string) (found []named, _ string, _ error) {
		page, err := d.agents.List(
			ctx,
			anthropic.BetaAgentListParams{Page: optional(cursor), Limit: anthropic.Int(100)},
			readTimeout,
		)
		if err != nil {
			return nil, "", err
		}
		for _, agent := range page.Data {
			found = append(found, named{agent.ID, agent.Name})
		}
		return found, page.NextPage, nil
	}, func() (string, error) {
		agent, err := d.agents.New(
			ctx,
			param.Override[anthropic.BetaAgentNewParams](object{"name": agentName, "model": model}),
			readTimeout,
		)
		if err != nil {
			return "", err
		}
		return agent.ID, nil
	})
}

func (d *Driver) provisionEnvironment(ctx context.Context, bypass config.Bypass) (string, error) {
	name, setup := environmentFor(bypass)
	return d.provision(name, func(cursor string) (found []named, _ string, _ error) {
		page, err := d.environments.List(
			ctx,
			anthropic.BetaEnvironmentListParams{Page: optional(cursor), Limit: anthropic.Int(100)},
			readTimeout,
		)
		if err != nil {
			return nil, "", err
		}
		for _, environment := range page.Data {
			found = append(found, named{environment.ID, environment.Name})
		}
		return found, page.NextPage, nil
	}, func() (string, error) {
		environment, err := d.environments.New(
			ctx,
			param.Override[anthropic.BetaEnvironmentNewParams](object{"name": name, "config": setup}),
			readTimeout,
		)
		if err != nil {
			return "", err
		}
		return environment.ID, nil
	})
}

// findSession looks for the session of a create request whose response was lost, and puts it in the checkpoint.
// It checks each session, since listings cannot filter by metadata.
func (d *Driver) findSession(ctx context.Context, at *checkpoint) error {
	if at.Session != "" || at.Creating.Key == "" {
		return nil
	}
	params := anthropic.BetaSessionListParams{
		AgentID:      anthropic.String(at.Creating.Agent),
		CreatedAtGte: anthropic.Time(at.Creating.At.Add(-clockSlack)),
		Limit:        anthropic.Int(100),
	}
	for range maxSearchPages {
		page, err := d.sessions.List(ctx, params, readTimeout)
		if err != nil {
			return d.Explain(err)
		}
		for _, candidate := range page.Data {
			if candidate.Metadata[provider.CreateKeyName] == at.Creating.Key {
				return at.adopt(candidate.ID)
			}
		}
		params.Page = optional(page.NextPage)
		if page.NextPage == "" {
			break
		}
	}
	return nil
}

func (at *checkpoint) adopt(sessionID string) error {
	at.Creating = creation{}
	at.Unseeded = true
	return provider.AdoptID(&at.Session, sessionID)
}

// ensureSession adopts a session or creates one.
func (r *run) ensureSession(ctx context.Context) error {
	lagged := time.Since(r.at.Creating.At) > provider.ListLag
	if err := r.findSession(ctx, &r.at); err != nil || r.at.Session != "" {
		return err
	}
	if !lagged {
		waiting := provider.Retryable("Anthropic did not confirm the new session; waiting to see whether it appears")
		waiting.After = time.Until(r.at.Creating.At.Add(provider.ListLag))
		return waiting
	}
	agentID, err := r.provisionAgent(ctx, r.turn.Agent.Model)
	if err != nil {
		return provider.NoSuchModel(err, r.turn.Agent.Model)
	}
	environmentID, err := r.provisionEnvironment(ctx, r.turn.Agent.Bypass)
	if err != nil {
		return err
	}
	r.at.Web = opensForWebTools(r.turn.Agent.Bypass)
	r.at.Creating = creation{Key: rand.Text(), Agent: agentID, At: time.Now().UTC().Truncate(time.Millisecond)}
	r.stageCheckpoint()
	if err := r.host.Commit(); err != nil {
		return err
	}
	defer r.stageCheckpoint()
	return provider.Within(ctx, r.host, func(ctx context.Context) error { return r.create(ctx, agentID, environmentID) })
}

func (r *run) create(ctx context.Context, agentID, environmentID string) error {
	created, err := r.sessions.New(ctx, param.Override[anthropic.BetaSessionNewParams](object{
		"agent": overrides(agentID, *r.turn.Agent), "environment_id": environmentID,
		"metadata": provider.Metadata(r.at.Creating.Key, r.turn.Session),
	}))
	if err == nil {
		return r.at.adopt(created.ID)
	}
	err = r.Explain(err)
	failed := provider.Details(err)
	if failed.NotSent {
		r.at.Creating = creation{}
	}
	if failed.NotSent && !failed.Retryable &&
		failed.Mentions(strings.ToLower(agentID), strings.ToLower(environmentID), "archived") {
		r.provisions.ids.Clear()
		return provider.Retryable("the agent or the environment that Turnbook made at Anthropic is gone; making another")
	}
	if failed.Status == http.StatusNotFound {
		return provider.NoSuchModel(err, r.turn.Agent.Model)
	}
	return err
}

// overrides returns the settings that a session uses in place of the shared agent's.
func overrides(agentID string, agent config.Agent) object {
	tools := []object{}
	servers := []object{}
	for _, tool := range agent.Tools {
		offered := tool.Offered()
		tools = append(tools, object{
			"type":         "custom",
			"name":         offered.Name,
			"description":  cmp.Or(offered.Description, offered.Name),
			"input_schema": offered.Parameters,
		})
	}
	only := func(toolset object, names []string) object {
		var configs []object
		for _, name := range names {
			configs = append(configs, object{"name": name, "enabled": true})
		}
		toolset["default_config"] = object{"enabled": false}
		toolset["configs"] = configs
		return toolset
	}
	if builtins := agent.Bypass.BuiltinTools; len(builtins) > 0 {
		tools = append(tools, only(object{"type": "agent_toolset_20260401"}, builtins))
	}
	for _, server := range agent.Bypass.DirectMCP {
		servers = append(servers, object{"type": "url", "name": server.Name, "url": server.URL})
		tools = append(tools, only(object{"type": "mcp_toolset", "mcp_server_name": server.Name}, server.Allow))
	}
	body := object{
		"type":        "agent_with_overrides",
		"id":          agentID,
		"model":       agent.Model,
		"system":      nil,
		"tools":       tools,
		"mcp_servers": servers,
	}
	if agent.ReasoningEffort != "" {
		body["model"] = object{"id": agent.Model, "effort": agent.ReasoningEffort}
	}
	if agent.Instructions != "" {
		body["system"] = agent.Instructions
	}
	return body
}

func optional(value string) param.Opt[string] {
	if value == "" {
		return param.Opt[string]{}
	}
	return anthropic.String(value)
}
