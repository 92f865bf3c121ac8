// Package agents finds agent definitions, in the config or in a tenant's store. It also pins them: each turn runs under
// a stored copy, so that no deploy or update can change a turn that has started.
package agents

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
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
	db     *db.DB
	config *config.Config
	pins   *lru.Cache[string, *Pinned]
}

// New returns the directory for a config.
func New(records *db.DB, current *config.Config) *Directory {
	pins, _ := lru.New[string, *Pinned](cachedPins)
	return &Directory{db: records, config: current, pins: pins}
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
	if err := ids.Check("agent", name); err != nil {
		return nil, err
	}
	stored, err := d.Stored(ctx, tenant, name)
	if err != nil {
		return nil, err
	}
	if stored.Definition == nil {
		return nil, apierr.New(
			apierr.BadRequest,
			event.CodeUnknownAgent,
			"there is no agent %q; create it, or use one of: %s",
			name,
			strings.Join(visible.AgentNames(), ", "),
		).WithField("agent")
	}
	agent, problems := visible.ReadAgent(name, *stored.Definition)
	if len(problems) > 0 {
		return nil, apierr.New(
			apierr.BadRequest,
			event.CodeUnknownAgent,
			"agent %q no longer fits the config, so update it: %s: %s",
			name,
			problems[0].Path,
			problems[0].Message,
		).WithField("agent")
	}
	return &agent, nil
}

// InWorkspace is like Find, but also checks a session's workspace and adds its MCP servers.
func (d *Directory) InWorkspace(
	ctx context.Context,
	tenant, name string,
	asked event.Workspace,
) (*config.Agent, error) {
	agent, err := d.Find(ctx, tenant, name)
	if err != nil {
		return nil, err
	}
	*agent, err = d.config.For(tenant).InWorkspace(*agent, tenant, asked)
	if err != nil {
		return nil, err
	}
	return agent, nil
}

// Of returns the present definition of a session's agent.
func (d *Directory) Of(ctx context.Context, head session.Head) (*config.Agent, error) {
	agent, err := d.InWorkspace(ctx, head.Ref.Tenant, head.Agent, event.Workspace{MCPServers: head.Servers})
	if err != nil || head.FrontTools == "" {
		return agent, err
	}
	front, err := d.Pinned(ctx, head.FrontTools)
	if err != nil {
		return nil, err
	}
	return new(agent.WithFrontTools(front.Tools)), nil
}

// StoreFrontTools stores a front end's tools as a pinned definition, and returns its hash.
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
	hash, err := ids.HashJSON(agent)
	if err != nil {
		return nil, err
	}
	if !d.pins.Contains(hash) {
		if err := d.db.Put(ctx, store.Item{Key: pinKey(hash)}, agent); err != nil {
			return nil, err
		}
		d.cache(hash, agent)
	}
	fingerprint, err := agent.Fingerprint()
	return &session.Start{
		Pin: session.Pin{
			Hash: hash, Model: agent.Model, Mode: ModeOf(agent.Provider),
			MaxSteps: agent.MaxSteps, ApprovalTimeout: agent.ApprovalTimeout,
		},
		TurnTimeout: agent.TurnTimeout, Fingerprint: fingerprint, Omitted: agent.Omitted,
	}, err
}

// Pinned returns the definition that a hash pins.
func (d *Directory) Pinned(ctx context.Context, hash string) (*Pinned, error) {
	if pinned, ok := d.pins.Get(hash); ok {
		return pinned, nil
	}
	agent, _, err := db.Get[config.Agent](ctx, d.db, pinKey(hash))
	if agent == nil {
		return nil, fmt.Errorf("read agent version %s: %w", hash, cmp.Or(err, store.ErrNotFound))
	}
	return d.cache(hash, *agent), nil
}

func pinKey(hash string) store.Key {
	return store.Key{Partition: db.Join("agent", hash), Sort: "definition"}
}

// ModeOf says who runs the loop of a provider's turns.
func ModeOf(provider config.Provider) session.Mode {
	switch can := provider.Capabilities(); {
	case provider.Kind == config.ACP:
		return session.ResidentChild
	case can.Child:
		return session.Child
	case can.HostedLoop:
		return session.Hosted
	default:
		return session.OwnLoop
	}
}

func (d *Directory) cache(hash string, agent config.Agent) *Pinned {
	pinned := &Pinned{Agent: agent, Gate: gate.New(agent)}
	d.pins.Add(hash, pinned)
	return pinned
}
