// Package api serves the HTTP API. It also accepts producers' queue messages, by the same rules.
package api

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/console"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

// Server answers requests.
type Server struct {
	worker.Runtime
	OperatorKey func(context.Context) (auth.KeyHash, error)
	// Poll is how often a wait or a stream looks for what other processes have written.
	Poll time.Duration
	// MaxRun limits how long a front end's stream may last. Most do not reconnect. The default is the same as for any
	// other stream of a turn.
	MaxRun      time.Duration
	DeadLetters DeadLetterQueues
	// LastSweep says how the reconciler's last run ended.
	LastSweep func(context.Context) (checkup.Sweep, error)
	// CheckStorage, if set, says why nothing can be stored. Its error is shown to anyone.
	CheckStorage func() error
	// StartBackup and Metrics are set only on the embedded server. Whoever starts a backup must also write it.
	StartBackup func(context.Context) (write func(context.Context, io.Writer) error, _ error)
	Metrics     Metrics
}

// Handler returns the HTTP API.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	api := humago.New(mux, openAPIConfig())
	api.UseMiddleware(authorize)
	s.routeSessions(api)
	s.routeUsers(api)
	s.routeTurns(api)
	s.routeModelRequests(api)
	s.routeEvents(api)
	s.routeTurnEvents(api)
	s.routeApprovals(api)
	s.routeResults(api)
	s.routeHistory(api)
	s.routeBatches(api)
	s.routeSchedules(api)
	s.routeAgents(api)
	s.routeProviders(api)
	s.routeChild(api)
	s.routeMCP(api)
	s.routeNotifications(api)
	s.routeKeys(api)
	s.routeChats(api)
	s.routeOpenAI(api)
	s.routeUsage(api)
	s.routeLimits(api)
	s.routeOnCall(api)
	s.routeCheckup(api)
	s.routeServer(api)
	s.routeMeta(api)
	finishOpenAPI(api.OpenAPI())
	mux.Handle("GET /{$}", console.Handler())
	mux.HandleFunc("/", unrouted(mux))
	return withDeadlines(s.allowOrigins(withOpenAIErrors(s.guard(mux))))
}

// methods are those that any route has.
var methods = []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}

// operation describes a route that needs only a summary in the OpenAPI document.
func operation(id, method, path, summary string) huma.Operation {
	return huma.Operation{OperationID: id, Method: method, Path: path, Summary: summary}
}

// route registers an operation, and turns any error from its handler into a Problem.
func route[I, O any](api huma.API, op huma.Operation, handle func(context.Context, *I) (*O, error)) {
	// The guard has already read the body and enforced the limit.
	op.MaxBodyBytes = -1
	op.BodyReadTimeout = -1
	op.Security = securityOf(op.OperationID)
	huma.Register(api, op, func(ctx context.Context, in *I) (*O, error) {
		if about, hasSubject := any(in).(interface{ subject() telemetry.Subject }); hasSubject {
			ctx = telemetry.About(ctx, about.subject())
		}
		out, err := handle(ctx, in)
		if err != nil {
			return nil, problemFor(ctx, err)
		}
		return out, nil
	})
}

// reply is a JSON response.
type reply[T any] struct {
	Status int
	Body   T
}

func ok[T any](body T, err error) (*reply[T], error) {
	return &reply[T]{Status: http.StatusOK, Body: body}, err
}

// InTenant is the part of a request that names the tenant.
type InTenant struct {
	Tenant string `header:"Turnbook-Tenant" default:"default" doc:"The tenant that the operator acts for. Any other credential has its own."`
}

func (in InTenant) check() error { return ids.Check("Turnbook-Tenant", in.Tenant) }

func (in InTenant) subject() telemetry.Subject {
	return telemetry.Subject{Ref: session.Ref{Tenant: apierr.Shorten(in.Tenant)}}
}

// InSession is the part of a request that names a session.
type InSession struct {
	InTenant
	SessionID string `path:"id"`
}

func (in InSession) ref() (session.Ref, error) {
	return session.Ref{Tenant: in.Tenant, ID: in.SessionID}, cmp.Or(in.check(), ids.Check("id", in.SessionID))
}

func (in InSession) subject() telemetry.Subject {
	return telemetry.Subject{Ref: session.Ref{Tenant: apierr.Shorten(in.Tenant), ID: apierr.Shorten(in.SessionID)}}
}

func (s *Server) head(ctx context.Context, in InSession) (session.Head, error) {
	ref, err := in.ref()
	if err != nil {
		return session.Head{}, err
	}
	return s.Engine.Ledger.Head(ctx, ref)
}

func (s *Server) follower() follow.Follower {
	return follow.Follower{Engine: s.Engine, Poll: s.Poll, Draining: s.Draining}
}
