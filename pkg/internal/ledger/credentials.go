package ledger

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Credential is a tenant's key or a session token. Its id is a hash of the secret, which is not stored.
type Credential struct {
	ID        string    `json:"id"`
	Tenant    string    `json:"tenant"`
	Name      string    `json:"name,omitzero"`
	Scopes    []string  `json:"scopes"`
	CreatedBy string    `json:"created_by"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	RevokedAt time.Time `json:"revoked_at,omitzero"`

	// A token has a session. Operator is a hash of the operator key that made it, if one did.
	SessionID   string `json:"session_id,omitzero"`
	Incarnation int    `json:"incarnation,omitzero"`
	Operator    string `json:"operator,omitzero"`
}

func credentialKey(id string) store.Key {
	return store.Key{Partition: join("key", id), Sort: "credential"}
}

func keyList(tenant string) string { return join("keys", tenant) }

// Credential reads a key or a token, or nil.
func (l *Ledger) Credential(ctx context.Context, id string) (*Credential, error) {
	return get[Credential](ctx, l, credentialKey(id), nil)
}

// SaveCredential stores a key for good, since the ledger names it, and a token until it has expired.
func (l *Ledger) SaveCredential(ctx context.Context, credential Credential) error {
	item := store.Item{Key: credentialKey(credential.ID)}
	if credential.SessionID == "" {
		item.Listing = store.Listing{List: keyList(credential.Tenant), Order: byTime(credential.CreatedAt, credential.ID)}
	} else {
		item.Expires = credential.ExpiresAt.Add(time.Hour)
	}
	return l.put(ctx, store.Write{Item: item}, credential)
}

// Keys lists the ids of a tenant's keys, newest first.
func (l *Ledger) Keys(ctx context.Context, tenant string, page Page) (ids []string, next string, err error) {
	return list(ctx, l, store.Page{List: keyList(tenant), Descending: true}, page, lastOfOrder)
}
