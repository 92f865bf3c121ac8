package api

import (
	"cmp"
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/ids"
)

// ErasedUser says how far an erasure has got.
type ErasedUser struct {
	Purged bool `json:"purged" doc:"The user's sessions are purged, and their id is in nothing that is stored."`
}

func (s *Server) routeUsers(api huma.API) {
	route(api, huma.Operation{
		OperationID: "erase-user",
		Method:      http.MethodDelete,
		Path:        "/v1/users/{id}",
		Summary:     "Erase an end user",
		Description: "Their sessions are deleted, and their id is taken out of the bill, whose totals do not change. " +
			"Repeating this shows how far that is.",
	}, func(ctx context.Context, in *struct {
		InTenant
		User string `path:"id" doc:"The user's id, percent-encoded."`
	},
	) (*reply[ErasedUser], error) {
		if err := cmp.Or(in.check(), ids.CheckUser(in.User)); err != nil {
			return nil, err
		}
		isPurged, err := s.Erasures.Request(ctx, in.Tenant, in.User)
		return ok(ErasedUser{isPurged}, err)
	})
}
