package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"strings"
	"syscall"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	problemType = "application/problem+json"
	// maxFieldProblems keeps an error short, however much is wrong.
	maxFieldProblems = 10
)

// Problem is an error response, as RFC 9457 lays out.
type Problem struct {
	Title  string         `json:"title"`
	Status int            `json:"status"`
	Code   string         `json:"code" doc:"Stable, for programs to act on."`
	Detail string         `json:"detail" doc:"The cause and the remedy, for people."`
	Errors []FieldProblem `json:"errors,omitempty"`
}

// FieldProblem says what is wrong with one field, parameter or header.
type FieldProblem struct {
	Field   string `json:"field"`
	Message string `json:"message"`
}

func newProblem(status int, code, detail string) *Problem {
	return &Problem{Title: http.StatusText(status), Status: status, Code: code, Detail: detail}
}

func (p *Problem) Error() string { return p.Detail }

// GetStatus makes a Problem a huma.StatusError.
func (p *Problem) GetStatus() int { return p.Status }

// GetHeaders makes a Problem a huma.HeadersError.
func (p *Problem) GetHeaders() http.Header {
	if p.Status != http.StatusTooManyRequests {
		return nil
	}
	return http.Header{"Retry-After": {retryAfter}}
}

// ContentType makes a Problem a huma.ContentTypeFilter.
func (p *Problem) ContentType(string) string { return problemType }

var refusalStatus = map[apierr.Kind]int{
	apierr.BadRequest: http.StatusUnprocessableEntity,
	apierr.Forbidden:  http.StatusForbidden,
	apierr.NotFound:   http.StatusNotFound,
	apierr.Conflict:   http.StatusConflict,
	apierr.OverLimit:  http.StatusTooManyRequests,
}

// problemFor turns an error into a response. A refusal is shown as it is. Any other error is logged, and the caller
// learns only that it may try again.
func problemFor(ctx context.Context, err error) *Problem {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem
	}
	if refusal, ok := errors.AsType[*apierr.Error](err); ok {
		problem := newProblem(refusalStatus[refusal.Kind], refusal.Code, refusal.Error())
		if refusal.Field != "" {
			problem.Errors = []FieldProblem{{refusal.Field, refusal.Message}}
		}
		return problem
	}
	if ctx.Err() == nil {
		slog.ErrorContext(ctx, "a request failed", "error", err)
	}
	if errors.Is(err, store.ErrUnwritable) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EFBIG) {
		return newProblem(
			http.StatusInsufficientStorage,
			"storage_full",
			store.ErrUnwritable.Error()+", and send this again with the same Idempotency-Key",
		)
	}
	return newProblem(http.StatusServiceUnavailable, "unavailable",
		"the request could not be completed, and the server's log says why; send it again, with the same Idempotency-Key")
}

func init() {
	// Otherwise "Decision" would pass unchecked beside "decision", and encoding/json would take it.
	huma.ValidateStrictCasing = true
	// huma offers no other way to shape its own errors.
	huma.NewError = func(status int, message string, errs ...error) huma.StatusError {
		return invalid(status, message, errs)
	}
}

// invalid turns huma's validation errors into a Problem. It leaves out the values, which may be large or private.
func invalid(status int, message string, errs []error) *Problem {
	problem := newProblem(status, "invalid_request", message)
	var sentences []string
	for _, err := range errs[:min(len(errs), maxFieldProblems)] {
		detail, ok := errors.AsType[*huma.ErrorDetail](err)
		if !ok {
			continue
		}
		_, field, _ := strings.Cut(detail.Location, ".")
		found := FieldProblem{Field: apierr.Shorten(cmp.Or(field, "body")), Message: apierr.Shorten(detail.Message)}
		if missing, ok := strings.CutPrefix(detail.Message, "expected required property "); ok {
			found = FieldProblem{
				strings.TrimPrefix(field+"."+strings.TrimSuffix(missing, " to be present"), "."),
				"this field is required; add it",
			}
		} else if field == "input_file_id" {
			return newProblem(status, "invalid_request", notOpenAIBatch)
		} else if detail.Message == "unexpected property" {
			found.Message = "there is no such field; check its spelling against /openapi.json"
		} else if name, ok := unreadInteger(detail.Message); ok {
			found = FieldProblem{name, "write a whole number of at most 18 digits, with no decimal point or exponent"}
		} else if number, ok := hugeNumber(detail.Message); ok {
			found.Message = "the number " + number + " is too large for a 64-bit float; send it as a string"
		} else if status == http.StatusBadRequest && field == "" {
			problem.Code = "invalid_json"
			found.Message = "this is not JSON: " + found.Message
		}
		problem.Errors = append(problem.Errors, found)
		sentences = append(sentences, found.Field+": "+found.Message)
	}
	if len(sentences) > 0 {
		problem.Detail = strings.Join(sentences, "; ")
	}
	return problem
}

func writeProblem(w http.ResponseWriter, problem *Problem) {
	maps.Copy(w.Header(), problem.GetHeaders())
	w.Header().Set("Content-Type", problemType)
	w.WriteHeader(problem.Status)
	_ = huma.DefaultJSONFormat.Marshal(w, problem)
}

// unrouted answers a request that matches no route: 405 if only the method is wrong, and otherwise 404.
func unrouted(mux *http.ServeMux) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var allowed []string
		for _, method := range methods {
			if _, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL, Host: r.Host}); pattern != "/" {
				allowed = append(allowed, method)
			}
		}
		if len(allowed) == 0 {
			const detail = "there is no such route; /openapi.json lists them all"
			writeProblem(w, newProblem(http.StatusNotFound, "route_not_found", detail))
			return
		}
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		detail := fmt.Sprintf("use %s here", strings.Join(allowed, " or "))
		writeProblem(w, newProblem(http.StatusMethodNotAllowed, "method_not_allowed", detail))
	}
}
