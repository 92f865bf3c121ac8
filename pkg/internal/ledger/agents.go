package ledger

import (
	"context"
	"fmt"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// SavePin stores an agent definition under the hash of its content, for turns to pin.
func (l *Ledger) SavePin(ctx context.Context, hash string, definition any) error {
	return l.put(ctx, store.Write{Item: store.Item{Key: pinKey(hash)}}, definition)
}

// LoadPin reads what SavePin stored.
func (l *Ledger) LoadPin(ctx context.Context, hash string, into any) error {
	record, err := l.store.Get(ctx, pinKey(hash))
	if err != nil {
		return fmt.Errorf("read agent version %s: %w", hash, err)
	}
	return l.decode(ctx, record, into)
}

// StoredAgent is an agent that a tenant made through the API.
type StoredAgent struct {
	Name     string `json:"name"`
	Revision int64  `json:"revision"`
	// Definition is nil once the agent is deleted. The record stays, so that a revision is never used twice.
	Definition *config.Definition `json:"definition"`
}

func storedAgentKey(tenant, name string) store.Key {
	return store.Key{Partition: join("agents", tenant), Sort: name}
}

// Agent reads a tenant's agent. One that never existed has revision 0.
func (l *Ledger) Agent(ctx context.Context, tenant, name string) (StoredAgent, error) {
	agent, err := get[StoredAgent](ctx, l, storedAgentKey(tenant, name), nil)
	if agent == nil {
		return StoredAgent{Name: name}, err
	}
	return *agent, err
}

// PutAgent stores a revision if the one before it is the latest. Otherwise the error is store.ErrConflict.
func (l *Ledger) PutAgent(ctx context.Context, tenant string, agent StoredAgent) error {
	return l.put(ctx, store.Write{Item: store.Item{Key: storedAgentKey(tenant, agent.Name), Version: agent.Revision}, Guarded: true}, agent)
}

// Agents reads a tenant's agents whose names follow after, the deleted ones too.
func (l *Ledger) Agents(ctx context.Context, tenant, after string, limit int) ([]StoredAgent, error) {
	first := storedAgentKey(tenant, after+separator)
	records, err := l.store.Query(ctx, store.Range{Partition: first.Partition, From: first.Sort, To: afterAll, Limit: limit})
	agents := make([]StoredAgent, len(records))
	for i, record := range records {
		if err := l.decode(ctx, record, &agents[i]); err != nil {
			return nil, err
		}
	}
	return agents, err
}
