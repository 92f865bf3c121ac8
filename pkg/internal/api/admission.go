package api

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/ids"
)

const (
	// requestBytes is about what an open request takes in buffers and stacks.
	requestBytes = 24 << 10
	// smallBodyBytes is the most that counts as part of the request itself.
	smallBodyBytes = 64 << 10
	// admitTimeout is how long a request waits for memory before it is refused.
	admitTimeout = 10 * time.Second
	retryAfter   = "2"
)

// admit finds memory for a request and its body, or refuses it. What the request goes on to read is counted in the
// context that it returns.
func (s *Server) admit(r *http.Request) (_ context.Context, release func(), _ error) {
	key := admit.Key{Tenant: cmp.Or(r.Header.Get(tenantHeader), ids.DefaultTenant)}
	bodyBytes := r.ContentLength
	if bodyBytes < 0 {
		bodyBytes = maxBodyBytes
	}
	weight := int64(requestBytes)
	if bodyBytes <= smallBodyBytes {
		weight += admit.Copies * bodyBytes
	}
	// Waiting would take the very memory that is short.
	releaseRequest, isAdmitted := s.Memory.Requests.TryAcquire(key, weight)
	if !isAdmitted {
		return nil, nil, admit.ErrOverloaded
	}
	terms := admit.Terms{Pool: s.Memory.Bodies, Key: key, Free: smallBodyBytes, Permit: admit.Copies * maxPageBytes}
	// Any other request may have been stored by the time that it reads much, and must not then be refused.
	if r.Method == http.MethodGet {
		terms.Patience = admitTimeout
	}
	ctx, closeAccount := admit.Open(r.Context(), terms)
	release = func() {
		closeAccount()
		releaseRequest()
	}
	if bodyBytes > smallBodyBytes {
		if err := admit.Reserve(ctx, admit.Copies*bodyBytes, admitTimeout); err != nil {
			release()
			return nil, nil, err
		}
	}
	return ctx, release, nil
}
