// Package db stores Go values as items. Each value is wrapped in an envelope that names its format, and a large one
// goes to a blob. The packages that own records choose their keys. docs/storage.md describes the format.
package db

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/blob"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	// Format is the version of a record that every release can read.
	Format = 1
	// splitFormat is the version of a record that keeps part of itself elsewhere. A release that knows only Format
	// would take it for whole.
	splitFormat = 2
	// MaxInlineBytes is the size past which a value moves to a blob. It keeps a commit far below DynamoDB's 4 MB.
	MaxInlineBytes = 64 << 10
)

// DB is a store and its blobs.
type DB struct {
	Items store.Store
	Blobs blob.Store
	// Syncer and Eraser are nil unless the store is on a local disk.
	Syncer store.Syncer
	Eraser store.Eraser
	// cache is nil unless WithCache was called.
	cache *lru.Cache[store.Key, cached]
	locks keyLocks
}

// New joins a store and its blobs.
func New(items store.Store, blobs blob.Store) *DB {
	d := &DB{Items: patientStore{items}, Blobs: blobs}
	d.Syncer, _ = items.(store.Syncer)
	d.Eraser, _ = items.(store.Eraser)
	return d
}

type envelope struct {
	Format int             `json:"format"`
	Value  json.RawMessage `json:"value,omitempty"`
	Blob   string          `json:"blob,omitempty"`
}

// Splittable is a record that may keep part of itself in other items or blobs.
type Splittable interface{ IsSplit() bool }

func formatOf(value any) int {
	if record, ok := value.(Splittable); ok && record.IsSplit() {
		return splitFormat
	}
	return Format
}

// inlinePrefixes start the envelopes that hold their value. Matching them saves a second pass over every record.
var inlinePrefixes = [][]byte{
	fmt.Appendf(nil, `{"format":%d,"value":`, Format),
	fmt.Appendf(nil, `{"format":%d,"value":`, splitFormat),
}

func inlineValue(data []byte) (_ []byte, isInline bool) {
	for _, prefix := range inlinePrefixes {
		if rest, found := bytes.CutPrefix(data, prefix); found {
			return bytes.TrimSuffix(rest, []byte("}")), true
		}
	}
	return nil, false
}

// BlobKey names a blob by its content, so that a commit which is retried or lost overwrites nothing.
func BlobKey(folder string, content []byte) string { return folder + "/" + ids.Digest(string(content)) }

// PutBlob stores a part of a record that is too large for an item.
func (d *DB) PutBlob(ctx context.Context, key string, content []byte) error {
	if err := d.Blobs.Put(ctx, key, content); err != nil {
		return fmt.Errorf("store a large record: %w", err)
	}
	return nil
}

// GetBlob reads what PutBlob stored. It may first wait for memory.
func (d *DB) GetBlob(ctx context.Context, key string) ([]byte, error) {
	if err := admit.Grow(ctx, MaxInlineBytes+1); err != nil {
		return nil, err
	}
	return d.Blobs.Get(ctx, key)
}

// FolderOf is the blob folder of a partition whose records are never purged.
func FolderOf(partition string) string { return ids.Digest(partition) }

// Encode returns an item's data. It stores a large value as a blob in a folder first.
func (d *DB) Encode(ctx context.Context, folder string, value any) ([]byte, error) {
	format := formatOf(value)
	inline, err := plainjson.Marshal(struct {
		Format int `json:"format"`
		Value  any `json:"value"`
	}{format, value})
	if err != nil {
		return nil, err
	}
	encoded, _ := inlineValue(inline)
	if len(encoded) <= MaxInlineBytes {
		return inline, nil
	}
	key := BlobKey(folder, encoded)
	if err := d.PutBlob(ctx, key, encoded); err != nil {
		return nil, err
	}
	return plainjson.Marshal(envelope{Format: format, Blob: key})
}

// Decode undoes Encode.
func Decode[T any](ctx context.Context, d *DB, record store.Record) (*T, error) {
	if value := recall[T](d, record); value != nil {
		return value, nil
	}
	value := new(T)
	encoded, err := d.unwrap(ctx, record.Data)
	if err == nil {
		err = json.Unmarshal(encoded, value)
	}
	if err != nil {
		return nil, fmt.Errorf("read record %s %s: %w", record.Partition, record.Sort, err)
	}
	return value, nil
}

func (d *DB) unwrap(ctx context.Context, data []byte) ([]byte, error) {
	if value, isInline := inlineValue(data); isInline {
		return value, admit.Grow(ctx, len(value))
	}
	var wrapped envelope
	if err := json.Unmarshal(data, &wrapped); err != nil {
		return nil, err
	}
	if wrapped.Format != Format && wrapped.Format != splitFormat {
		return nil, fmt.Errorf(
			"it has format %d, and this version reads up to format %d; upgrade Turnbook", wrapped.Format, splitFormat,
		)
	}
	if wrapped.Blob == "" {
		return wrapped.Value, nil
	}
	return d.GetBlob(ctx, wrapped.Blob)
}

// Get reads a record and its version. A record that does not exist is nil, and has version 0.
func Get[T any](ctx context.Context, d *DB, key store.Key) (_ *T, version int64, _ error) {
	record, err := d.Items.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, 0, nil
	}
	if err != nil {
		return nil, 0, err
	}
	value, err := Decode[T](ctx, d, record)
	return value, record.Version, err
}

// GetOrZero is Get for a record whose zero value stands in for one that does not exist.
func GetOrZero[T any](ctx context.Context, d *DB, key store.Key) (_ T, version int64, _ error) {
	value, version, err := Get[T](ctx, d, key)
	return *cmp.Or(value, new(T)), version, err
}

// Put stores a value in an item, whatever the item held before.
func (d *DB) Put(ctx context.Context, item store.Item, value any) error {
	return d.write(ctx, store.Write{Item: item}, value)
}

// Replace stores a value over the version that was read. If that is no longer the latest, the error is
// store.ErrConflict.
func (d *DB) Replace(ctx context.Context, item store.Item, version int64, value any) error {
	item.Version = version + 1
	return d.write(ctx, store.Write{Item: item, Guarded: true}, value)
}

// ReplaceEphemeral is Replace for a record that a crash may lose without harm. It does not wait for the disk.
func (d *DB) ReplaceEphemeral(ctx context.Context, item store.Item, version int64, value any) error {
	item.Version = version + 1
	return d.write(ctx, store.Write{Item: item, Guarded: true, Ephemeral: true}, value)
}

// EraseFolder ends a purge. It deletes a folder of blobs, and whatever a disk still has of deleted items.
func (d *DB) EraseFolder(ctx context.Context, folder string) error {
	if err := d.Blobs.DeleteFolder(ctx, folder); err != nil {
		return err
	}
	return d.EraseDeleted(ctx)
}

// EraseDeleted removes whatever a disk still has of the items that were deleted or replaced.
func (d *DB) EraseDeleted(ctx context.Context) error {
	if d.Eraser == nil {
		return nil
	}
	return d.Eraser.EraseDeleted(ctx)
}

func (d *DB) write(ctx context.Context, write store.Write, value any) error {
	data, err := d.Encode(ctx, FolderOf(write.Partition), value)
	if err != nil {
		return err
	}
	write.Data = data
	if write.Ephemeral && d.Syncer != nil {
		return d.Syncer.CommitUnsynced(ctx, write)
	}
	return d.Items.Commit(ctx, write)
}
