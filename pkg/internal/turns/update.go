package turns

import (
	"context"
	"errors"
	"maps"
	"reflect"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Patch changes a session. A nil Title stays as it is. Metadata is merged key by key, and null removes a key.
type Patch struct {
	Title    *string
	Metadata event.Metadata
}

// Update applies a patch. One that changes nothing writes nothing, so it is safe to repeat.
func (s *Service) Update(ctx context.Context, ref session.Ref, patch Patch) error {
	for {
		if err := s.tryUpdate(ctx, ref, patch); !errors.Is(err, session.ErrStale) {
			return err
		}
	}
}

func (s *Service) tryUpdate(ctx context.Context, ref session.Ref, patch Patch) error {
	head, err := s.Engine.Ledger.Head(ctx, ref)
	if err != nil {
		return err
	}
	before, err := s.Engine.Ledger.Details(ctx, head)
	if err != nil {
		return err
	}
	after := event.SessionUpdated{Title: before.Title, Metadata: merged(before.Metadata, patch.Metadata)}
	if err := NormalizeMetadata(after.Metadata); err != nil {
		return err
	}
	if patch.Title != nil {
		after.Title, err = s.Redact.InputText(ctx, ref, head.User, *patch.Title)
	}
	if err != nil || after.Title == before.Title && reflect.DeepEqual(after.Metadata, before.Metadata.OrEmpty()) {
		return err
	}
	_, err = s.Engine.Apply(ctx, ref, session.Update{
		SessionUpdated: after, Before: before.Metadata, UpdatedSeq: head.UpdatedSeq, Incarnation: head.Incarnation,
	})
	return err
}

func merged(metadata, patch event.Metadata) event.Metadata {
	all := maps.Clone(metadata.OrEmpty())
	for key, value := range patch {
		if value == nil || string(value) == "null" {
			delete(all, key)
		} else {
			all[key] = value
		}
	}
	return all
}
