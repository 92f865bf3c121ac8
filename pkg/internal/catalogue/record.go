package catalogue

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Found is the tools of an MCP server or of the tool function, or the health of a provider.
type Found struct {
	Tools  []config.Listing `json:"tools,omitempty"`
	Health provider.Health  `json:"health,omitzero"`
	// Unchecked says why nothing was learnt about a provider that is a service.
	Unchecked string `json:"unchecked,omitzero"`
	// Instructions is what an MCP server says about its tools.
	Instructions string `json:"instructions,omitzero"`
}

// Catalogue is what a worker last found at a source.
type Catalogue struct {
	// Found is from the last try that worked, at ListedAt.
	Found
	ListedAt time.Time `json:"listed_at,omitzero"`
	// CheckedAt is the time of the last try, and Error says why that failed.
	CheckedAt time.Time `json:"checked_at,omitzero"`
	Error     string    `json:"error,omitzero"`
	// WantedSince is set from when a discovery is requested until a worker stores its result. AskedAt is when the last
	// wake-up for it was sent.
	WantedSince time.Time `json:"wanted_since,omitzero"`
	AskedAt     time.Time `json:"asked_at,omitzero"`
	// Reconnect asks for that discovery to use a new connection.
	Reconnect bool `json:"reconnect,omitzero"`
}

func keyOf(source string) store.Key {
	return store.Key{Partition: db.Join("catalogue", source), Sort: "tools"}
}

// get reads a source's catalogue, which is zero if there is none, and the version to save it over.
func (x *Index) get(ctx context.Context, source string) (_ Catalogue, version int64, _ error) {
	return db.GetOrZero[Catalogue](ctx, x.engine.DB, keyOf(source))
}
