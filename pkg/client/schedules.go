package client

import (
	"context"
	"iter"
	"net/url"
	"time"
)

// Schedule is one of the config's schedules.
type Schedule struct {
	Name     string `json:"name"`
	Cron     string `json:"cron"`
	Timezone string `json:"timezone"`
	Agent    string `json:"agent"`
	User     string `json:"user"`
	// SessionID is empty if each firing opens a session of its own.
	SessionID string     `json:"session_id"`
	LastRun   *Firing    `json:"last_run"`
	NextRunAt *time.Time `json:"next_run_at"`
}

// Firing is one time that a schedule has fired.
type Firing struct {
	At        time.Time `json:"at"`
	SessionID string    `json:"session_id"`
	// TurnID is empty if the session refused the turn. Error then says why.
	TurnID string `json:"turn_id,omitempty"`
	Error  string `json:"error,omitempty"`
	// Skipped is how many firings before this one were missed, and not made up for.
	Skipped int `json:"skipped,omitempty"`
}

// Schedules lists the tenant's schedules by name.
func (c *Client) Schedules(ctx context.Context) iter.Seq2[Schedule, error] {
	return list[Schedule](ctx, c, "/v1/schedules", url.Values{}, "cursor")
}
