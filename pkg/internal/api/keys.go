package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

const (
	defaultTokenLifetime = time.Hour
	maxTokenLifetime     = 24 * time.Hour
)

// KeyRequest makes a tenant key.
type KeyRequest struct {
	Tenant    string     `json:"tenant,omitempty" doc:"Only the operator may name another than its own."`
	Name      string     `json:"name,omitempty" maxLength:"256" doc:"What it is for."`
	Scopes    []string   `json:"scopes" minItems:"1" maxItems:"100" nullable:"false" enum:"read,turns,approve,results,usage,admin,delegate"`
	ExpiresAt *time.Time `json:"expires_at,omitempty" nullable:"true" doc:"The default is when the key that makes it expires."`
}

// Key is a tenant key.
type Key struct {
	ID        string     `json:"id"`
	Key       string     `json:"key,omitempty" doc:"The secret. It is shown only when the key is made."`
	Tenant    string     `json:"tenant"`
	Name      *string    `json:"name"`
	Scopes    []string   `json:"scopes" nullable:"false"`
	Status    string     `json:"status" enum:"active,expired,revoked"`
	CreatedBy string     `json:"created_by" doc:"The id of the key that made it, or operator."`
	CreatedAt time.Time  `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at"`
	RevokedAt *time.Time `json:"revoked_at"`
}

// TokenRequest makes a session token.
type TokenRequest struct {
	TTL    json.RawMessage `json:"ttl,omitempty" doc:"Seconds, or a duration such as 15m. The default is an hour, and the most a day."`
	Scopes []string        `json:"scopes,omitempty" minItems:"1" maxItems:"100" enum:"read,turns,approve,results" doc:"The default is read, turns and results."`
}

