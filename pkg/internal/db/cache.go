package db

import (
	"bytes"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

// These bound the cache to about 6 MiB.
const (
	cachedValues   = 512
	maxCachedBytes = 4 << 10
)

// Cacheable is a record that is read far more often than it is written. The cache keeps and hands out only clones.
// A record must decode to what was encoded.
type Cacheable[T any] interface{ Clone() T }

// cached is a value with the bytes that it was encoded to. Decode uses it only when a read returns exactly those
// bytes, so it cannot be stale, whoever else writes.
type cached struct {
	data  []byte
	value any
}

// WithCache lets reads skip the decoding of what this process has just written. That is about a sixth of the embedded
// server's work, because each step of a turn reads what the step before wrote. A Lambda function would gain nothing.
func (d *DB) WithCache() *DB {
	d.cache, _ = lru.New[store.Key, cached](cachedValues)
	return d
}

// Remember notes the value behind an item that has just been committed.
func Remember[T Cacheable[T]](d *DB, item store.Item, value T) {
	if _, isInline := inlineValue(item.Data); d.cache != nil && isInline && len(item.Data) <= maxCachedBytes {
		d.cache.Add(item.Key, cached{item.Data, value.Clone()})
	}
}

func recall[T any](d *DB, record store.Record) *T {
	known := d.peek(record.Key)
	original, sameType := known.value.(Cacheable[T])
	if !sameType || !bytes.Equal(known.data, record.Data) {
		return nil
	}
	return new(original.Clone())
}

// RecallImmutable returns a remembered value, or nil, without reading the store. It is only for an item that is written
// once, under a key that is never used again.
func RecallImmutable[T Cacheable[T]](d *DB, key store.Key) *T {
	return recall[T](d, store.Record{Key: key, Data: d.peek(key).data})
}

func (d *DB) peek(key store.Key) (known cached) {
	if d.cache != nil {
		known, _ = d.cache.Peek(key)
	}
	return known
}
