package batch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// This file is what callers may ask of a batch.

// MaxItems bounds a batch.
const MaxItems = 1_000_000

// Addition makes a batch, or adds items to it.
type Addition struct {
	Tenant, ID, Agent string
	OutputSchema      json.RawMessage
	Notify            []string
	// Items have only their Key, Input, User and Metadata.
	Items []Item
}

// Add stores the items whose keys are new. If it refuses one for what it holds, it stores none.
func (s Service) Add(ctx context.Context, addition Addition) (*Batch, error) {
	shared, err := s.Normalize(addition.Tenant, session.TurnRequest{
		OutputSchema: addition.OutputSchema, Notify: addition.Notify,
	})
	if err != nil {
		return nil, err
	}
	agent, err := s.Agents.Find(ctx, addition.Tenant, addition.Agent)
	if err != nil {
		return nil, err
	}
	addition.OutputSchema = shared.OutputSchema
	addition.Notify = slices.Concat(agent.Notify, shared.Notify)
	batch, _, err := s.load(ctx, addition.Tenant, addition.ID)
	if err == nil {
		err = addition.open(batch)
	}
	if err != nil {
		return nil, err
	}
	fresh, err := s.freshItems(ctx, batch, agent, addition.Items)
	if err != nil {
		return nil, err
	}
	for items := range slices.Chunk(fresh, itemsPerCommit) {
		batch, err = s.update(ctx, addition.Tenant, addition.ID, func(c *change) error {
			return s.addItems(ctx, c, addition, items)
		})
		if err != nil {
			return nil, err
		}
	}
	return batch, nil
}

// open starts a batch's record, or checks that the addition is for the batch that is there.
func (a Addition) open(batch *Batch) error {
	switch {
	case batch.IsDeleted && !batch.IsPurged:
		return conflict("batch %q is being deleted; wait a moment, or use another id", a.ID)
	case !batch.Exists():
		*batch = Batch{
			Tenant: a.Tenant, ID: a.ID, Incarnation: batch.Incarnation + 1,
			Agent: a.Agent, OutputSchema: a.OutputSchema, Notify: a.Notify,
		}
	case batch.Agent != a.Agent:
		return conflict("batch %q is for the agent %q; name that, or use another id", a.ID, batch.Agent)
	case canonical(batch.OutputSchema) != canonical(a.OutputSchema):
		return conflict("batch %q has another output_schema; repeat that, or use another id", a.ID)
	}
	return nil
}

func canonical(document json.RawMessage) string {
	sorted, _ := plainjson.Canonical(document)
	return string(sorted)
}

func conflict(format string, args ...any) *apierr.Error {
	return apierr.New(apierr.Conflict, "batch_conflict", format, args...)
}

func keyConflict(key string) *apierr.Error {
	return conflict("the key %q already has another input, user or metadata; use a new key or batch", apierr.Shorten(key))
}

// freshItems checks and redacts the items, and returns those that the batch does not have.
func (s Service) freshItems(ctx context.Context, batch *Batch, agent *config.Agent, items []Item) ([]Item, error) {
	hashes := map[string]string{}
	stored, err := s.loadItems(ctx, batch, keysOf(items))
	if err != nil {
		return nil, err
	}
	var fresh []Item
	for i, item := range items {
		err := s.prepare(ctx, batch, agent, &item)
		if stored[i].Item != nil {
			hashes[item.Key] = stored[i].Hash
		}
		if err == nil && cmp.Or(hashes[item.Key], item.Hash) != item.Hash {
			err = keyConflict(item.Key).WithField("key")
		}
		if refusal, isRefused := errors.AsType[*apierr.Error](err); isRefused {
			return nil, refusal.WithField(strings.TrimSuffix(fmt.Sprintf("items[%d].%s", i, refusal.Field), "."))
		} else if err != nil {
			return nil, err
		}
		if hashes[item.Key] == "" {
			fresh = append(fresh, item)
		}
		hashes[item.Key] = item.Hash
	}
	if batch.Items+len(fresh) > MaxItems {
		return nil, apierr.Invalid("items", "the batch would be over the limit of %d items; use another id", MaxItems)
	}
	return fresh, nil
}

