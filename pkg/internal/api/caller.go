package api

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool"
)

const (
	tenantHeader = "Turnbook-Tenant"
	operatorID   = "operator"
)

// caller is the credential that a request came with. Its ID names it in the ledger.
type caller struct {
	kind string
	ledger.Credential
	// anyTenant means that the operator has named none.
	anyTenant bool
	// secret is a callback token, which a tool might echo in its result.
	secret string
}

func (c caller) has(scope string) bool { return slices.Contains(c.Scopes, scope) }

func (c caller) outlivedBy(expiry time.Time) bool {
	return !c.ExpiresAt.IsZero() && expiry.After(c.ExpiresAt)
}

type callerKey struct{}

func callerOf(ctx context.Context) caller {
	who, _ := ctx.Value(callerKey{}).(caller)
	return who
}

func unauthorized(detail string) *Problem {
	return newProblem(http.StatusUnauthorized, "unauthorized", detail)
}

var errUnauthorized = unauthorized("the key is missing or wrong; send the header Authorization: Bearer KEY")

// authenticate also sets the request's tenant, for a credential that has one.
func (s *Server) authenticate(r *http.Request) (caller, error) {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if key = strings.TrimSpace(key); !strings.EqualFold(scheme, "Bearer") {
		return caller{}, errUnauthorized
	}
	operator, err := s.OperatorKey(r.Context())
	if err != nil {
		return caller{}, err
	}
	named, operatorHash := r.Header.Get(tenantHeader), session.Digest(string(operator[:]))
	if given := HashKey(key); subtle.ConstantTimeCompare(given[:], operator[:]) == 1 {
		return caller{kind: operatorKey, Credential: ledger.Credential{ID: operatorID, Scopes: allScopes, Operator: operatorHash}, anyTenant: named == ""}, nil
	}
	if !strings.HasPrefix(key, keyPrefix) && !strings.HasPrefix(key, tokenPrefix) {
		return caller{kind: callbackToken, Credential: ledger.Credential{ID: session.CallbackKeyID}, secret: key}, s.checkCallback(r, key)
	}
	who := caller{kind: tenantKey}
	if who.Credential, err = s.activeCredential(r.Context(), credentialID(key), "this credential"); err == nil && who.SessionID != "" {
		who.kind, err = sessionToken, s.checkToken(r.Context(), who.Credential, operatorHash)
	}
	if err == nil && cmp.Or(named, who.Tenant) != who.Tenant {
		err = forbidden("this credential is for the tenant %q; leave the header out", who.Tenant).About(tenantHeader)
	}
	r.Header.Set(tenantHeader, who.Tenant)
	return who, err
}

// activeCredential reads it anew for each request, so that a revocation holds at once.
func (s *Server) activeCredential(ctx context.Context, id, what string) (ledger.Credential, error) {
	credential, err := s.Engine.Ledger.Credential(ctx, id)
	if credential == nil {
		return ledger.Credential{}, cmp.Or(err, error(errUnauthorized))
	}
	if status := statusOf(*credential); status != active {
		err = unauthorized(what + " is " + status + "; get a new one")
	}
	return *credential, err
}

// checkToken ends a token with the key that made it, and with its session.
func (s *Server) checkToken(ctx context.Context, token ledger.Credential, operatorHash string) error {
	if token.CreatedBy != operatorID {
		if _, err := s.activeCredential(ctx, token.CreatedBy, "the key that made this token"); err != nil {
			return err
		}
	} else if token.Operator != operatorHash {
		return unauthorized("the operator key that made this token has been replaced; get a new one")
	}
	snapshot, err := s.Engine.Ledger.Load(ctx, session.Ref{Tenant: token.Tenant, ID: token.SessionID})
	if err == nil && (!snapshot.Exists() || snapshot.Incarnation != token.Incarnation) {
		return unauthorized("this token's session has been deleted")
	}
	return err
}

var callbackRoute = regexp.MustCompile("^" + regexp.MustCompile(`\{\w+\}`).ReplaceAllString(resultPath, "([^/]+)") + "$")

// checkCallback admits a callback token to its own call's result route, in its own tenant, and to nothing else.
func (s *Server) checkCallback(r *http.Request, token string) error {
	tenant, hash := tool.ReadCallbackToken(token)
	match := callbackRoute.FindStringSubmatch(r.URL.Path)
	if tenant == "" || match == nil || r.Method != http.MethodPost {
		return errUnauthorized
	}
	var story session.CallStory
	var snapshot ledger.Snapshot
	ref, err := InSession{InTenant{tenant}, match[1]}.ref()
	if err == nil {
		snapshot, err = s.Engine.Ledger.Load(r.Context(), ref)
	}
	switch open := snapshot.Call(match[2]); {
	case open != nil:
		story.TokenHashes = open.TokenHashes
	case snapshot.Exists():
		story, err = s.Engine.Ledger.Story(r.Context(), snapshot.Head, match[2])
	default:
		story.TokenHashes = snapshot.ClosedTokens
	}
	if _, refused := errors.AsType[*session.Refusal](err); refused || err == nil && !slices.Contains(story.TokenHashes, hash) {
		return errUnauthorized
	}
	r.Header.Set(tenantHeader, tenant)
	return err
}
