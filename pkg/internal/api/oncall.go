package api

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// maxTurnsScanned limits how many turns one request looks at while it filters by status.
const maxTurnsScanned = 1000

// Tenant is a tenant that has had a session.
type Tenant struct {
	Name string `json:"name"`
}

// DeadLetters is one queue's dead letters.
type DeadLetters struct {
	Queue    string `json:"queue"`
	Messages int    `json:"messages" doc:"As SQS estimates it."`
}

// Redrive is the outcome of one request to retry a queue's dead letters.
type Redrive struct {
	Queue    string `json:"queue"`
	Redriven int    `json:"redriven"`
	Kept     int    `json:"kept" doc:"Those that failed again, and are still dead letters."`
	More     bool   `json:"more" doc:"Time ran out, so repeat the request."`
}

// DeadLetterQueues gives access to the stack's dead-letter queues. The embedded server has none.
type DeadLetterQueues interface {
	Names() []string
	Count(ctx context.Context, queue string) (int, error)
	Redrive(ctx context.Context, queue string) (Redrive, error)
}

func (s *Server) routeOnCall(api huma.API) {
	route(api, huma.Operation{
		OperationID: "list-all-turns",
		Method:      http.MethodGet,
		Path:        "/v1/turns",
		Summary:     "List turns by status, across sessions",
		Description: "Turns that have ended come newest first, scheduled ones soonest first, and the others oldest first. " +
			"A page may be short and still have a next_cursor.",
	}, s.listAllTurns)
	route(api, huma.Operation{
		OperationID: "wake-turn",
		Method:      http.MethodPost,
		Path:        "/v1/sessions/{id}/turns/{turn}/wake",
		Summary:     "Try a turn now",
		Description: "It ends what has expired, cuts short a pause between tries, and repeats the wake-ups. " +
			"It is always safe.",
	}, func(ctx context.Context, in *InTurn) (*reply[Turn], error) {
		return s.applyToTurn(ctx, in, session.RetryNow{TurnID: in.TurnID})
	})
	route(api, operation("list-tenants", http.MethodGet, "/v1/tenants", "List the tenants that have had a session"),
		func(ctx context.Context, in *InList) (*reply[List[Tenant]], error) {
			names, next, err := bill.Tenants(ctx, s.DB, in.page())
			if err != nil {
				return nil, err
			}
			return ok(gather(names, next, func(name string) ([]Tenant, error) { return one(Tenant{name}, nil) }))
		})
	route(api, operation("list-dead-letters", http.MethodGet, "/v1/dead-letters", "Count each queue's dead letters"),
		func(ctx context.Context, _ *struct{}) (*reply[List[DeadLetters]], error) {
			return ok(gather(s.deadLetterQueues(), "", func(queue string) ([]DeadLetters, error) {
				count, err := s.DeadLetters.Count(ctx, queue)
				return one(DeadLetters{queue, count}, err)
			}))
		})
	route(api, huma.Operation{
		OperationID: "redrive",
		Method:      http.MethodPost,
		Path:        "/v1/dead-letters/{queue}/redrive",
		Summary:     "Try a queue's dead letters again",
		Description: "A producer's message keeps its idempotency key, so this starts no turn twice.",
	}, func(ctx context.Context, in *struct {
		Queue string `path:"queue" maxLength:"128"`
	},
	) (*reply[Redrive], error) {
		if !slices.Contains(s.deadLetterQueues(), in.Queue) {
			return nil, apierr.New(
				apierr.NotFound,
				"queue_not_found",
				"there is no queue %q; GET /v1/dead-letters lists them",
				in.Queue,
			)
		}
		return ok(s.DeadLetters.Redrive(ctx, in.Queue))
	})
}

func (s *Server) deadLetterQueues() []string {
	if s.DeadLetters == nil {
		return nil
	}
	return s.DeadLetters.Names()
}

func (s *Server) listAllTurns(ctx context.Context, in *struct {
	InTenant
	InList
	Status session.Status `query:"status" enum:"scheduled,queued,running,waiting,completed,failed,cancelled" doc:"The default is every turn that is queued, running or waiting."`
},
) (*reply[List[Turn]], error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	all := List[Turn]{Data: []Turn{}}
	page := in.page()
	for scanned := 0; scanned < maxTurnsScanned && page.Limit > 0; page.Limit = in.Limit - len(all.Data) {
		refs, next, err := s.Engine.Ledger.TurnsByStatus(ctx, in.Tenant, in.Status, page)
		if err != nil {
			return nil, err
		}
		found, err := gather(
			refs,
			next,
			func(ref ledger.TurnRef) ([]Turn, error) { return s.turnWithStatus(ctx, ref, in.Status) },
		)
		all.Data = append(all.Data, found.Data...)
		all.NextCursor = found.NextCursor
		if err != nil || next == "" {
			return ok(all, err)
		}
		// A short page costs as much time as a full one.
		scanned += max(len(refs), 20)
		page.Cursor = next
	}
	return ok(all, nil)
}

// turnWithStatus returns a turn only if it still has the status. The index may list a turn that has since ended or been
// deleted.
func (s *Server) turnWithStatus(ctx context.Context, ref ledger.TurnRef, status session.Status) ([]Turn, error) {
	head, err := s.Engine.Ledger.Head(ctx, ref.Session)
	var turn Turn
	if err == nil {
		turn, err = s.readTurn(ctx, head, ref.ID)
	}
	_, gone := errors.AsType[*apierr.Error](err)
	matches := turn.Status == status || status == "" && !turn.Status.Terminal()
	if gone || err == nil && !matches {
		return nil, nil
	}
	return one(turn, err)
}