func keysOf(items []Item) (keys []string) {
	for _, item := range items {
		keys = append(keys, item.Key)
	}
	return keys
}

func (s Service) prepare(ctx context.Context, batch *Batch, agent *config.Agent, item *Item) error {
	err := cmp.Or(
		turns.CheckKey("key", item.Key), ids.CheckUser(item.User), turns.NormalizeMetadata(item.Metadata),
		s.CheckTurn(batch.Tenant, agent, item.User, item.Input),
	)
	if err != nil {
		return err
	}
	item.Input, err = s.Redact.Input(ctx, batch.sessionOf(item.Key), item.User, item.Input)
	if err != nil {
		return err
	}
	item.Hash, err = ids.HashJSON([]any{item.Input, item.User, item.Metadata.OrEmpty()})
	return err
}

func (s Service) addItems(ctx context.Context, c *change, addition Addition, items []Item) error {
	if err := addition.open(c.Batch); err != nil {
		return err
	}
	c.CreatedAt = cmp.Or(c.CreatedAt, c.env.Now)
	stored, err := s.loadItems(ctx, c.Batch, keysOf(items))
	if err != nil {
		return err
	}
	var fresh []storedItem
	for i, item := range items {
		if stored[i].Item == nil {
			fresh = append(fresh, storedItem{Item: &item})
		} else if stored[i].Hash != item.Hash {
			return keyConflict(item.Key)
		}
	}
	c.Items += len(fresh)
	c.enqueue(fresh)
	return nil
}

// Retry gives each failed item another attempt. A request that is repeated with its key gives none a second one.
func (s Service) Retry(ctx context.Context, tenant, id, key string) (*Batch, error) {
	batch, err := s.Get(ctx, tenant, id)
	if err != nil || batch.Tally.Failed == 0 {
		return batch, err
	}
	mayRetry := func(item *Item) bool { return item != nil && item.status() == session.Failed && item.RetryKey != key }
	var failed []string
	for item, err := range s.allItems(ctx, batch) {
		if err != nil {
			return nil, err
		}
		if mayRetry(item) {
			failed = append(failed, item.Key)
		}
	}
	for keys := range slices.Chunk(failed, itemsPerCommit) {
		batch, err = s.update(ctx, tenant, id, func(c *change) error {
			items, err := s.loadItems(ctx, c.Batch, keys)
			items = slices.DeleteFunc(items, func(item storedItem) bool { return !mayRetry(item.Item) })
			for _, item := range items {
				item.RetryKey = key
			}
			c.Tally.Failed -= len(items)
			c.enqueue(items)
			return cmp.Or(err, c.checkExists())
		})
		if err != nil {
			return nil, err
		}
	}
	return batch, nil
}

// Cancel has every item cancelled that has not ended. Items that are added or retried later do run.
func (s Service) Cancel(ctx context.Context, tenant, id string) (*Batch, error) {
	batch, err := s.update(ctx, tenant, id, func(c *change) error {
		if c.unfinished() > 0 {
			c.CancelBelow = c.Length
		}
		return c.checkExists()
	})
	if err == nil && batch.unfinished() > 0 {
		s.leaveLine(ctx, batch)
	}
	return batch, err
}

// leaveLine keeps later batch turns from waiting for the quota behind cancelled ones. A failure only makes them slower.
func (s Service) leaveLine(ctx context.Context, batch *Batch) {
	agent, err := s.Agents.Find(ctx, batch.Tenant, batch.Agent)
	if err == nil {
		err = s.Pacer.For(agent.Provider).ForgetBatchLine(ctx)
	}
	if err != nil {
		slog.WarnContext(ctx, "a cancelled batch keeps its places in the line for its provider", "error", err)
	}
}

// Delete hides a batch that has ended, and has its items purged. Their sessions stay.
func (s Service) Delete(ctx context.Context, tenant, id string) (*Batch, error) {
	return s.update(ctx, tenant, id, func(c *change) error {
		if c.Incarnation == 0 {
			return c.checkExists()
		}
		if c.unfinished() > 0 {
			return apierr.New(apierr.Conflict, "batch_running", "batch %q has not ended; wait for it, or cancel it", id)
		}
		c.IsDeleted = true
		return nil
	})
}
