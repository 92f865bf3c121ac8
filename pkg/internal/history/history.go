// Package history reads the conversation out of the ledger: what a model is shown, a fork copies and a summary covers.
package history

import (
	"context"
	"slices"
	"strings"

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
func Read(ctx context.Context, records *ledger.Ledger, head session.Head, r Range) (_ []session.Entry, next int64, _ error) {
	f := &fold{Range: r, open: map[string]*session.EntryCall{}, accepted: map[int64]session.TurnAccepted{}}
	f.readAccepted = func(seq int64) (session.TurnAccepted, error) {
		return ledger.PayloadAt[session.TurnAccepted](ctx, records, head, seq)
	}
	f.readResult = func(finished session.ToolFinished) (session.Result, error) {
		return Result(ctx, records, head, finished)
	}
	for event, err := range records.Events(ctx, head, r.From, r.Through) {
		if err != nil {
			return nil, 0, err
		}
		before, settled := len(f.entries), len(f.open) == 0
		if err := f.add(event); err != nil {
			return nil, 0, err
		}
		if r.Limit > 0 && before >= r.Limit && len(f.entries) > before && settled {
			f.entries, next = f.entries[:before], event.Seq
			break
		}
	}
	var entries []session.Entry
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
	open     map[string]*session.EntryCall

	// started is the latest turn.started.
	started      session.Event
	accepted     map[int64]session.TurnAccepted
	readAccepted func(seq int64) (session.TurnAccepted, error)
	readResult   func(session.ToolFinished) (session.Result, error)
}

type growingEntry struct {
	session.Entry
	calls []*session.EntryCall
}

func (f *fold) add(event session.Event) error {
	data, err := event.Payload()
	switch data := data.(type) {
	case session.TurnAccepted:
		// Only the latest is kept, since a turn usually starts before the next is accepted.
		f.accepted = map[int64]session.TurnAccepted{event.Seq: data}
	case session.TurnStarted:
		f.started = event
		return f.addInput(event.Seq, data.InputSeq)
	case session.ModelResponded:
		f.speaking = f.push(session.Entry{Seq: event.Seq, Role: session.AssistantRole, Response: &data})
	case session.Message:
		if f.speaking != nil && f.speaking.Response == nil && len(f.speaking.calls) > 0 {
			f.speaking = nil
		}
		if strings.TrimSpace(data.Text) != "" {
			speaking := f.assistant(event.Seq)
			speaking.Content = append(speaking.Content, text(f.cut(data.Text))...)
		}
	case session.ToolRequested:
		call := &session.EntryCall{CallID: data.CallID, Name: data.Name, Arguments: data.Arguments, ProviderCallID: data.ProviderCallID}
		speaking := f.assistant(event.Seq)
		speaking.calls, f.open[call.CallID] = append(speaking.calls, call), call
	case session.ToolFinished:
		if call := f.open[data.CallID]; call != nil {
			data.Result, err = f.readResult(data)
			call.Outcome, call.Output = data.Outcome, f.cut(data.Output)
			if f.CutAt == 0 {
				call.Attachments = data.Attachments()
			}
			delete(f.open, data.CallID)
		}
		// A call that the gate refuses ends at once, ahead of the rest of its round.
		if f.speaking != nil && f.speaking.Response == nil && len(f.open) == 0 {
			f.speaking = nil
		}
	case session.TurnFailed:
		f.dropRefusedAttachments(event.TurnID, data.Error)
	case session.ContextAdded:
		for _, entry := range data.Messages {
			entry.Seq = event.Seq
			f.push(entry)
		}
	case session.HistoryCleared:
		f.entries, f.speaking = nil, nil
	case session.HistoryCompacted:
		return f.replaceWith(event.Seq, data)
	}
	return err
}

func (f *fold) push(entry session.Entry) *growingEntry {
	entry.Content, entry.Calls = append([]session.Part{}, entry.Content...), slices.Clone(entry.Calls)
	if f.CutAt > 0 && !entry.Summary {
		entry.Response = nil
		for i, part := range entry.Content {
			entry.Content[i] = session.Part{Type: part.Type, Text: f.cut(part.Text)}
		}
		for i, call := range entry.Calls {
			entry.Calls[i].Output, entry.Calls[i].Attachments = f.cut(call.Output), nil
		}
	}
	pushed := &growingEntry{Entry: entry}
	f.entries, f.speaking = append(f.entries, pushed), nil
	return pushed
}

func (f *fold) assistant(seq int64) *growingEntry {
	if f.speaking == nil {
		f.speaking = f.push(session.Entry{Seq: seq, Role: session.AssistantRole})
	}
	return f.speaking
}

func (f *fold) addInput(seq, acceptedSeq int64) (err error) {
	accepted, known := f.accepted[acceptedSeq]
	if !known {
		accepted, err = f.readAccepted(acceptedSeq)
	}
	if err == nil && accepted.Kind == session.MessageTurn {
		f.push(session.Entry{Seq: seq, Role: session.UserRole, Content: accepted.Input, OutputSchema: accepted.OutputSchema})
	}
	return err
}

// dropRefusedAttachments keeps an image or a document that a provider would not take from failing every later turn too.
func (f *fold) dropRefusedAttachments(turnID string, failure session.Failure) {
	last := len(f.entries) - 1
	if turnID != f.started.TurnID || last < 0 || f.entries[last].Seq != f.started.Seq ||
		failure.Code != session.CodeProvider && failure.Code != session.CodeContextLength {
		return
	}
	for i, part := range f.entries[last].Content {
		if part.Type != session.TextPart {
			f.entries[last].Content[i] = text("[" + part.Type + " that the model could not take]")[0]
		}
	}
}

func (f *fold) replaceWith(seq int64, compacted session.HistoryCompacted) error {
	f.entries = nil
	f.push(session.Entry{Seq: seq, Role: session.UserRole, Content: text(compacted.Summary), Summary: true})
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

func text(text string) []session.Part { return []session.Part{{Type: session.TextPart, Text: text}} }

// CloseCalls gives a result to each call that lacks one, as where a fork was cut in the middle of a turn.
func CloseCalls(entries []session.Entry) {
	unknown := session.Unknown("the conversation went on without its result")
	for _, entry := range entries {
		for i, call := range entry.Calls {
			if call.Outcome == "" {
				entry.Calls[i].Outcome, entry.Calls[i].Output = unknown.Outcome, unknown.Output
			}
		}
	}
}
