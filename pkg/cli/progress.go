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

// progressBar is one line that is drawn again and again on a terminal, and now and then in a log.
type progressBar struct {
	out        *os.File
	width      int
	isTerminal bool
	loggedAt   time.Time
}

func newProgressBar(out *os.File) *progressBar {
	width, _, err := term.GetSize(int(out.Fd()))
	return &progressBar{out: out, width: width, isTerminal: err == nil}
}

// draw shows a line. A log gets one that is news at once.
func (p *progressBar) draw(line string, isNews bool) {
	switch {
	case p.isTerminal && p.width > 1:
		// A line that wrapped could not be drawn over.
		_, _ = fmt.Fprintf(p.out, "\r%.*s\x1b[K", p.width-1, line)
	case p.isTerminal:
		_, _ = fmt.Fprintf(p.out, "\r%s\x1b[K", line)
	case isNews || time.Since(p.loggedAt) >= logProgressEvery:
		_, _ = fmt.Fprintln(p.out, line)
		p.loggedAt = time.Now()
	}
}

func (p *progressBar) end() {
	if p.isTerminal {
		_, _ = fmt.Fprintln(p.out)
	}
}

func bar(done, total int) string {
	return fmt.Sprintf("  [%-*s] %d/%d", barWidth, strings.Repeat("#", barWidth*done/max(1, total)), done, total)
}

// showProgress draws a bar until a batch has ended.
func showProgress(out *os.File, updates iter.Seq2[client.Batch, error]) error {
	progress := newProgressBar(out)
	defer progress.end()
	for batch, err := range updates {
		if err != nil {
			return err
		}
		progress.draw(progressLine(batch), isStill(batch))
	}
	return nil
}

func isStill(batch client.Batch) bool { return batch.Counts.Queued+batch.Counts.Running == 0 }

func ended(counts client.BatchCounts) int { return counts.Completed + counts.Failed + counts.Cancelled }

func progressLine(batch client.Batch) string {
	counts := batch.Counts
	line := bar(ended(counts), counts.Total)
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
