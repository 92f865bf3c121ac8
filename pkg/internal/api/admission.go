package api

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/ids"
)

const (
	// requestBytes is about what an open request takes in buffers and stacks.
	requestBytes = 24 << 10
	// smallBodyBytes is the most that counts as part of the request itself. The read of any blob is past it.
	smallBodyBytes = db.MaxInlineBytes
	retryAfter     = "2"
)

// admit finds memory for a request and a small body, or refuses it. What the request goes on to read is counted in the
// context that it returns.
func (s *Server) admit(r *http.Request) (_ context.Context, release func(), _ error) {
	key := admit.Key{Tenant: cmp.Or(r.Header.Get(tenantHeader), ids.DefaultTenant)}
	weight := requestBytes + admit.Copies*min(mostBodyBytes(r), smallBodyBytes)
	// Waiting would take the very memory that is short.
	releaseRequest, isAdmitted := s.Memory.Requests.TryAcquire(key, weight)
	if !isAdmitted {
		return nil, nil, admit.ErrOverloaded
	}
	terms := admit.Terms{Pool: s.Memory.Bodies, Key: key, Free: smallBodyBytes, Permit: admit.Copies * maxPageBytes}
	// Any other request may have been stored by the time that it reads much, and must not then be refused.
	if r.Method == http.MethodGet {
		terms.Patience = admit.RequestTimeout
	}
	ctx, closeAccount := admit.Open(r.Context(), terms)
	release = func() {
		closeAccount()
		releaseRequest()
	}
	return ctx, release, nil
}

func mostBodyBytes(r *http.Request) int64 {
	if r.ContentLength < 0 {
		return maxBodyBytes
	}
	return r.ContentLength
}

// readAdmitted reads a body, and finds memory for it once it has turned out to be large.
func readAdmitted(ctx context.Context, body io.Reader, mostBytes int64) ([]byte, error) {
	start, err := io.ReadAll(io.LimitReader(body, smallBodyBytes+1))
	if err != nil || len(start) <= smallBodyBytes {
		return start, err
	}
	if err := admit.Reserve(ctx, admit.Copies*mostBytes, admit.RequestTimeout); err != nil {
		return nil, err
	}
	return io.ReadAll(io.MultiReader(bytes.NewReader(start), body))
}
