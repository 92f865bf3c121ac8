// Package schedule sends the turns of the config's schedules.
package schedule

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// State is how far a schedule has got.
type State struct {
	// Times is the expression and the zone. If they change, the schedule starts from then.
	Times string `json:"times"`
	// Through is the time up to which every firing has been sent or skipped.
	Through time.Time `json:"through"`
	Last    *Firing   `json:"last,omitzero"`
}

// Firing is one time that a schedule has fired.
type Firing struct {
	At        time.Time `json:"at"`
	SessionID string    `json:"session_id"`
	TurnID    string    `json:"turn_id,omitempty" doc:"Absent if the session refused the turn."`
	Error     string    `json:"error,omitempty" doc:"Why it did."`
	Skipped   int       `json:"skipped,omitempty" doc:"How many firings before this one were missed, and not made up for."`
}

func keyOf(schedule config.Schedule) store.Key {
	return store.Key{Partition: db.Join("schedule", schedule.Tenant, schedule.Name), Sort: "state"}
}

// Read returns a schedule's state, which is zero until a reconciler has seen it.
func Read(ctx context.Context, d *db.DB, schedule config.Schedule) (State, error) {
	state, _, err := db.GetOrZero[State](ctx, d, keyOf(schedule))
	return state, err
}

// FireDue sends every firing whose time has come. One schedule's failure does not hold up the others.
func FireDue(ctx context.Context, service *turns.Service) error {
	var failures []error
	for _, schedule := range service.Config.Schedules {
		// The other reconciler has sent the same turns.
		if err := advance(ctx, service, schedule); !errors.Is(err, store.ErrConflict) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// advance sends the turns before it stores the state. After a crash they are sent again, and their keys find them.
func advance(ctx context.Context, service *turns.Service, schedule config.Schedule) error {
	d := service.Engine.DB
	state, version, err := db.GetOrZero[State](ctx, d, keyOf(schedule))
	if err != nil {
		return err
	}
	now := engine.Now()
	times := schedule.Times.Expression + " " + schedule.Times.Zone.String()
	if state.Times != times {
		state.Times = times
		state.Through = now
		return d.Replace(ctx, store.Item{Key: keyOf(schedule)}, version, state)
	}
	due, skipped := dueFirings(schedule, state.Through, now, 2*service.Config.Runtime.ReconcileEvery)
	if len(due) == 0 {
		return nil
	}
	for _, at := range due {
		state.Last, err = fire(ctx, service, schedule, at)
		if err != nil {
			return err
		}
	}
	state.Last.Skipped = skipped
	state.Through = now
	return d.Replace(ctx, store.Item{Key: keyOf(schedule)}, version, state)
}

// dueFirings returns the firings that are at most a little late. If all are later than that, it returns the last.
func dueFirings(schedule config.Schedule, after, now time.Time, late time.Duration) (due []time.Time, skipped int) {
	for at := schedule.Times.Next(after); !at.IsZero() && !at.After(now); at = schedule.Times.Next(at) {
		if len(due) > 0 && now.Sub(due[0]) > late {
			due = due[1:]
			skipped++
		}
		due = append(due, at)
	}
	return due, skipped
}

func fire(ctx context.Context, service *turns.Service, schedule config.Schedule, at time.Time) (*Firing, error) {
	name := schedule.Name + "-" + at.Format("20060102T1504Z")
	ref := session.Ref{Tenant: schedule.Tenant, ID: schedule.Session}
	if ref.ID == "" {
		ref.ID = "schedule-" + name
	}
	var deferred session.Defer
	deferred.Key = "schedule " + name
	deferred.Request = session.TurnRequest{
		Agent: schedule.Agent, User: schedule.User, Batch: schedule.IsBatch,
		Input: []event.Part{{Type: event.TextPart, Text: schedule.Input}},
	}
	firing := &Firing{At: at, SessionID: ref.ID, TurnID: session.TurnID(ref, deferred.Key)}
	err := service.Defer(ctx, ref, deferred)
	refusal, isRefused := errors.AsType[*apierr.Error](err)
	switch {
	case !isRefused:
		return firing, err
	case refusal.Code == session.CodeIdempotencyConflict:
		// It was sent before a deploy changed its input.
	default:
		firing.TurnID = ""
		firing.Error = refusal.Message
		slog.ErrorContext(ctx, "a schedule's turn was refused", "schedule", schedule.Name, "code", refusal.Code,
			telemetry.Measure(stackspec.TurnsFailed, 1))
	}
	return firing, nil
}
