package ledger

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// SaveFiles stores a child's files, and returns their key. Every save gets a new key, so deleting an old one can never
// delete the latest.
func (l *Ledger) SaveFiles(ctx context.Context, head session.Head, files []byte) (key string, _ error) {
	key = blobFolder(head) + "/files" + rand.Text()
	return key, l.db.Blobs.Put(ctx, key, append([]byte{db.Format}, files...))
}

// Files reads what SaveFiles stored.
func (l *Ledger) Files(ctx context.Context, key string) ([]byte, error) {
	stored, err := l.db.Blobs.Get(ctx, key)
	if err != nil {
		return nil, fmt.Errorf("read an agent's saved session: %w", err)
	}
	files, known := bytes.CutPrefix(stored, []byte{db.Format})
	if !known {
		return nil, errors.New("an agent's saved session has a newer format; upgrade Turnbook")
	}
	return files, nil
}

// DropFiles deletes what SaveFiles stored.
func (l *Ledger) DropFiles(ctx context.Context, key string) error { return l.db.Blobs.Delete(ctx, key) }
