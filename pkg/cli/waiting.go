package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/turnbook/turnbook/pkg/internal/engine"
)

const (
	waitingAfter = time.Second
	// askWhyEvery is how often to ask the server why a silent turn is slow.
	askWhyEvery = 3 * time.Second
)

// showWaiting says why nothing is happening, until stop is called. A terminal also gets a line that counts the seconds.
func (v *view) showWaiting(ctx context.Context, why func(context.Context) string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	v.draw(func() {})
	var running sync.WaitGroup
	every := func(period time.Duration, do func()) {
		running.Go(func() {
			for engine.Sleep(ctx, period) == nil {
				do()
			}
		})
	}
	lastReason := ""
	every(askWhyEvery, func() {
		if v.silence() < askWhyEvery/2 {
			return
		}
		if reason := why(ctx); reason != "" && reason != lastReason && v.silence() > 0 {
			v.status("waiting", "%s", reason)
			lastReason = reason
		}
	})
	if file, isFile := v.progress.(*os.File); isFile && term.IsTerminal(int(file.Fd())) {
		every(waitingAfter/4, v.drawWaiting)
	}
	return func() {
		cancel()
		running.Wait()
		v.draw(v.endLine)
	}
}

// silence is how long ago something was last shown. It is 0 while a person is being asked a question.
func (v *view) silence() time.Duration {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.asking {
		return 0
	}
	return time.Since(v.lastShown)
}

func (v *view) drawWaiting() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if silence := time.Since(v.lastShown); silence >= waitingAfter && !v.midLine && !v.asking {
		v.waiting = true
		_, _ = fmt.Fprintf(v.progress, "\r  %-12s %s ", "working", silence.Truncate(time.Second))
	}
}

func (v *view) clearWaiting() {
	if v.waiting {
		_, _ = io.WriteString(v.progress, "\r"+strings.Repeat(" ", 24)+"\r")
	}
	v.waiting = false
}
