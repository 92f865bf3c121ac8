// Package cron says when a cron expression fires, in a time zone.
package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"
	// Lambda's image has no zone files.
	_ "time/tzdata"

	robfig "github.com/robfig/cron/v3"
)

const (
	everyHour = 1<<24 - 1
	// maxClockChange is more than any zone's clocks go back at once.
	maxClockChange = 3 * time.Hour
)

// Times is an expression in a zone.
type Times struct {
	Expression string
	Zone       *time.Location
	spec       robfig.SpecSchedule
}

// Parse reads five fields, or a name such as @daily.
func Parse(expression string, zone *time.Location) (Times, error) {
	expression = strings.TrimSpace(expression)
	if strings.Contains(expression, "TZ=") {
		return Times{}, errors.New("the zone does not go here; give it as timezone")
	}
	parsed, err := robfig.ParseStandard(expression)
	spec, hasFixedTimes := parsed.(*robfig.SpecSchedule)
	if err == nil && !hasFixedTimes {
		err = errors.New("@every names no fixed times")
	}
	if err != nil {
		return Times{}, fmt.Errorf(
			`this is not a cron expression (%w); write minute, hour, day, month and weekday (0 is Sunday), as in "0 9 * * 1-5"`,
			err,
		)
	}
	times := Times{Expression: expression, Zone: zone, spec: *spec}
	if times.Next(time.Now()).IsZero() {
		return Times{}, errors.New("this never fires; check its day and month")
	}
	return times, nil
}

// Next is the first firing after a time. It is zero if there is none within five years.
//
// An expression for every hour goes by the time that passes. Any other goes by the clock on the wall: it fires once for
// a time that the clock shows twice, and at the change for one that the clock skips.
func (t Times) Next(after time.Time) time.Time {
	spec := t.spec
	if spec.Hour&everyHour == everyHour {
		spec.Location = t.Zone
		return spec.Next(after).UTC()
	}
	spec.Location = time.UTC
	for wall := spec.Next(t.wallClock(after).Add(-maxClockChange)); !wall.IsZero(); wall = spec.Next(wall) {
		if at := t.firstShown(wall); at.After(after) {
			return at.UTC()
		}
	}
	return time.Time{}
}

// wallClock is the time that the zone's clocks show, as if that were UTC.
func (t Times) wallClock(at time.Time) time.Time {
	_, offset := at.In(t.Zone).Zone()
	return at.UTC().Add(time.Duration(offset) * time.Second)
}

// firstShown is when the zone's clocks first show a time, or jump past it.
func (t Times) firstShown(wall time.Time) time.Time {
	// Near a change, time.Date may take the offset of either side.
	at := time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), 0, 0, t.Zone)
	lastChange, nextChange := at.ZoneBounds()
	switch shown := t.wallClock(at); {
	case shown.Before(wall):
		return nextChange
	case shown.After(wall):
		return lastChange
	}
	justBefore := lastChange.Add(-time.Second)
	if underOldOffset := justBefore.Add(wall.Sub(t.wallClock(justBefore))); underOldOffset.Before(lastChange) {
		return underOldOffset
	}
	return at
}
