package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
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
	// usagePending is set if the last usage that was shown was still pending.
	usagePending bool

	mu sync.Mutex
	// These say what the unfinished last line holds: the agent's text, a question, or the count of seconds waited.
	midLine, asking, waiting bool
	lastShown                time.Time
}

func newView(text, progress io.Writer) *view { return &view{text: text, progress: progress} }

// draw runs show under the lock, after it has erased the count of seconds waited.
func (v *view) draw(show func()) {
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
	v.draw(func() {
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
		v.status(label, "%s", detail)
	}
}

// describe summarises an event. The label is empty if the event is not shown in a turn's progress.
func describe(event client.Event) (label, detail string) {
	var more struct {
		CallID         string `json:"call_id"`
		ChildSessionID string `json:"child_session_id"`
		Attempt        int
		Output, Reason string
		Omissions      []struct {
			What string
			Seq  int64
		}
		Tools []struct{ Server, Tool, Reason string }
	}
	switch data := event.Payload().(type) {
	case client.Message:
		return "", shortened(data.Text)
	case client.ToolRequested:
		return "tool call", data.Name + " " + string(data.Arguments)
	case client.ApprovalRequested:
		if data.SessionID != "" {
			// A child's call has had no line of its own.
			data.Title = strings.TrimSpace(data.Title + " " + data.Name + " " + string(data.Arguments))
		}
		return "approval", "needed for " + strings.TrimSpace(data.ID+" "+data.Title) + conditions(client.Call(data))
	case client.ApprovalVoted:
		return "approval", fmt.Sprintf("vote by %s; %d more needed", cmp.Or(data.Actor, data.KeyID), data.VotesNeeded)
	case client.ApprovalEdited:
		return "edited", fmt.Sprintf("to %s, by %s", data.Arguments, cmp.Or(data.Actor, data.KeyID))
	case client.ApprovalResolved:
		return "approval", fmt.Sprintf("%s, by %s", data.Decision, cmp.Or(data.Actor, data.Cause))
	case client.ResultRequested:
		return "waiting", "for the result of " + data.ID
	case client.ToolFinished:
		return "tool result", data.Outcome + ": " + shortened(data.Output)
	case client.ModelFellBack:
		return "fallback", fmt.Sprintf("to %s, after: %s", data.To, data.Error.Message)
	case client.UsageRecorded:
		return "", describeUsage(data.Usage)
	case client.TurnEnded:
		return "usage", describeUsage(data.Usage)
	}
	_ = json.Unmarshal(event.Data, &more)
	switch event.Type {
	case "agent.exited":
		return "agent", "exited: " + more.Reason
	case "answer.rejected":
		return "sent back", shortened(more.Reason)
	case "history.omitted":
		var kinds []string
		for _, omission := range more.Omissions {
			if omission.What == "content" {
				omission.What = fmt.Sprint("content of event ", omission.Seq)
			}
			kinds = append(kinds, omission.What)
		}
		return "left out", fmt.Sprintf("%s, after: %s", strings.Join(slices.Compact(kinds), ", "), more.Reason)
	case "history.compacted":
		return "compacted", "the conversation was replaced by a summary"
	case "tools.omitted":
		var reasons []string
		for _, omitted := range more.Tools {
			reasons = append(reasons, cmp.Or(omitted.Tool, omitted.Server)+": "+omitted.Reason)
		}
		return "no tools", strings.Join(reasons, "; ")
	case "tool.started":
		if more.ChildSessionID != "" {
			return "child", more.ChildSessionID
		}
	case "tool.retrying":
		return "tool retry", fmt.Sprintf("attempt %d: %s", more.Attempt, shortened(more.Output))
	case "tool.checking":
		return "checking", "with the tool's own system how " + more.CallID + " ended"
	case "resolution.requested":
		return "waiting", "for a person to say how " + more.CallID + " ended"
	}
	return "", ""
}

// conditions is what an approver should know besides the arguments. It is empty, or starts with a separator.
func conditions(call client.Call) (text string) {
	if call.Approvers > 1 {
		text = fmt.Sprintf(" (%d of %d approvers)", len(call.Votes), call.Approvers)
	}
	if call.OverLimit != "" {
		text += ": " + call.OverLimit
	}
	return text
}

func shortened(text string) string {
	return fmt.Sprintf("%.*s", maxResultRunes, strings.TrimSpace(text))
}

// oneLine escapes line breaks and tabs, so that text from a model or a tool cannot fake a line or a column of output.
func oneLine(text string) string {
	return strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(printable(text))
}

// status prints one labelled line of progress.
func (v *view) status(label, format string, args ...any) {
	v.draw(func() {
		v.endLine()
		_, _ = fmt.Fprintf(v.progress, "  %-12s %s\n", label, oneLine(fmt.Sprintf(format, args...)))
	})
}

func (v *view) ask(question string) {
	v.draw(func() {
		v.endLine()
		v.asking = true
		_, _ = io.WriteString(v.progress, question)
	})
}

func (v *view) answered() { v.draw(func() { v.asking = false }) }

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
