package cli

import (
	"fmt"
	"iter"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/turnbook/turnbook/pkg/client"
)

const (
	barWidth = 20
	// logProgressEvery keeps a log short, since it cannot redraw a line.
	logProgressEvery = 10 * time.Second
)

// showProgress draws a bar until a batch has ended.
func showProgress(out *os.File, updates iter.Seq2[client.Batch, error]) error {
	width, _, sizeErr := term.GetSize(int(out.Fd()))
	isTerminal := sizeErr == nil
	if isTerminal {
		defer func() { _, _ = fmt.Fprintln(out) }()
	}
	var loggedAt time.Time
	for batch, err := range updates {
		switch line := progressLine(batch); {
		case err != nil:
			return err
		case isTerminal && width > 1:
			// A line that wrapped could not be drawn over.
			_, _ = fmt.Fprintf(out, "\r%.*s\x1b[K", width-1, line)
		case isTerminal:
			_, _ = fmt.Fprintf(out, "\r%s\x1b[K", line)
		case isStill(batch) || time.Since(loggedAt) >= logProgressEvery:
			_, _ = fmt.Fprintln(out, line)
			loggedAt = time.Now()
		}
	}
	return nil
}

func isStill(batch client.Batch) bool { return batch.Counts.Queued+batch.Counts.Running == 0 }

func ended(counts client.BatchCounts) int { return counts.Completed + counts.Failed + counts.Cancelled }

func progressLine(batch client.Batch) string {
	counts := batch.Counts
	filled := barWidth * ended(counts) / max(1, counts.Total)
	line := fmt.Sprintf("  [%-*s] %d/%d", barWidth, strings.Repeat("#", filled), ended(counts), counts.Total)
	for _, part := range []struct {
		count int
		label string
	}{{counts.Failed, "failed"}, {counts.Cancelled, "cancelled"}, {counts.Waiting, "waiting (turnbook approvals)"}} {
		if part.count > 0 {
			line += fmt.Sprintf(", %d %s", part.count, part.label)
		}
	}
	if batch.Usage.CostUSD != nil {
		line += ", $" + *batch.Usage.CostUSD
	}
	return line
}
