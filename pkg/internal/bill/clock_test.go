package bill_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Each synctest bubble starts at the same time, so a later bubble on the same store is a clock that was set back.
func TestUsageAfterTheClockJumpsAheadAndBackIsInThePresentReport(t *testing.T) {
	for _, jump := range []time.Duration{5 * time.Hour, 3 * day, 366 * day} {
		t.Run(fmt.Sprint(jump), func(t *testing.T) {
			dir := t.TempDir()
			var turns []*hostedTurn
			spendAt := func(at time.Duration, tokens, wantSoFar int64) {
				synctest.Test(t, func(t *testing.T) {
					time.Sleep(at)
					b, end := openBooks(t, dir)
					defer end()
					b.turns = turns
					b.runTurn(t, fmt.Sprint("user", tokens), func(turn *hostedTurn) usage.Reading { return turn.says(tokens) })
					turns = b.turns
					for range 2 {
						time.Sleep(10 * time.Minute)
						report := b.report(t, bill.Span{To: time.Now()})
						require.Len(t, report, 1)
						assert.Equal(t, wantSoFar, *report[0].Tokens.Output)
						month, _, err := bill.MonthSpent(t.Context(), b.DB, tenant)
						require.NoError(t, err)
						assert.GreaterOrEqual(t, *month.Tokens.Output, tokens)
						require.NoError(t, bill.RollUp(t.Context(), b.DB, tenant))
					}
				})
			}
			spendAt(time.Hour, 1, 1)
			spendAt(jump, 10, 11)
			spendAt(2*time.Hour, 100, 101)
			// Time catches up with the row that was written during the jump.
			spendAt(jump-time.Hour, 1000, 1101)
			spendAt(jump+time.Hour, 10_000, 11_111)
		})
	}
}
