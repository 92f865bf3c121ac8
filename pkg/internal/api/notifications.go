package api

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/outbox"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Undelivered is the notifications of one commit that a target never accepted.
type Undelivered struct {
	ID            string              `json:"id"`
	Target        string              `json:"target"`
	SessionID     *string             `json:"session_id"`
	TurnID        *string             `json:"turn_id"`
	Notifications []session.OwedEvent `json:"notifications" nullable:"false"`
	Rejection     *session.Rejection  `json:"rejection,omitempty" doc:"The content of a turn.rejected or a batch.ended, which is in no ledger."`
	Attempts      int                 `json:"attempts"`
	LastError     string              `json:"last_error"`
	GaveUpAt      *time.Time          `json:"gave_up_at" doc:"Null once it is being tried again."`
}

func (s *Server) routeNotifications(api huma.API) {
	const undelivered = "/v1/notifications/undelivered"
	list := operation("list-undelivered", http.MethodGet, undelivered,
		"List the notifications that were given up, newest first")
	route(api, list, s.listUndelivered)
	retry := operation("retry-undelivered", http.MethodPost, undelivered+"/{id}/retry",
		"Try them again, for as long as at first")
	route(api, retry, s.retryUndelivered)
}

func undeliveredOf(delivery *session.Delivery) Undelivered {
	return Undelivered{
		ID:            delivery.ID,
		Target:        delivery.Target,
		SessionID:     plainjson.OrNull(delivery.Ref.ID),
		TurnID:        plainjson.OrNull(delivery.TurnID),
		Notifications: delivery.Events,
		Rejection:     delivery.Rejection,
		Attempts:      delivery.Failures,
		LastError:     delivery.LastError,
		GaveUpAt:      plainjson.OrNull(delivery.GaveUpAt),
	}
}

func (s *Server) listUndelivered(ctx context.Context, in *struct {
	InTenant
	InList
},
) (*reply[List[Undelivered]], error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	ids, next, err := outbox.GivenUp(ctx, s.DB, in.Tenant, in.page())
	if err != nil {
		return nil, err
	}
	return ok(gather(ids, next, func(id string) ([]Undelivered, error) {
		delivery, _, err := outbox.Get(ctx, s.DB, in.Tenant, id)
		if delivery == nil || !delivery.GivenUp() {
			return nil, err
		}
		return one(undeliveredOf(delivery), err)
	}))
}

func (s *Server) retryUndelivered(ctx context.Context, in *struct {
	InTenant
	ID string `path:"id"`
},
) (*reply[Undelivered], error) {
	if err := cmp.Or(in.check(), ids.Check("id", in.ID)); err != nil {
		return nil, err
	}
	delivery, version, err := outbox.Get(ctx, s.DB, in.Tenant, in.ID)
	switch {
	case err != nil:
		return nil, err
	case delivery == nil:
		return nil, apierr.New(
			apierr.NotFound,
			"notification_not_found",
			"nothing is undelivered under the id %q; it may have arrived since",
			in.ID,
		)
	case delivery.GivenUp():
		delivery.Restart(s.Engine.Env())
		err = s.Engine.SaveDelivery(ctx, delivery, version)
	}
	return ok(undeliveredOf(delivery), err)
}
