package history

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// Omit returns a conversation without some things. It does not change the one that it is given.
func Omit(entries []event.Entry, omissions []event.Omission) []event.Entry {
	if len(omissions) == 0 {
		return entries
	}
	entries = slices.Clone(entries)
	for _, omission := range omissions {
		if i, found := Locate(entries, omission); found {
			entries[i] = omitFrom(entries[i], omission)
		}
	}
	return entries
}

// Locate finds the message that an omission is about. A compaction may have taken it out of the conversation.
func Locate(entries []event.Entry, omission event.Omission) (_ int, found bool) {
	i := firstWithSeq(entries, omission.Seq) + omission.Index
	return i, i < len(entries) && entries[i].Seq == omission.Seq
}

// OmissionAt names something in message i.
func OmissionAt(entries []event.Entry, i int, what event.Omittable) event.Omission {
	return event.Omission{What: what, Seq: entries[i].Seq, Index: i - firstWithSeq(entries, entries[i].Seq)}
}

func firstWithSeq(entries []event.Entry, seq int64) int {
	i, _ := slices.BinarySearchFunc(entries, seq, func(e event.Entry, seq int64) int { return cmp.Compare(e.Seq, seq) })
	return i
}

func omitFrom(entry event.Entry, omission event.Omission) event.Entry {
	entry.Calls = slices.Clone(entry.Calls)
	if omission.CallID != "" {
		for i, call := range entry.Calls {
			if call.CallID == omission.CallID {
				entry.Calls[i] = omitFromResult(call, omission.What)
			}
		}
		return entry
	}
	entry.Omitted = append(slices.Clip(entry.Omitted), omission.What)
	switch omission.What {
	case event.OmitAttachments:
		entry.Content = withoutAttachments(entry.Content)
	case event.OmitContent:
		entry.Content = text("[This message is left out, because the provider refused it.]")
		entry.Context = ""
		entry.OutputSchema = nil
		entry.Response = nil
		for i := range entry.Calls {
			entry.Calls[i].Arguments = json.RawMessage("{}")
		}
	}
	return entry
}

func omitFromResult(call event.EntryCall, what event.Omittable) event.EntryCall {
	call.Attachments = nil
	call.Output = WithoutAttachments(call.Output)
	if what == event.OmitContent {
		call.Omitted = true
		// The outcome stays, or the model might repeat a call that has taken effect.
		call.Output = "[The call ended with the outcome " + string(call.Outcome) +
			". Its output is left out, because the provider refused it. Do not repeat the call to get it.]"
	}
	return call
}

// WithoutAttachments is a result's text for a model that would not take its images or documents.
func WithoutAttachments(output string) string {
	return output + "\n[The provider would not take this result's attachments.]"
}

func withoutAttachments(parts []event.Part) []event.Part {
	parts = slices.Clone(parts)
	for i, part := range parts {
		if part.Type != event.TextPart {
			parts[i] = text("[" + part.Type + " that the model could not take]")[0]
		}
	}
	return parts
}

// LastAnswer is the index of the model's last answer that was no refusal, or -1. The provider took all that came
// before it.
func LastAnswer(entries []event.Entry) int {
	for i, entry := range slices.Backward(entries) {
		if entry.Role == event.AssistantRole && !entry.Refused {
			return i
		}
	}
	return -1
}

// Suspects lists, oldest first, what the provider has not yet been seen to take: each result of the last answer's
// calls, and each later message. Omitting any one item of the list leaves one of those out. The turn's own input is no
// suspect, since the turn cannot go on without it.
func Suspects(entries []event.Entry, turnID string) (suspects [][]event.Omission) {
	last := LastAnswer(entries)
	if last >= 0 {
		for _, call := range entries[last].Calls {
			result := OmissionAt(entries, last, event.OmitContent)
			result.CallID = call.CallID
			if !call.Omitted {
				suspects = append(suspects, []event.Omission{result})
			}
		}
	}
	for i := last + 1; i < len(entries); i++ {
		message := OmissionAt(entries, i, event.OmitContent)
		switch entry := entries[i]; {
		case entry.TurnID == turnID, slices.Contains(entry.Omitted, event.OmitContent):
		case entry.Refused && len(suspects) > 0:
			// The start of a refused answer goes with what it answered.
			suspects[len(suspects)-1] = append(suspects[len(suspects)-1], message)
		default:
			suspects = append(suspects, []event.Omission{message})
		}
	}
	return suspects
}

// PassedOver lists what was still a suspect when a later turn was answered, such as the input of a cancelled turn. A
// provider that keeps the conversation itself may never have got those.
func PassedOver(entries []event.Entry) (omissions []event.Omission) {
	for i := 1; i < len(entries); i++ {
		isAnswer := entries[i].Role == event.AssistantRole && !entries[i].Refused
		if input := entries[i-1]; isAnswer && input.Role == event.UserRole {
			omissions = append(omissions, slices.Concat(Suspects(entries[:i-1], input.TurnID)...)...)
		}
	}
	return omissions
}

// maxCallsInNote bounds LossNote. The newest calls are the ones that a model might repeat.
const maxCallsInNote = 20

// LossNote says that a summary does not cover all of a conversation. It lists the calls, so that the model does not
// make one again. It has none of their arguments or outputs, since those may be what was refused.
func LossNote(entries []event.Entry) string {
	var calls []string
	for _, entry := range entries {
		for _, call := range entry.Calls {
			calls = append(calls, shorten(call.Name, 64)+" ("+string(call.Outcome)+")")
		}
	}
	note := "[Part of the conversation could not be summarized, and is left out."
	if len(calls) > 0 {
		note += " The latest tool calls, with their outcomes, were: " +
			strings.Join(calls[max(0, len(calls)-maxCallsInNote):], ", ") + ". Do not repeat them."
	}
	return note + "]"
}
