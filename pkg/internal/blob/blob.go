// Package blob is the interface to storage for data that is too large for a database item.
package blob

import (
	"context"
	"errors"
)

// ErrNotFound is the error for a read of a missing blob.
var ErrNotFound = errors.New("no such blob")

// Store holds immutable blobs. A key is made of letters, digits and slashes.
type Store interface {
	// Put is durable when it returns. Putting the same blob again is harmless.
	Put(ctx context.Context, key string, data []byte) error
	Get(ctx context.Context, key string) ([]byte, error)
	// Delete removes a blob, if it exists.
	Delete(ctx context.Context, key string) error
	// DeleteFolder removes every blob whose key starts with a folder's name and a slash.
	DeleteFolder(ctx context.Context, folder string) error
}
