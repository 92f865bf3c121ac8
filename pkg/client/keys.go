package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"time"
)

// KeyRequest makes a tenant key.
type KeyRequest struct {
	// Scopes has any of read, turns, approve, results, usage, admin and delegate.
	Scopes    []string  `json:"scopes"`
	Tenant    string    `json:"tenant,omitempty"`
	Name      string    `json:"name,omitempty"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// Key is a tenant key.
type Key struct {
	ID string `json:"id"`
	// Secret is set only by CreateKey.
	Secret string   `json:"key,omitempty"`
	Tenant string   `json:"tenant"`
	Name   string   `json:"name"`
	Scopes []string `json:"scopes"`
	// Status is active, expired or revoked.
	Status    string     `json:"status"`
	CreatedBy string     `json:"created_by"`
	CreatedAt time.Time  `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at"`
	RevokedAt *time.Time `json:"revoked_at"`
}

// Token lets a browser use one session.
type Token struct {
	Secret    string    `json:"token"`
	SessionID string    `json:"session_id"`
	Scopes    []string  `json:"scopes"`
	ExpiresAt time.Time `json:"expires_at"`
}

// CreateKey makes a key. It is not retried, since that could make two.
func (c *Client) CreateKey(ctx context.Context, key KeyRequest) (Key, error) {
	return fetch[Key](ctx, c, request{method: http.MethodPost, path: "/v1/keys", body: key, once: true})
}

// Keys lists the tenant's keys, newest first.
func (c *Client) Keys(ctx context.Context) iter.Seq2[Key, error] {
	return list[Key](ctx, c, "/v1/keys", query("limit", "100"), "cursor")
}

// RevokeKey ends a key and its session tokens.
func (c *Client) RevokeKey(ctx context.Context, id string) (Key, error) {
	return fetch[Key](ctx, c, request{method: http.MethodDelete, path: "/v1/keys/" + url.PathEscape(id)})
}

// CreateToken makes a session token. With a ttl of 0 it lasts an hour, and with no scopes it has read, turns and
// results.
func (c *Client) CreateToken(
	ctx context.Context,
	sessionID string,
	ttl time.Duration,
	scopes ...string,
) (Token, error) {
	return fetch[Token](ctx, c, request{method: http.MethodPost, path: sessionPath(sessionID, "tokens"), body: struct {
		TTL    float64  `json:"ttl,omitempty"`
		Scopes []string `json:"scopes,omitempty"`
	}{ttl.Seconds(), scopes}})
}
