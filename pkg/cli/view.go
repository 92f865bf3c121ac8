package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/turnbook/turnbook/pkg/client"
)

// maxResultRunes shortens a tool's result. Arguments are never shortened, since a person approves them.
const maxResultRunes = 200

// view shows a turn: the agent's text on one writer, and what happens around it on another.
type view struct {
	text, progress io.Writer
	// usagePending is about the last figure shown.
	usagePending bool

	mu sync.Mutex
	// midLine is set within the agent's text, asking within a question, and waiting within the waiting line.
	midLine, asking, waiting bool
	lastShown                time.Time
}

func newView(text, progress io.Writer) *view { return &view{text: text, progress: progress} }

func (v *view) showing(show func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.clearWaiting()
	show()
	v.lastShown = time.Now()
}

func (v *view) endLine() {
	if v.midLine {
		_, _ = io.WriteString(v.text, "\n")
	}
	v.midLine = false
}

func (v *view) update(update client.Update) {
	v.showing(func() {
		if update.Anew {
			v.endLine()
		}
		_, _ = io.WriteString(v.text, printable(update.Text))
		v.midLine = v.midLine || update.Text != ""
		if update.Type == "message" {
			v.endLine()
		}
	})
	if ended, is := update.Payload().(client.TurnEnded); is {
		v.usagePending = ended.Usage.Status == "pending"
	}
	if label, detail := describe(update.Event); label != "" {
		v.note(label, "%s", detail)
	}
}

// describe sums an event up. It has a label if it belongs in a turn's progress.
func describe(event client.Event) (label, detail string) {
	var more struct {
		CallID         string `json:"call_id"`
		Attempt        int
		Output, Reason string
	}
	switch data := event.Payload().(type) {
	case client.Message:
		return "", shortened(data.Text)
	case client.ToolRequested:
		return "tool call", data.Name + " " + string(data.Arguments)
	case client.ApprovalRequested:
		return "approval", "needed for " + strings.TrimSpace(data.ID+" "+data.Title)
	case client.ApprovalResolved:
		return "approval", fmt.Sprintf("%s, by %s", data.Decision, cmp.Or(data.Actor, data.Cause))
	case client.ResultRequested:
		return "waiting", "for the result of " + data.ID
	case client.ToolFinished:
		return "tool result", data.Outcome + ": " + shortened(data.Output)
	case client.UsageRecorded:
		return "", describeUsage(data.Usage)
	case client.TurnEnded:
		return "usage", describeUsage(data.Usage)
	}
	_ = json.Unmarshal(event.Data, &more)
	switch event.Type {
	case "agent.exited":
		return "agent", "exited: " + more.Reason
	case "tool.retrying":
		return "tool retry", fmt.Sprintf("attempt %d: %s", more.Attempt, shortened(more.Output))
	case "resolution.requested":
		return "waiting", "for a person to say how " + more.CallID + " ended"
	}
	return "", ""
}

func shortened(text string) string {
	return fmt.Sprintf("%.*s", maxResultRunes, strings.TrimSpace(text))
}

// oneLine is for text from a model or a tool, which must not pass for a line or a column of Turnbook's.
func oneLine(text string) string {
	return strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(printable(text))
}

func (v *view) note(label, format string, args ...any) {
	v.showing(func() {
		v.endLine()
		_, _ = fmt.Fprintf(v.progress, "  %-12s %s\n", label, oneLine(fmt.Sprintf(format, args...)))
	})
}

func (v *view) ask(question string) {
	v.showing(func() {
		v.endLine()
		v.asking = true
		_, _ = io.WriteString(v.progress, question)
	})
}

func (v *view) answered() { v.showing(func() { v.asking = false }) }

func describeUsage(usage client.Usage) string {
	var figures []string
	for _, count := range []struct {
		label  string
		tokens *int64
	}{{"input", usage.InputTokens}, {"cached", usage.CacheReadTokens}, {"output", usage.OutputTokens}} {
		if count.tokens != nil {
			figures = append(figures, fmt.Sprint(*count.tokens, " ", count.label))
		}
	}
	if len(figures) == 0 {
		return usage.Status + ": the provider has given no figure"
	}
	description := fmt.Sprintf("%s: %s tokens", usage.Status, strings.Join(figures, ", "))
	if usage.CostUSD != nil {
		description += ", $" + *usage.CostUSD
	}
	return description
}

// printable escapes the characters with which text could steer a terminal or reorder what it shows.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
