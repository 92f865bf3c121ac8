// Package history reads the conversation out of the ledger: what a model is shown, a fork copies and a summary covers.
package history

import (
	"context"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Range selects part of a conversation.
type Range struct {
	// From is the first event to read. It must not come after the clear or compaction that applies at Through, unless
	// only a part is wanted.
	From, Through int64
	// Limit, if set, ends the reading at the first event that adds messages once there are so many.
	Limit int
	// CutAt, if set, shortens each text as it is read, and leaves out attachments and raw outputs.
	CutAt int
}

// Current is the whole conversation as it stood at an event.
func Current(head session.Head, through int64) Range {
	if through < head.HistoryFrom {
		return Range{From: 1, Through: through}
	}
	return Range{From: head.HistoryFrom, Through: through}
}

// Read returns the messages in a range, and the event to go on from if Limit ended the reading.
// Reasoning, and turns that never started, are not part of a conversation.
func Read(
	ctx context.Context,
	records *ledger.Ledger,
	head session.Head,
	r Range,
) (_ []event.Entry, next int64, _ error) {
	f := &fold{Range: r, open: map[string]*event.EntryCall{}, accepted: map[int64]event.TurnAccepted{}}
	f.readAccepted = func(seq int64) (event.TurnAccepted, error) {
		return ledger.PayloadAt[event.TurnAccepted](ctx, records, head, seq)
	}
	f.readResult = func(finished event.ToolFinished) (event.Result, error) {
		return Result(ctx, records, head, finished)
	}
	for ev, err := range records.Events(ctx, head, r.From, r.Through) {
		if err != nil {
			return nil, 0, err
		}
		before := len(f.entries)
		settled := len(f.open) == 0
		if err := f.add(ev); err != nil {
			return nil, 0, err
		}
		if r.Limit > 0 && before >= r.Limit && len(f.entries) > before && settled {
			f.entries = f.entries[:before]
			next = ev.Seq
			break
		}
	}
	var entries []event.Entry
	for _, entry := range f.entries {
		if len(entry.Content)+len(entry.Calls)+len(entry.calls) == 0 {
			continue
		}
		for _, call := range entry.calls {
			entry.Calls = append(entry.Calls, *call)
		}
		entries = append(entries, entry.Entry)
	}
	return entries, next, nil
}

type fold struct {
	Range
	entries []*growingEntry
	// speaking is the assistant's message that further text and calls belong to.
	speaking *growingEntry
	open     map[string]*event.EntryCall

	// started is the latest turn.started.
	started      event.Event
	accepted     map[int64]event.TurnAccepted
	readAccepted func(seq int64) (event.TurnAccepted, error)
	readResult   func(event.ToolFinished) (event.Result, error)
}

type growingEntry struct {
	event.Entry
	calls []*event.EntryCall
}

func (f *fold) add(ev event.Event) error {
	data, err := ev.Payload()
	switch data := data.(type) {
	case event.TurnAccepted:
		// Only the latest is kept, since a turn usually starts before the next is accepted.
		f.accepted = map[int64]event.TurnAccepted{ev.Seq: data}
	case event.TurnStarted:
		f.started = ev
		return f.addInput(ev.Seq, data.InputSeq)
	case event.ModelResponded:
		f.speaking = f.push(event.Entry{Seq: ev.Seq, Role: event.AssistantRole, Response: &data})
	case event.Message:
		if f.speaking != nil && f.speaking.Response == nil && len(f.speaking.calls) > 0 {
			f.speaking = nil
		}
		if strings.TrimSpace(data.Text) != "" {
			speaking := f.assistant(ev.Seq)
			speaking.Content = append(speaking.Content, text(f.cut(data.Text))...)
		}
	case event.ToolRequested:
		call := &event.EntryCall{
			CallID:         data.CallID,
			Name:           data.Name,
			Arguments:      data.Arguments,
			ProviderCallID: data.ProviderCallID,
		}
		speaking := f.assistant(ev.Seq)
		speaking.calls = append(speaking.calls, call)
		f.open[call.CallID] = call
	case event.ToolFinished:
		if call := f.open[data.CallID]; call != nil {
			data.Result, err = f.readResult(data)
			call.Outcome = data.Outcome
			call.Output = f.cut(data.Output)
			if f.CutAt == 0 {
				call.Attachments = data.Attachments()
			}
			delete(f.open, data.CallID)
		}
		// A call that the gate refuses ends at once, ahead of the rest of its round.
		if f.speaking != nil && f.speaking.Response == nil && len(f.open) == 0 {
			f.speaking = nil
		}
	case event.TurnFailed:
		f.dropRefusedAttachments(ev.TurnID, data.Error)
	case event.ContextAdded:
		for _, entry := range data.Messages {
			entry.Seq = ev.Seq
			f.push(entry)
		}
	case event.HistoryCleared:
		f.entries = nil
		f.speaking = nil
	case event.HistoryCompacted:
		return f.replaceWith(ev.Seq, data)
	}
	return err
}

func (f *fold) push(entry event.Entry) *growingEntry {
	entry.Content, entry.Calls = append([]event.Part{}, entry.Content...), slices.Clone(entry.Calls)
	if f.CutAt > 0 && !entry.Summary {
		entry.Response = nil
		for i, part := range entry.Content {
			entry.Content[i] = event.Part{Type: part.Type, Text: f.cut(part.Text)}
		}
		for i, call := range entry.Calls {
			entry.Calls[i].Output = f.cut(call.Output)
			entry.Calls[i].Attachments = nil
		}
	}
	pushed := &growingEntry{Entry: entry}
	f.entries = append(f.entries, pushed)
	f.speaking = nil
	return pushed
}

func (f *fold) assistant(seq int64) *growingEntry {
	if f.speaking == nil {
		f.speaking = f.push(event.Entry{Seq: seq, Role: event.AssistantRole})
	}
	return f.speaking
}

func (f *fold) addInput(seq, acceptedSeq int64) (err error) {
	accepted, known := f.accepted[acceptedSeq]
	if !known {
		accepted, err = f.readAccepted(acceptedSeq)
	}
	if err == nil && accepted.Kind == event.MessageTurn {
		f.push(event.Entry{Seq: seq, Role: event.UserRole, Content: accepted.Input, OutputSchema: accepted.OutputSchema})
	}
	return err
}

// dropRefusedAttachments keeps an image or a document that a provider would not take from failing every later turn too.
func (f *fold) dropRefusedAttachments(turnID string, failure event.Failure) {
	last := len(f.entries) - 1
	if turnID != f.started.TurnID || last < 0 || f.entries[last].Seq != f.started.Seq ||
		failure.Code != event.CodeProvider && failure.Code != event.CodeContextLength {
		return
	}
	for i, part := range f.entries[last].Content {
		if part.Type != event.TextPart {
			f.entries[last].Content[i] = text("[" + part.Type + " that the model could not take]")[0]
		}
	}
}

func (f *fold) replaceWith(seq int64, compacted event.HistoryCompacted) error {
	f.entries = nil
	f.push(event.Entry{Seq: seq, Role: event.UserRole, Content: text(compacted.Summary), Summary: true})
	if compacted.InputSeq == 0 {
		return nil
	}
	err := f.addInput(seq, compacted.InputSeq)
	if compacted.MidTurn {
		slices.Reverse(f.entries)
	}
	return err
}

func (f *fold) cut(text string) string { return shorten(text, f.CutAt) }

func shorten(text string, limit int) string {
	if limit == 0 || len(text) <= limit {
		return text
	}
	return plainjson.Cut(text, limit) + " [cut]"
}

func text(text string) []event.Part { return []event.Part{{Type: event.TextPart, Text: text}} }

// CloseCalls gives a result to each call that lacks one, as where a fork was cut in the middle of a turn.
func CloseCalls(entries []event.Entry) {
	unknown := event.UnknownResult("the conversation went on without its result")
	for _, entry := range entries {
		for i, call := range entry.Calls {
			if call.Outcome == "" {
				entry.Calls[i].Outcome = unknown.Outcome
				entry.Calls[i].Output = unknown.Output
			}
		}
	}
}