// Token lets a browser use one session.
type Token struct {
	Token     string    `json:"token"`
	SessionID string    `json:"session_id"`
	Scopes    []string  `json:"scopes" nullable:"false"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Caller is the credential that a request came with.
type Caller struct {
	ID        string     `json:"id"`
	Name      string     `json:"name,omitempty" doc:"The name that a key was given."`
	Kind      string     `json:"kind" enum:"operator_key,tenant_key,session_token"`
	Tenant    string     `json:"tenant"`
	Scopes    []string   `json:"scopes" nullable:"false"`
	SessionID *string    `json:"session_id"`
	ExpiresAt *time.Time `json:"expires_at"`
}

// InKey is the part of a request that names a key.
type InKey struct {
	InTenant
	ID string `path:"id"`
}

func (s *Server) routeKeys(api huma.API) {
	const keys = "/v1/keys"
	route(api, huma.Operation{
		OperationID:   "create-key",
		Method:        http.MethodPost,
		Path:          keys,
		Summary:       "Make a key",
		DefaultStatus: http.StatusCreated,
		Description:   "It can have no scope that its maker lacks, and cannot expire later.",
	}, s.createKey)
	route(api, operation("list-keys", http.MethodGet, keys, "List keys, newest first"), s.listKeys)
	route(api, operation("get-key", http.MethodGet, keys+"/{id}", "Read a key"),
		func(ctx context.Context, in *InKey) (*reply[Key], error) {
			key, err := s.key(ctx, *in)
			return ok(keyOf(key), err)
		})
	route(api, operation("revoke-key", http.MethodDelete, keys+"/{id}", "Revoke a key and its session tokens"),
		s.revokeKey)
	route(api, huma.Operation{
		OperationID:   "create-token",
		Method:        http.MethodPost,
		Path:          "/v1/sessions/{id}/tokens",
		Summary:       "Make a session token for a browser",
		DefaultStatus: http.StatusCreated,
		Description:   "The key needs every scope that it grants.",
	}, s.createToken)
	route(api, operation("get-caller", http.MethodGet, "/v1/caller", "Read what this credential may do"),
		func(ctx context.Context, in *InTenant) (*reply[Caller], error) {
			who := auth.CallerOf(ctx)
			return ok(Caller{
				ID:        who.ID,
				Name:      who.Name,
				Kind:      who.Kind,
				Tenant:    in.Tenant,
				Scopes:    who.Scopes,
				SessionID: plainjson.OrNull(who.SessionID),
				ExpiresAt: plainjson.OrNull(who.ExpiresAt),
			}, in.check())
		})
}

func keyOf(c auth.Credential) Key {
	return Key{
		ID:        c.ID,
		Tenant:    c.Tenant,
		Name:      plainjson.OrNull(c.Name),
		Scopes:    c.Scopes,
		Status:    auth.StatusOf(c),
		CreatedBy: c.CreatedBy,
		CreatedAt: c.CreatedAt,
		ExpiresAt: plainjson.OrNull(c.ExpiresAt),
		RevokedAt: plainjson.OrNull(c.RevokedAt),
	}
}

// grant stores a new credential and returns its secret. The credential cannot have a scope that the caller lacks, or
// expire later than the caller does.
func (s *Server) grant(ctx context.Context, prefix string, credential *auth.Credential) (secret string, _ error) {
	maker := auth.CallerOf(ctx)
	for _, scope := range credential.Scopes {
		if !maker.Has(scope) {
			return "", auth.Forbidden(
				"this key does not have the scope %s, so it cannot grant it; name only those that it has: %s",
				scope,
				strings.Join(maker.Scopes, ", "),
			).WithField("scopes")
		}
	}
	if credential.ExpiresAt.IsZero() || maker.OutlivedBy(credential.ExpiresAt) {
		credential.ExpiresAt = maker.ExpiresAt
	}
	secret = auth.NewSecret(prefix)
	credential.ID = auth.CredentialID(secret)
	credential.CreatedBy = maker.ID
	credential.CreatedAt = engine.Now()
	// This puts the scopes in a fixed order, without repeats.
	credential.Scopes = slices.DeleteFunc(
		slices.Clone(auth.AllScopes),
		func(scope string) bool { return !slices.Contains(credential.Scopes, scope) },
	)
	return secret, auth.Save(ctx, s.DB, *credential)
}

func (s *Server) createKey(ctx context.Context, in *struct {
	InTenant
	Body KeyRequest
},
) (*reply[Key], error) {
	maker := auth.CallerOf(ctx)
	key := auth.Credential{Tenant: cmp.Or(in.Body.Tenant, in.Tenant), Name: in.Body.Name, Scopes: in.Body.Scopes}
	if err := cmp.Or(in.check(), ids.Check("tenant", key.Tenant)); err != nil {
		return nil, err
	}
	if key.Tenant != in.Tenant && maker.Kind != auth.OperatorKey {
		return nil, auth.Forbidden("only the operator key makes keys for another tenant").WithField("tenant")
	}
	if in.Body.ExpiresAt != nil {
		key.ExpiresAt = in.Body.ExpiresAt.UTC()
		switch {
		case !key.ExpiresAt.After(time.Now()) || key.ExpiresAt.Year() > 9999:
			return nil, apierr.Invalid(
				"expires_at",
				"this time has passed, or is too far off; give one in the future, or leave it out",
			)
		case maker.OutlivedBy(key.ExpiresAt):
			return nil, auth.Forbidden(
				"a key cannot outlive its maker; use %s or earlier",
				maker.ExpiresAt.Format(time.RFC3339),
			).WithField("expires_at")
		}
	}
	secret, err := s.grant(ctx, auth.KeyPrefix, &key)
	shown := keyOf(key)
	shown.Key = secret
	return &reply[Key]{http.StatusCreated, shown}, err
}

// key reads one of the tenant's keys. The operator can read any tenant's key, unless the request names a tenant.
func (s *Server) key(ctx context.Context, in InKey) (auth.Credential, error) {
	if err := cmp.Or(in.check(), ids.Check("id", in.ID)); err != nil {
		return auth.Credential{}, err
	}
	key, err := auth.Get(ctx, s.DB, in.ID)
	if key == nil || key.SessionID != "" || key.Tenant != in.Tenant && !auth.CallerOf(ctx).AnyTenant {
		if err == nil {
			err = apierr.New(apierr.NotFound, "key_not_found",
				"tenant %q has no key of this id; GET /v1/keys lists them", in.Tenant)
		}
		return auth.Credential{}, err
	}
	return *key, nil
}

func (s *Server) revokeKey(ctx context.Context, in *InKey) (*reply[Key], error) {
	key, err := s.key(ctx, *in)
	if err == nil && key.RevokedAt.IsZero() {
		key.RevokedAt = engine.Now()
		err = auth.Save(ctx, s.DB, key)
	}
	return ok(keyOf(key), err)
}

func (s *Server) listKeys(ctx context.Context, in *struct {
	InTenant
	InList
},
) (*reply[List[Key]], error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	ids, next, err := auth.Keys(ctx, s.DB, in.Tenant, in.page())
	if err != nil {
		return nil, err
	}
	return ok(gather(ids, next, func(id string) ([]Key, error) {
		key, err := s.key(ctx, InKey{in.InTenant, id})
		return one(keyOf(key), err)
	}))
}

func (r TokenRequest) lifetime() (time.Duration, error) {
	if r.TTL == nil || string(r.TTL) == "null" {
		return defaultTokenLifetime, nil
	}
	text := string(r.TTL) + "s"
	_ = json.Unmarshal(r.TTL, &text)
	lifetime, err := config.ParseDuration(text)
	if err != nil || lifetime < time.Second || lifetime > maxTokenLifetime {
		return 0, apierr.Invalid("ttl", `send 1 to 86400 seconds as a number, or a duration such as "15m"`)
	}
	return lifetime, nil
}

func (s *Server) createToken(ctx context.Context, in *struct {
	InSession
	Body *TokenRequest
},
) (*reply[Token], error) {
	request := cmp.Or(in.Body, &TokenRequest{})
	if request.Scopes == nil {
		request.Scopes = []string{auth.ScopeRead, auth.ScopeTurns, auth.ScopeResults}
	}
	lifetime, err := request.lifetime()
	if err != nil {
		return nil, err
	}
	head, err := s.head(ctx, in.InSession)
	if err != nil {
		return nil, err
	}
	token := auth.Credential{
		Tenant: head.Ref.Tenant, SessionID: head.Ref.ID, Incarnation: head.Incarnation, Scopes: request.Scopes,
		ExpiresAt: engine.Now().Add(lifetime), Operator: auth.CallerOf(ctx).Operator,
	}
	secret, err := s.grant(ctx, auth.TokenPrefix, &token)
	return &reply[Token]{http.StatusCreated, Token{secret, token.SessionID, token.Scopes, token.ExpiresAt}}, err
}
