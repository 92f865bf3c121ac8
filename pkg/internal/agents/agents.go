// Package agents finds agent definitions, in the config or in a tenant's store, and pins the one that a turn runs under
// so that no deploy or update can change a turn in flight.
package agents

import (
	"context"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/gate"
)

// cachedPins bounds the cache, since tenants can make any number of definitions.
const cachedPins = 512

// Pinned is a definition that is stored under the hash of its content, and so never changes.
type Pinned struct {
	config.Agent
	Gate *gate.Gate
}

// Directory finds and pins agents.
type Directory struct {
	ledger *ledger.Ledger
	config *config.Config
	pins   *lru.Cache[string, *Pinned]
}

// New returns the directory for a config.
func New(records *ledger.Ledger, current *config.Config) *Directory {
	pins, _ := lru.New[string, *Pinned](cachedPins)
	return &Directory{ledger: records, config: current, pins: pins}
}

// Find returns an agent's present definition. The error is a *session.Refusal if there is none that can run.
func (d *Directory) Find(ctx context.Context, tenant, name string) (*config.Agent, error) {
	agent, err := d.find(ctx, d.config.For(tenant), tenant, name)
	if err == nil {
		err = d.config.CheckPriced(tenant, *agent)
	}
	if err != nil {
		return nil, err
	}
	return agent, nil
}

func (d *Directory) find(ctx context.Context, visible *config.Config, tenant, name string) (*config.Agent, error) {
	if agent, ok := visible.Agents[name]; ok {
		return &agent, nil
	}
	if err := session.CheckID("agent", name); err != nil {
		return nil, err
	}
	stored, err := d.ledger.Agent(ctx, tenant, name)
	if err != nil {
		return nil, err
	}
	if stored.Definition == nil {
		return nil, session.Refuse(session.BadRequest, session.CodeUnknownAgent,
			"there is no agent %q; create it, or use one of: %s", name, strings.Join(visible.AgentNames(), ", ")).About("agent")
	}
	agent, problems := visible.ReadAgent(name, *stored.Definition)
	if len(problems) > 0 {
		return nil, session.Refuse(session.BadRequest, session.CodeUnknownAgent,
			"agent %q no longer fits the config, so update it: %s: %s", name, problems[0].Path, problems[0].Message).About("agent")
	}
	return &agent, nil
}

// InWorkspace is Find, with what a session adds to the agent.
func (d *Directory) InWorkspace(ctx context.Context, tenant, name string, asked session.Workspace) (*config.Agent, error) {
	agent, err := d.Find(ctx, tenant, name)
	if err != nil {
		return nil, err
	}
	if *agent, err = d.config.For(tenant).InWorkspace(*agent, tenant, asked); err != nil {
		return nil, err
	}
	return agent, nil
}

// Of returns the present definition of a session's agent.
func (d *Directory) Of(ctx context.Context, head session.Head) (*config.Agent, error) {
	agent, err := d.InWorkspace(ctx, head.Ref.Tenant, head.Agent, session.Workspace{MCPServers: head.Servers})
	if err != nil || head.FrontTools == "" {
		return agent, err
	}
	brought, err := d.Pinned(ctx, head.FrontTools)
	if err != nil {
		return nil, err
	}
	return new(agent.WithFrontTools(brought.Tools)), nil
}

// StoreFrontTools keeps a front end's tools as a definition of their own, and returns what leads to them.
func (d *Directory) StoreFrontTools(ctx context.Context, tools []config.Tool) (hash string, _ error) {
	if len(tools) == 0 {
		return "", nil
	}
	start, err := d.Pin(ctx, config.Agent{Tools: tools})
	if err != nil {
		return "", err
	}
	return start.Pin.Hash, nil
}

// Pin stores a definition, and returns what a turn needs to start under it.
func (d *Directory) Pin(ctx context.Context, agent config.Agent) (*session.Start, error) {
	hash, err := session.ContentHash(agent)
	if err != nil {
		return nil, err
	}
	if !d.pins.Contains(hash) {
		if err := d.ledger.SavePin(ctx, hash, agent); err != nil {
			return nil, err
		}
		d.remember(hash, agent)
	}
	fingerprint, err := agent.Fingerprint()
	return &session.Start{
		Pin: session.Pin{
			Hash: hash, Model: agent.Model, Hosted: agent.Provider.Can().HostedLoop, Child: agent.Provider.Can().Child, Resident: agent.Provider.Kind == config.ACP,
			MaxSteps: agent.MaxSteps, ApprovalTimeout: agent.ApprovalTimeout,
		},
		TurnTimeout: agent.TurnTimeout, Fingerprint: fingerprint,
	}, err
}

// Pinned returns the definition that a hash pins.
func (d *Directory) Pinned(ctx context.Context, hash string) (*Pinned, error) {
	if pinned, ok := d.pins.Get(hash); ok {
		return pinned, nil
	}
	var agent config.Agent
	if err := d.ledger.LoadPin(ctx, hash, &agent); err != nil {
		return nil, err
	}
	return d.remember(hash, agent), nil
}

func (d *Directory) remember(hash string, agent config.Agent) *Pinned {
	pinned := &Pinned{Agent: agent, Gate: gate.New(agent)}
	d.pins.Add(hash, pinned)
	return pinned
}
