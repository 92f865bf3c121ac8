package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rs/cors"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

const (
	maxBodyBytes = 4 << 20
	// maxBodyValues limits the parser's work. A value can be written in two bytes, but costs far more to parse.
	maxBodyValues   = 200_000
	bodyReadTimeout = time.Minute
	// throttlingPatience is short, because a caller can send its request again, and holds a function while it waits.
	throttlingPatience = 5 * time.Second
)

var errBodyTooLarge = newProblem(
	http.StatusRequestEntityTooLarge,
	"body_too_large",
	"the body is over the limit of 4 MiB; send less",
)

// guard checks the key and the body's limits before any route sees a request. Only the paths named here need no key.
func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		if r.URL.Path == healthPath || r.URL.Path == openAPIPath || r.URL.Path == "/" {
			next.ServeHTTP(w, r)
		} else if err := s.serveCaller(next, w, r); err != nil {
			writeProblem(w, problemFor(r.Context(), err))
		}
	})
}

// serveCaller returns the reason if it refuses the request.
func (s *Server) serveCaller(next http.Handler, w http.ResponseWriter, r *http.Request) error {
	began := time.Now()
	r = r.WithContext(db.WithPatience(r.Context(), throttlingPatience))
	who, err := s.authenticate(r)
	if isUnauthorized(err) {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if err != nil {
		return err
	}
	who.StillWorks = func(ctx context.Context) (bool, error) {
		_, err := s.authenticate(r.Clone(ctx))
		if isUnauthorized(err) {
			return false, nil
		}
		return err == nil, err
	}
	if r.ContentLength > maxBodyBytes {
		return errBodyTooLarge
	}
	ctx, release, err := s.admit(r)
	if err == nil {
		defer release()
		err = readBody(ctx, w, r)
	}
	if errors.Is(err, admit.ErrOverloaded) {
		// Many clients read no answer until they have sent their whole body.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(discardTimeout))
		_, _ = io.CopyN(io.Discard, r.Body, maxBodyBytes)
	}
	if err != nil {
		return err
	}
	ctx = telemetry.Continue(auth.WithCaller(ctx, who), r.Header.Get(telemetry.ParentHeader))
	next.ServeHTTP(&durableWriter{ResponseWriter: w, ctx: ctx, ledger: s.Engine.Ledger, began: began}, r.WithContext(ctx))
	return nil
}

// allowOrigins answers browsers' preflight requests, which carry no key. Any header may be sent, since there are no
// cookies.
func (s *Server) allowOrigins(next http.Handler) http.Handler {
	if s.Config == nil || len(s.Config.Origins) == 0 {
		return next
	}
	return cors.New(cors.Options{
		AllowedOrigins: s.Config.Origins,
		AllowedHeaders: []string{"*"},
		ExposedHeaders: []string{"Content-Disposition", "Retry-After", "X-Should-Retry"},
		MaxAge:         7200,
		AllowedMethods: methods,
	}).Handler(next)
}

func readBody(ctx context.Context, w http.ResponseWriter, r *http.Request) error {
	if r.ContentLength == 0 {
		return nil
	}
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(bodyReadTimeout))
	body, err := readAdmitted(ctx, http.MaxBytesReader(w, r.Body, maxBodyBytes), mostBodyBytes(r))
	if errors.Is(err, admit.ErrOverloaded) {
		return err
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return errBodyTooLarge
	}
	if err != nil {
		return newProblem(http.StatusBadRequest, "incomplete_body", "the body did not arrive whole; send it again")
	}
	_ = connection.SetReadDeadline(time.Time{})
	// API Gateway may have decompressed the body, and left the header.
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && !utf8.Valid(body) {
		return compressed(encoding)
	}
	maxValues := maxBodyValues
	// Whoever posts a tool's result cannot make it smaller, so only the limit on bytes applies.
	if strings.HasSuffix(r.URL.Path, "/result") {
		maxValues = maxBodyBytes
	}
	body, err = checkText(body, maxValues)
	if err != nil {
		return err
	}
	r.Body = &readOnce{body}
	// JSON is the only format, so a client that mislabels it, as curl -d does, is understood.
	r.Header.Set("Content-Type", "application/json")
	return nil
}

const gzipMagic = "\x1f\x8b"

func compressed(encoding string) *Problem {
	detail := fmt.Sprintf("the body is compressed with %s; send it as plain JSON", apierr.Shorten(encoding))
	return newProblem(http.StatusUnsupportedMediaType, "unsupported_encoding", detail)
}

// readOnce is a body that lets go of its bytes once they are read, since its request may then wait for a long time.
type readOnce struct{ unread []byte }

func (b *readOnce) Read(into []byte) (int, error) {
	n := copy(into, b.unread)
	b.unread = b.unread[n:]
	if len(b.unread) > 0 {
		return n, nil
	}
	b.unread = nil
	return n, io.EOF
}

func (b *readOnce) Close() error { return nil }

// checkText refuses a body that a JSON parser would silently alter, or that is too deep or too large to parse. It
// removes a byte order mark.
func checkText(body []byte, maxValues int) ([]byte, error) {
	if bytes.HasPrefix(body, []byte(gzipMagic)) {
		return nil, compressed("gzip")
	}
	if !utf8.Valid(body) {
		return nil, newProblem(http.StatusBadRequest, "invalid_json", "the body is not UTF-8; encode it as UTF-8")
	}
	values, err := plainjson.CountValues(body)
	if err != nil {
		return nil, newProblem(http.StatusBadRequest, "too_deep", err.Error()+"; flatten it")
	}
	if values > maxValues {
		return nil, newProblem(
			http.StatusRequestEntityTooLarge,
			"body_too_large",
			"the body is over the limit of 200,000 JSON values; send data as text",
		)
	}
	return bytes.TrimPrefix(body, []byte("\uFEFF")), nil
}
