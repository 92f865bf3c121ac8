package api

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// openAIPaths has /v1/chat too, so that a client of Chat Completions can show why it gets a 404.
var openAIPaths = regexp.MustCompile(`^/v1/(responses|models|conversations|chat)(/|$)`)

// OpenAIProblem is an error as OpenAI's SDKs read one.
type OpenAIProblem struct {
	Error OpenAIError `json:"error"`
}

// OpenAIError has a Problem's detail, code and first field.
type OpenAIError struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Code    string  `json:"code"`
	Param   *string `json:"param"`
}

// withOpenAIErrors changes the shape of the problems of OpenAI's routes, wherever they arise.
func withOpenAIErrors(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !openAIPaths.MatchString(r.URL.Path) {
			next.ServeHTTP(w, r)
			return
		}
		catcher := &problemCatcher{ResponseWriter: w}
		next.ServeHTTP(catcher, r)
		var problem Problem
		if json.Unmarshal(catcher.problem, &problem) == nil {
			writeOpenAIProblem(w, problem)
		}
	})
}

// problemCatcher keeps a problem from being sent, and passes on any other answer.
type problemCatcher struct {
	http.ResponseWriter
	isProblem bool
	problem   []byte
}

func (c *problemCatcher) WriteHeader(status int) {
	c.isProblem = c.Header().Get("Content-Type") == problemType
	if !c.isProblem {
		c.ResponseWriter.WriteHeader(status)
	}
}

func (c *problemCatcher) Write(p []byte) (int, error) {
	if !c.isProblem {
		return c.ResponseWriter.Write(p)
	}
	c.problem = append(c.problem, p...)
	return len(p), nil
}

func (c *problemCatcher) Unwrap() http.ResponseWriter { return c.ResponseWriter }

var openAIErrorTypes = map[int]string{
	http.StatusUnauthorized:        "authentication_error",
	http.StatusForbidden:           "permission_error",
	http.StatusTooManyRequests:     "rate_limit_error",
	http.StatusFailedDependency:    "server_error",
	http.StatusServiceUnavailable:  "server_error",
	http.StatusInsufficientStorage: "server_error",
}

func writeOpenAIProblem(w http.ResponseWriter, problem Problem) {
	failure := OpenAIError{
		Message: problem.Detail, Type: cmp.Or(openAIErrorTypes[problem.Status], "invalid_request_error"), Code: problem.Code,
	}
	if len(problem.Errors) > 0 {
		failure.Param = &problem.Errors[0].Field
	}
	if problem.Code == "route_not_found" {
		failure.Message = "of OpenAI's API, Turnbook has /v1/responses and /v1/models; use the Responses API"
	}
	switch problem.Status {
	case http.StatusUnprocessableEntity:
		problem.Status = http.StatusBadRequest
	case http.StatusConflict:
		// The SDKs retry a 409 unless they are told not to.
		w.Header().Set("X-Should-Retry", "false")
	}
	body, _ := plainjson.Marshal(OpenAIProblem{failure})
	w.Header().Set("Content-Type", jsonType)
	w.WriteHeader(problem.Status)
	_, _ = w.Write(body)
}
