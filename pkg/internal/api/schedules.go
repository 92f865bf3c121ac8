package api

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schedule"
)

// Schedule is one of the config's schedules.
type Schedule struct {
	Name      string           `json:"name"`
	Cron      string           `json:"cron"`
	Timezone  string           `json:"timezone"`
	Agent     string           `json:"agent"`
	User      *string          `json:"user"`
	SessionID *string          `json:"session_id" doc:"Null if each firing opens a session of its own."`
	LastRun   *schedule.Firing `json:"last_run"`
	NextRunAt *time.Time       `json:"next_run_at"`
}

// TransformSchema makes a Schedule a huma.SchemaTransformer.
func (Schedule) TransformSchema(_ huma.Registry, schema *huma.Schema) *huma.Schema {
	return allowNull(schema, "last_run")
}

func (s *Server) routeSchedules(api huma.API) {
	list := operation("list-schedules", http.MethodGet, "/v1/schedules", "List schedules, with their last and next runs")
	route(api, list, func(ctx context.Context, in *InTenant) (*reply[List[Schedule]], error) {
		if err := in.check(); err != nil {
			return nil, err
		}
		return ok(gather(s.Config.SchedulesOf(in.Tenant), "", func(declared config.Schedule) ([]Schedule, error) {
			state, err := schedule.Read(ctx, s.DB, declared)
			return one(Schedule{
				Name:      declared.Name,
				Cron:      declared.Times.Expression,
				Timezone:  declared.Times.Zone.String(),
				Agent:     declared.Agent,
				User:      plainjson.OrNull(declared.User),
				SessionID: plainjson.OrNull(declared.Session),
				LastRun:   state.Last,
				NextRunAt: plainjson.OrNull(declared.Times.Next(engine.Now())),
			}, err)
		}))
	})
}
