package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
)

func BenchmarkAPricedTurnAfter(b *testing.B) {
	run := func(b *testing.B, recent int, sections object) {
		const turns = 100
		sections["prices"] = object{"m": object{"input": 1.25, "cache_read": 0.125, "output": 10}}
		m := measureOn(b, map[string]backend{"support": {model: modelThatCalls(1), tool: refunding}}, sections)
		m.fill(recent, "support")
		m.each(turns, func() { m.turn(m.newSession(), "support", "Refund it") })

		bill, err := m.app.Usage(b.Context(), client.UsageQuery{})
		require.NoError(b, err)
		require.EqualValues(b, recent+turns, bill.Total.Turns)
		require.NotNil(b, bill.Total.CostUSD)
	}
	sizes := []int{200, 2000}
	atSizes(b, "turns with no budget", sizes, func(b *testing.B, recent int) { run(b, recent, object{}) })
	atSizes(b, "turns with a monthly budget", sizes, func(b *testing.B, recent int) {
		run(b, recent, object{"budget": object{"tenant_month_usd": 100}})
	})
}

func BenchmarkACompactedTurnOf(b *testing.B) {
	atSizes(b, "steps with 100 KB results", []int{19, 190}, func(b *testing.B, steps int) {
		// The model cannot count its steps in the request, since a summary replaces them.
		counter := &delay{}
		m := measureAgent(b, backend{
			model:    lightModel(func(chatRequest) int { return min(1, steps-counter.arrived()) }),
			tool:     counter.before(toolThatReturns(100_000)),
			settings: object{"context_tokens": 200_000},
		})
		used := m.each(1, func() { m.turn("long", "support", "Refund it") })

		ledger := m.export("long")
		require.Equal(b, steps, ledger.results)
		require.Positive(b, ledger.events["history.compacted"])
		b.ReportMetric(milliseconds(used)/float64(steps), "cpu-ms/step")
		b.ReportMetric(float64(ledger.events["history.compacted"]), "compactions")
	})
}

func BenchmarkAStepOf(b *testing.B) {
	run := func(b *testing.B, calls, resultBytes int, approval string) (approved int) {
		m := measureAgent(b, backend{
			model:    modelThatCalls(calls),
			tool:     toolThatReturns(resultBytes),
			settings: object{"approval": approval},
		})
		used := m.each(1, func() { approved = m.runAndApprove("wide") })

		ledger := m.export("wide")
		require.Equal(b, calls, ledger.results)
		require.Greater(b, ledger.bytes, calls*resultBytes)
		m.stop()
		b.ReportMetric(milliseconds(used)/float64(calls), "cpu-ms/call")
		b.ReportMetric(m.bytesIn(".turnbook/blobs")/float64(ledger.bytes), "blobs/export")
		b.ReportMetric(m.bytesIn(".turnbook")/float64(ledger.bytes), "disk/export")
		return approved
	}
	atSizes(b, "allowed calls", []int{100, 1000}, func(b *testing.B, calls int) { run(b, calls, 20, "allow") })
	atSizes(b, "approved calls", []int{100, 1000}, func(b *testing.B, calls int) {
		approved := run(b, calls, 20, "ask")
		require.Equal(b, calls, approved)
	})
	atSizes(b, "results of 1 MB", []int{4, 40}, func(b *testing.B, calls int) { run(b, calls, 1_000_000, "allow") })
}

// runAndApprove completes a turn, and allows each call that asks with a request of its own.
func (m *measured) runAndApprove(sessionID string) (approved int) {
	turn, err := m.app.Run(m.Context(), sessionID, textRequest())
	for err == nil && turn.Status == client.Waiting {
		for _, call := range turn.Pending {
			_, err := m.app.Answer(m.Context(), sessionID, call.ID, client.Answer{Decision: client.Allow})
			require.NoError(m, err)
			approved++
		}
		turn, err = m.app.Wait(m.Context(), turn)
	}
	require.NoError(m, err)
	require.Equal(m, client.Completed, turn.Status, turn.Error)
	return approved
}

// bytesIn adds up the files below a folder of the shell's.
func (m *measured) bytesIn(folder string) (total float64) {
	err := filepath.Walk(filepath.Join(m.shell.dir, folder), func(_ string, file fs.FileInfo, err error) error {
		if err == nil && !file.IsDir() {
			total += float64(file.Size())
		}
		return err
	})
	// The server makes a folder only when it has something to put there.
	if !errors.Is(err, fs.ErrNotExist) {
		require.NoError(m, err)
	}
	return total
}

// exported sums up a session's export.
type exported struct {
	bytes, largestEvent int
	// events counts by type, and results counts the calls that ended well.
	events  map[string]int
	results int
}

func (m *measured) export(sessionID string) exported {
	var lines bytes.Buffer
	require.NoError(m, m.app.Export(m.Context(), sessionID, &lines))
	ledger := exported{bytes: lines.Len(), events: map[string]int{}}
	for line := range bytes.Lines(lines.Bytes()) {
		var event client.Event
		require.NoError(m, json.Unmarshal(line, &event))
		ledger.events[event.Type]++
		ledger.largestEvent = max(ledger.largestEvent, len(line))
		if finished, isResult := event.Payload().(client.ToolFinished); isResult && finished.Outcome == "ok" {
			ledger.results++
		}
	}
	return ledger
}

func BenchmarkWaitingOnAModelWith(b *testing.B) {
	atSizes(b, "turns", []int{205, 2048}, func(b *testing.B, turns int) {
		silent := hang()
		m := measureAgent(b, backend{model: silent.before(modelThatCalls(0))})
		// With many tenants, none has more turns than its share of the workers.
		const turnsOfATenant, period = 64, 15 * time.Second
		for sent := 0; sent < turns; sent += turnsOfATenant {
			m.sendTurns(min(turnsOfATenant, turns-sent), fmt.Sprint("tenant", sent), "support")
		}
		m.settle(silent.arrived)
		used := m.each(1, func() { time.Sleep(period) })

		calls := silent.count()
		require.Equal(b, calls.arrived, calls.held, "a model call was given up")
		require.Greater(b, calls.held, turns/2, "most turns never reached the model")
		b.ReportMetric(100*used.Seconds()/period.Seconds(), "%core")
		b.ReportMetric(float64(calls.held), "waiting")
	})
}
