// Package pin fixes the agent definition that a turn runs under, so that a deploy cannot change a turn in flight.
package pin

import (
	"context"
	"sync"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/gate"
)

// Agent is a pinned definition.
type Agent struct {
	config.Agent
	Gate func() (*gate.Gate, error)
}

// Agents stores and finds definitions by the hash of their content. Since they never change, it caches them for good.
type Agents struct {
	ledger *ledger.Ledger
	config *config.Config
	// starts maps an agent's name to its *session.Start, and pinned a hash to its *Agent.
	starts, pinned sync.Map
}

// New pins the agents of a config.
func New(records *ledger.Ledger, current *config.Config) *Agents {
	return &Agents{ledger: records, config: current}
}

// Start stores an agent's present definition and returns what a turn needs to pin it, or nil if there is no such agent.
func (a *Agents) Start(ctx context.Context, name string) (*session.Start, error) {
	if start, ok := a.starts.Load(name); ok {
		return start.(*session.Start), nil
	}
	agent, ok := a.config.Agents[name]
	if !ok {
		return nil, nil
	}
	hash, err := session.ContentHash(agent)
	if err != nil {
		return nil, err
	}
	told := []any{agent.Provider, agent.Model, agent.Instructions}
	for _, tool := range agent.Tools {
		told = append(told, tool.Offer)
	}
	fingerprint, err := session.ContentHash(told)
	if err != nil {
		return nil, err
	}
	if err := a.ledger.SaveAgent(ctx, hash, agent); err != nil {
		return nil, err
	}
	start := &session.Start{
		Pin:         session.Pin{Hash: hash, MaxSteps: agent.MaxSteps, ApprovalTimeout: agent.ApprovalTimeout},
		TurnTimeout: agent.TurnTimeout, Fingerprint: fingerprint,
	}
	a.remember(hash, agent)
	a.starts.Store(name, start)
	return start, nil
}

// Get returns the definition that a hash pins.
func (a *Agents) Get(ctx context.Context, hash string) (*Agent, error) {
	if agent, ok := a.pinned.Load(hash); ok {
		return agent.(*Agent), nil
	}
	var agent config.Agent
	if err := a.ledger.LoadAgent(ctx, hash, &agent); err != nil {
		return nil, err
	}
	return a.remember(hash, agent), nil
}

func (a *Agents) remember(hash string, definition config.Agent) *Agent {
	agent := &Agent{Agent: definition, Gate: sync.OnceValues(func() (*gate.Gate, error) { return gate.New(definition) })}
	a.pinned.Store(hash, agent)
	return agent
}
