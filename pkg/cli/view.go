package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// maxResultRunes shortens a tool's result. Arguments are never shortened, since a person approves them.
const maxResultRunes = 200

// view shows a turn: the agent's text on one writer, and what happens around it on another.
type view struct {
	text, progress io.Writer
	// shown is what has been printed of the message being previewed.
	messageID string
	shown     []rune
	midLine   bool
}

func newView(text, progress io.Writer) *view { return &view{text: text, progress: progress} }

// delta prints only what continues the text so far. What it skips arrives with the whole message.
func (v *view) delta(delta ledger.Delta) {
	if v.messageID == "" && delta.Offset == 0 {
		v.messageID = delta.MessageID
	}
	if delta.MessageID == v.messageID && delta.Offset == len(v.shown) {
		v.shown, v.midLine = append(v.shown, []rune(delta.Text)...), true
		_, _ = io.WriteString(v.text, printable(delta.Text))
	}
}

func (v *view) endLine() {
	if v.midLine {
		_, _ = io.WriteString(v.text, "\n")
	}
	v.midLine = false
}

// event shows an event, and returns the turn's usage if the event gives it.
func (v *view) event(data session.Payload) (usage *session.Usage) {
	switch data := data.(type) {
	case session.Message:
		rest, continues := strings.CutPrefix(data.Text, string(v.shown))
		if !continues {
			v.endLine()
		}
		// A preview may run ahead of the events before its message, whose notes have then ended its line.
		if rest != "" || v.midLine {
			_, _ = fmt.Fprintln(v.text, printable(rest))
		}
		v.messageID, v.shown, v.midLine = "", nil, false
	case session.ToolRequested:
		v.note("tool call", "%s %s", data.Name, data.Arguments)
	case session.ApprovalRequested:
		v.note("approval", "needed for %s", strings.TrimSpace(data.CallID+" "+data.Title))
	case session.ApprovalResolved:
		v.note("approval", "%s, by %s", data.Decision, cmp.Or(data.Actor, string(data.Cause)))
	case session.ToolFinished:
		v.note("tool result", "%s: %.*s", data.Outcome, maxResultRunes, strings.TrimSpace(data.Output))
	case session.AgentExited:
		v.note("agent", "exited: %s", data.Reason)
	case session.ToolRetrying:
		v.note("tool retry", "attempt %d: %.*s", data.Attempt, maxResultRunes, strings.TrimSpace(data.Output))
	case session.ResultRequested:
		v.note("waiting", "for the result of %s", data.CallID)
	case session.ResolutionRequested:
		v.note("waiting", "for a person to say how %s ended", data.CallID)
	case session.TurnCompleted:
		usage = &data.Usage
	case session.TurnFailed:
		usage = &data.Usage
	case session.TurnCancelled:
		usage = &data.Usage
	case session.UsageRecorded:
		// Before the turn's end its usage is always pending, and the terminal event will repeat the figures.
		if data.Usage.Status != session.UsagePending {
			usage = &data.Usage
		}
	}
	if usage != nil {
		v.note("usage", "%s", describeUsage(*usage))
	}
	return usage
}

// note keeps to one line, so that no text from a model or a tool can pass for a line of Turnbook's.
func (v *view) note(label, format string, args ...any) {
	v.endLine()
	_, _ = fmt.Fprintf(v.progress, "  %-12s %s\n", label, strings.ReplaceAll(printable(fmt.Sprintf(format, args...)), "\n", `\n`))
}

func (v *view) ask(question string) { _, _ = io.WriteString(v.progress, "  "+printable(question)) }

func describeUsage(usage session.Usage) string {
	var figures []string
	for _, count := range []struct {
		label  string
		tokens *int64
	}{{"input", usage.Input}, {"cached", usage.CacheRead}, {"output", usage.Output}} {
		if count.tokens != nil {
			figures = append(figures, fmt.Sprint(*count.tokens, " ", count.label))
		}
	}
	if len(figures) == 0 {
		return string(usage.Status) + ": the provider has given no figure"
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
