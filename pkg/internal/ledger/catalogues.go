package ledger

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Found is the tools of an MCP server or of the tool function, or the health of a provider.
type Found struct {
	Tools  []config.Listing `json:"tools,omitempty"`
	Health session.Health   `json:"health,omitzero"`
}

// Catalogue is what a worker last found at a source.
type Catalogue struct {
	// Found is from the last try that worked, at ListedAt.
	Found
	ListedAt time.Time `json:"listed_at,omitzero"`
	// CheckedAt is the time of the last try, and Error says why that failed.
	CheckedAt time.Time `json:"checked_at,omitzero"`
	Error     string    `json:"error,omitzero"`
	// WantedSince is set while a discovery is owed, and AskedAt is when the last wake-up for it was sent.
	WantedSince time.Time `json:"wanted_since,omitzero"`
	AskedAt     time.Time `json:"asked_at,omitzero"`
	// Reconnect asks for that discovery to use a new connection.
	Reconnect bool `json:"reconnect,omitzero"`
}

func catalogueKey(source string) store.Key {
	return store.Key{Partition: join("catalogue", source), Sort: "tools"}
}

// Catalogue reads a source's catalogue, which is zero if there is none, and the version to save it over.
func (l *Ledger) Catalogue(ctx context.Context, source string) (_ Catalogue, version int64, _ error) {
	return getOrZero[Catalogue](ctx, l, catalogueKey(source))
}

// SaveCatalogue replaces a version of a catalogue. The error is store.ErrConflict if that is no longer the latest.
func (l *Ledger) SaveCatalogue(ctx context.Context, source string, catalogue Catalogue, over int64) error {
	return l.put(ctx, store.Write{Item: store.Item{Key: catalogueKey(source), Version: over + 1}, Guarded: true}, catalogue)
}
