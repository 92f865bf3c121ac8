// Package auth has the credentials, what each may do, and their records.
package auth

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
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

	// These are set only for a session token. Operator is a hash of the operator key that made it, if one did.
	SessionID   string `json:"session_id,omitzero"`
	Incarnation int    `json:"incarnation,omitzero"`
	Operator    string `json:"operator,omitzero"`
}

func credentialKey(id string) store.Key {
	return store.Key{Partition: db.Join("key", id), Sort: "credential"}
}

func keyList(tenant string) string { return db.Join("keys", tenant) }

// Get reads a key or a token. It returns nil if there is none.
func Get(ctx context.Context, d *db.DB, id string) (*Credential, error) {
	credential, _, err := db.Get[Credential](ctx, d, credentialKey(id))
	return credential, err
}

// Save stores a credential. A key is kept for ever, because the ledger names it. A token is dropped after it expires.
func Save(ctx context.Context, d *db.DB, credential Credential) error {
	item := store.Item{Key: credentialKey(credential.ID)}
	if credential.SessionID == "" {
		item.Listing = store.Listing{List: keyList(credential.Tenant), Order: db.ByTime(credential.CreatedAt, credential.ID)}
	} else {
		item.Expires = credential.ExpiresAt.Add(time.Hour)
	}
	return d.Put(ctx, item, credential)
}

// RootOf finds the key that a credential descends from: one that the operator made, or else the operator's own.
func RootOf(ctx context.Context, d *db.DB, credential Credential) (id string, _ error) {
	for credential.CreatedBy != "" && credential.CreatedBy != OperatorID {
		maker, err := Get(ctx, d, credential.CreatedBy)
		if maker == nil {
			return "", cmp.Or(err, fmt.Errorf("the key %s is missing from the store", credential.CreatedBy))
		}
		credential = *maker
	}
	if credential.SessionID != "" {
		return OperatorID, nil
	}
	return credential.ID, nil
}

// Keys lists the ids of a tenant's keys, newest first.
func Keys(ctx context.Context, d *db.DB, tenant string, page db.Page) (_ []string, next string, _ error) {
	return db.List(ctx, d, store.Page{List: keyList(tenant), Descending: true}, page, db.IDOf)
}

// Active is the status of a credential that works.
const Active = "active"

// StatusOf is active, expired or revoked.
func StatusOf(credential Credential) string {
	switch {
	case !credential.RevokedAt.IsZero():
		return "revoked"
	case !credential.ExpiresAt.IsZero() && !time.Now().Before(credential.ExpiresAt):
		return "expired"
	default:
		return Active
	}
}
