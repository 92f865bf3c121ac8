package api

import (
	"context"
	"crypto/subtle"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool"
)

// caller is the credential that a request came with.
type caller struct {
	// keyID names it in the ledger.
	keyID string
	// secret is a callback token, which a tool might echo in its result.
	secret string
}

type callerKey struct{}

func callerOf(ctx context.Context) caller {
	who, _ := ctx.Value(callerKey{}).(caller)
	return who
}

var errUnauthorized = newProblem(http.StatusUnauthorized, "unauthorized", "the key is missing or wrong; send the header Authorization: Bearer KEY")

func (s *Server) authenticate(r *http.Request) (caller, error) {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if key = strings.TrimSpace(key); !strings.EqualFold(scheme, "Bearer") {
		return caller{}, errUnauthorized
	}
	operator, err := s.OperatorKey(r.Context())
	if given := HashKey(key); err != nil || subtle.ConstantTimeCompare(given[:], operator[:]) == 1 {
		return caller{keyID: "operator"}, err
	}
	return caller{keyID: session.CallbackKeyID, secret: key}, s.checkCallback(r, key)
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
	r.Header.Set("Turnbook-Tenant", tenant)
	return err
}
