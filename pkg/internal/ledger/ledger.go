// Package ledger lays sessions out in a store and reads them back. docs/storage.md describes the format.
package ledger

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/blob"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	// format is the version of every record that this code writes.
	format = 1
	// spillBytes is the size past which a record moves to a blob. It keeps a commit far below DynamoDB's 4 MB.
	spillBytes = 64 << 10
)

// Ledger is the typed view of a store and its blobs.
type Ledger struct {
	store store.Store
	blobs blob.Store
	// tabs remembers which tenants' tabs are open.
	tabs *lru.Cache[string, Tab]
	memo memo
}

// New joins a store and its blobs.
func New(items store.Store, blobs blob.Store) *Ledger {
	tabs, _ := lru.New[string, Tab](4096)
	return &Ledger{store: items, blobs: blobs, tabs: tabs}
}

type envelope struct {
	Format int             `json:"format"`
	Value  json.RawMessage `json:"value,omitempty"`
	Blob   string          `json:"blob,omitempty"`
}

// inlineStart is how an envelope with a value begins. Knowing that saves a pass over every record.
var inlineStart = fmt.Appendf(nil, `{"format":%d,"value":`, format)

// encode wraps a value for an item. A blob is named by its content, so a commit that is retried or lost overwrites nothing.
func (l *Ledger) encode(ctx context.Context, folder string, value any) ([]byte, error) {
	inline, err := plainjson.Marshal(struct {
		Format int `json:"format"`
		Value  any `json:"value"`
	}{format, value})
	if err != nil {
		return nil, err
	}
	encoded := inline[len(inlineStart) : len(inline)-1]
	if len(encoded) <= spillBytes {
		return inline, nil
	}
	key := folder + "/" + session.Digest(string(encoded))
	if err := l.blobs.Put(ctx, key, encoded); err != nil {
		return nil, fmt.Errorf("store a large record: %w", err)
	}
	return plainjson.Marshal(envelope{Format: format, Blob: key})
}

func (l *Ledger) decode(ctx context.Context, record store.Record, into any) error {
	if l.memo.recall(record, into) {
		return nil
	}
	var err error
	var wrapped envelope
	if value, inline := bytes.CutPrefix(record.Data, inlineStart); inline {
		wrapped = envelope{Format: format, Value: bytes.TrimSuffix(value, []byte("}"))}
	} else {
		err = json.Unmarshal(record.Data, &wrapped)
	}
	if err == nil && wrapped.Format != format {
		err = fmt.Errorf("it has format %d, and this version reads format %d; upgrade Turnbook", wrapped.Format, format)
	}
	if err == nil && wrapped.Blob != "" {
		wrapped.Value, err = l.blobs.Get(ctx, wrapped.Blob)
	}
	if err == nil {
		err = json.Unmarshal(wrapped.Value, into)
	}
	if err != nil {
		return fmt.Errorf("read record %s %s: %w", record.Partition, record.Sort, err)
	}
	return nil
}

// get returns nil for a record that does not exist. It notes the version that it read in versions, unless that is nil.
func get[T any](ctx context.Context, l *Ledger, key store.Key, versions map[store.Key]int64) (*T, error) {
	record, err := l.store.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if versions != nil {
		versions[key] = record.Version
	}
	value := new(T)
	if err := l.decode(ctx, record, value); err != nil {
		return nil, err
	}
	return value, nil
}

func getVersioned[T any](ctx context.Context, l *Ledger, key store.Key) (*T, int64, error) {
	versions := map[store.Key]int64{}
	value, err := get[T](ctx, l, key, versions)
	return value, versions[key], err
}

func getOrZero[T any](ctx context.Context, l *Ledger, key store.Key) (T, int64, error) {
	value, version, err := getVersioned[T](ctx, l, key)
	return *cmp.Or(value, new(T)), version, err
}

// put is for what belongs to no session.
func (l *Ledger) put(ctx context.Context, write store.Write, value any) error {
	return l.putIn(ctx, session.Digest(write.Partition), write, value)
}

func (l *Ledger) putIn(ctx context.Context, blobFolder string, write store.Write, value any) (err error) {
	if write.Data, err = l.encode(ctx, blobFolder, value); err != nil {
		return err
	}
	return l.store.Commit(ctx, write)
}

// Head reads the head of a session that must exist.
func (l *Ledger) Head(ctx context.Context, ref session.Ref) (session.Head, error) {
	snapshot, err := l.Load(ctx, ref)
	if err == nil && !snapshot.Exists() {
		err = session.NoSession(ref)
	}
	return snapshot.Head, err
}

// Details reads a session's options.
func (l *Ledger) Details(ctx context.Context, head session.Head) (session.Details, error) {
	if head.DetailsHash == "" {
		return session.Details{}, nil
	}
	details, _, err := getOrZero[session.Details](ctx, l, keyOf(head, detailsKind, ""))
	return details, err
}

// Turn reads a turn's record, or nil.
func (l *Ledger) Turn(ctx context.Context, head session.Head, id string) (*session.Turn, error) {
	return get[session.Turn](ctx, l, keyOf(head, turnKind, id), nil)
}

// Chore reads a chore, or nil.
func (l *Ledger) Chore(ctx context.Context, head session.Head, id string) (*session.Chore, error) {
	return get[session.Chore](ctx, l, keyOf(head, choreKind, id), nil)
}

// HasChore reports whether any chore's id starts with prefix.
func (l *Ledger) HasChore(ctx context.Context, head session.Head, prefix string) (bool, error) {
	found, err := l.store.Query(ctx, span(head, choreKind, prefix, prefix+afterAll, 1))
	return len(found) > 0, err
}
