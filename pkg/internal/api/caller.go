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

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool"
)

const tenantHeader = "Turnbook-Tenant"

func unauthorized(detail string) *Problem {
	return newProblem(http.StatusUnauthorized, "unauthorized", detail)
}

func isUnauthorized(err error) bool {
	problem, refused := errors.AsType[*Problem](err)
	return refused && problem.Status == http.StatusUnauthorized
}

var errUnauthorized = unauthorized("the key is missing or wrong; send the header Authorization: Bearer KEY")

// authenticate identifies the caller. If the credential belongs to a tenant, it sets the request's tenant header.
func (s *Server) authenticate(r *http.Request) (auth.Caller, error) {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	key = strings.TrimSpace(key)
	if !strings.EqualFold(scheme, "Bearer") {
		return auth.Caller{}, errUnauthorized
	}
	operator, err := s.OperatorKey(r.Context())
	if err != nil {
		return auth.Caller{}, err
	}
	named := r.Header.Get(tenantHeader)
	operatorHash := ids.Digest(string(operator[:]))
	if given := auth.HashKey(key); subtle.ConstantTimeCompare(given[:], operator[:]) == 1 {
		return auth.Caller{
			Kind:       auth.OperatorKey,
			Credential: auth.Credential{ID: auth.OperatorID, Scopes: auth.AllScopes, Operator: operatorHash},
			AnyTenant:  named == "",
		}, nil
	}
	if !strings.HasPrefix(key, auth.KeyPrefix) && !strings.HasPrefix(key, auth.TokenPrefix) {
		who := auth.Caller{Kind: auth.CallbackToken, Credential: auth.Credential{ID: event.CallbackKeyID}, Secret: key}
		return who, s.checkCallback(r, key)
	}
	who := auth.Caller{Kind: auth.TenantKey}
	who.Credential, err = s.activeCredential(r.Context(), auth.CredentialID(key), "this credential")
	if err == nil && who.SessionID != "" {
		who.Kind = auth.SessionToken
		err = s.checkToken(r.Context(), who.Credential, operatorHash)
	}
	if err == nil && cmp.Or(named, who.Tenant) != who.Tenant {
		err = auth.Forbidden("this credential is for the tenant %q; leave the header out", who.Tenant).WithField(tenantHeader)
	}
	r.Header.Set(tenantHeader, who.Tenant)
	return who, err
}

// activeCredential reads a credential from the store on every request, so that revoking it takes effect at once.
func (s *Server) activeCredential(ctx context.Context, id, what string) (auth.Credential, error) {
	credential, err := auth.Get(ctx, s.DB, id)
	if credential == nil {
		return auth.Credential{}, cmp.Or(err, error(errUnauthorized))
	}
	if status := auth.StatusOf(*credential); status != auth.Active {
		err = unauthorized(what + " is " + status + "; get a new one")
	}
	return *credential, err
}

// checkToken refuses a session token if the key that made it no longer works, or if its session has been deleted.
func (s *Server) checkToken(ctx context.Context, token auth.Credential, operatorHash string) error {
	if token.CreatedBy != auth.OperatorID {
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

var callbackRoute = regexp.MustCompile(
	"^" + regexp.MustCompile(`\{\w+\}`).ReplaceAllString(resultPath, "([^/]+)") + "$",
)

// checkCallback admits a callback token to its own call's result route, in its own tenant, and to nothing else.
func (s *Server) checkCallback(r *http.Request, token string) error {
	tenant, hash := tool.ReadCallbackToken(token)
	match := callbackRoute.FindStringSubmatch(r.URL.Path)
	if tenant == "" || match == nil || r.Method != http.MethodPost {
		return errUnauthorized
	}
	var history event.CallHistory
	var snapshot ledger.Snapshot
	ref, err := InSession{InTenant{tenant}, match[1]}.ref()
	if err == nil {
		snapshot, err = s.Engine.Ledger.Load(r.Context(), ref)
	}
	switch open := snapshot.Call(match[2]); {
	case open != nil:
		history.TokenHashes = open.TokenHashes
	case snapshot.Exists():
		history, err = s.Engine.Ledger.CallHistory(r.Context(), snapshot.Head, match[2])
	default:
		history.TokenHashes = snapshot.ClosedTokens
	}
	_, refused := errors.AsType[*apierr.Error](err)
	wrongToken := err == nil && !slices.Contains(history.TokenHashes, hash)
	if refused || wrongToken {
		return errUnauthorized
	}
	r.Header.Set(tenantHeader, tenant)
	return err
}
