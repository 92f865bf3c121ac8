// Package period has the stretches of the UTC calendar that limits and budgets count in.
package period

import "time"

// Period is an hour, a day or a month. The empty one has no start and no end.
type Period string

// The periods.
const (
	Hour  Period = "hour"
	Day   Period = "day"
	Month Period = "month"
)

// Start is the start of the period that a time is in.
func (p Period) Start(at time.Time) time.Time {
	at = at.UTC()
	switch p {
	case Hour:
		return at.Truncate(time.Hour)
	case Day:
		return at.Truncate(24 * time.Hour)
	case Month:
		return time.Date(at.Year(), at.Month(), 1, 0, 0, 0, 0, time.UTC)
	default:
		return time.Time{}
	}
}

// End is the start of the next period.
func (p Period) End(at time.Time) time.Time {
	switch start := p.Start(at); p {
	case Hour:
		return start.Add(time.Hour)
	case Day:
		return start.AddDate(0, 0, 1)
	case Month:
		return start.AddDate(0, 1, 0)
	default:
		return time.Time{}
	}
}
