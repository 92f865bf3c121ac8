package cli

import (
	"bufio"
	"context"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

// maxTerminalLine is near where Linux silently cuts a typed line.
const maxTerminalLine = 4090

func atTerminal() bool { return term.IsTerminal(int(os.Stdin.Fd())) }

// typedLines is read on a goroutine of its own, so that an interrupt is noticed at a prompt.
var typedLines = sync.OnceValue(func() <-chan string {
	lines := make(chan string)
	go func() {
		defer close(lines)
		in := bufio.NewReader(os.Stdin)
		for {
			line, err := in.ReadString('\n')
			if line != "" {
				lines <- strings.TrimSpace(line)
			}
			if err != nil {
				return
			}
		}
	}()
	return lines
})

// discardTypedLines drops the lines that were typed before a question, so that they are not taken as its answer.
func discardTypedLines() (dropped bool) {
	for {
		select {
		case _, open := <-typedLines():
			if !open {
				return dropped
			}
			dropped = true
		case <-time.After(50 * time.Millisecond):
			return dropped
		}
	}
}

func readLine(ctx context.Context) (string, error) {
	select {
	case line, open := <-typedLines():
		if !open {
			return "", io.EOF
		}
		return line, nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
