package agents

import (
	"context"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Stored is an agent that a tenant made through the API.
type Stored struct {
	Name     string `json:"name"`
	Revision int64  `json:"revision"`
	// Definition is nil once the agent is deleted. The record stays, so that a revision is never used twice.
	Definition *config.Definition `json:"definition"`
}

func storedKey(tenant, name string) store.Key {
	return store.Key{Partition: db.Join("agents", tenant), Sort: name}
}

// Stored reads a tenant's agent. One that never existed has revision 0.
func (d *Directory) Stored(ctx context.Context, tenant, name string) (Stored, error) {
	agent, _, err := db.GetOrZero[Stored](ctx, d.db, storedKey(tenant, name))
	agent.Name = name
	return agent, err
}

// Store saves a revision if the one before it is the latest. Otherwise the error is store.ErrConflict.
func (d *Directory) Store(ctx context.Context, tenant string, agent Stored) error {
	return d.db.Replace(ctx, store.Item{Key: storedKey(tenant, agent.Name)}, agent.Revision-1, agent)
}

// ListStored reads a tenant's agents whose names sort after a name. It includes the deleted ones.
func (d *Directory) ListStored(ctx context.Context, tenant, after string, limit int) ([]Stored, error) {
	first := storedKey(tenant, after+db.Separator)
	records, err := d.db.Items.Query(
		ctx,
		store.Range{Partition: first.Partition, From: first.Sort, To: db.AfterAll, Limit: limit},
	)
	agents := make([]Stored, len(records))
	for i, record := range records {
		agent, err := db.Decode[Stored](ctx, d.db, record)
		if err != nil {
			return nil, err
		}
		agents[i] = *agent
	}
	return agents, err
}
