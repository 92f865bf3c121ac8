package cron

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachTimeOfDayFiresOnceWhenTheClocksChange(t *testing.T) {
	for _, test := range []struct {
		name, expression, zone, from string
		want                         []string
	}{
		{"skipped in the west", "30 2 * * *", "America/New_York", "2027-03-13T00:00:00Z",
			[]string{"03-13 02:30 -0500", "03-14 03:00 -0400", "03-15 02:30 -0400"}},
		{"skipped in the east", "30 2 * * *", "Europe/Berlin", "2027-03-27T00:00:00Z",
			[]string{"03-27 02:30 +0100", "03-28 03:00 +0200", "03-29 02:30 +0200"}},
		{"repeated in the west", "30 1 * * *", "America/New_York", "2027-11-07T00:00:00Z",
			[]string{"11-07 01:30 -0400", "11-08 01:30 -0500"}},
		{"repeated in the east", "30 2 * * *", "Europe/Berlin", "2027-10-30T12:00:00Z",
			[]string{"10-31 02:30 +0200", "11-01 02:30 +0100"}},
		{"a skipped midnight", "@daily", "America/Santiago", "2027-09-04T12:00:00Z",
			[]string{"09-05 01:00 -0300", "09-06 00:00 -0300"}},
		{"every hour goes on", "30 * * * *", "Europe/Berlin", "2027-10-31T00:00:00Z",
			[]string{"10-31 02:30 +0200", "10-31 02:30 +0100", "10-31 03:30 +0100"}},
		{"a zone that never changes", "0 9 * * MON", "UTC", "2027-01-01T00:00:00Z",
			[]string{"01-04 09:00 +0000", "01-11 09:00 +0000"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			zone, err := time.LoadLocation(test.zone)
			require.NoError(t, err)
			times, err := Parse(test.expression, zone)
			require.NoError(t, err)
			at, err := time.Parse(time.RFC3339, test.from)
			require.NoError(t, err)
			for _, want := range test.want {
				at = times.Next(at)
				assert.Equal(t, want, at.In(zone).Format("01-02 15:04 -0700"))
			}
		})
	}
}

func TestAnExpressionThatCannotFireIsRefusedWithTheCause(t *testing.T) {
	for expression, want := range map[string]string{
		"0 9 * *": "expected exactly 5 fields", "0 0 9 * * *": "expected exactly 5 fields", "@every 5m": "no fixed times",
		"0 0 31 2 *": "never fires", "TZ=UTC": "give it as timezone", "0 25 * * *": "above maximum", "": "empty",
	} {
		_, err := Parse(expression, time.UTC)
		assert.ErrorContains(t, err, want, expression)
	}
}
