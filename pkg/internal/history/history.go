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
	// From and Through are the first and last events to read. Current gives the range of the whole conversation.
	From, Through int64
	// Limit, if set, is about how many messages to read. A message is never separated from its calls' results.
	Limit int
	// MaxBytes, if set, ends the reading before the message that would pass it, unless that is the first.
	MaxBytes int
	// CutAt, if set, shortens each text as it is read, and leaves out attachments and raw outputs.
	CutAt int
	// ForModel, if set, leaves out what providers have refused. It is the ModelKey of the model that will be asked, or
	// AnyModel.
	ForModel string
}

// AnyModel leaves out only what no model is sent.
const AnyModel = "*"

// Current is the whole conversation as it stood at an event.
func Current(head session.Head, through int64) Range {
	if through < head.HistoryFrom {
		return Range{From: 1, Through: through}
	}
	return Range{From: head.HistoryFrom, Through: through}
}

// Read returns the messages in a range, and the event to go on from if a limit ended the reading.
// Reasoning, and turns that never started, are not part of a conversation.
func Read(ctx context.Context, records *ledger.Reader, r Range) (_ []event.Entry, next int64, _ error) {
	b := &builder{Range: r, open: map[string]*event.EntryCall{}}
	b.readAccepted = func(seq int64) (event.TurnAccepted, error) {
		return ledger.PayloadAt[event.TurnAccepted](ctx, records, seq)
	}
	b.readResult = func(finished event.ToolFinished) (event.Result, error) { return Result(ctx, records, finished) }
	// The reading may end before the message at cutIndex, which began at the event cutSeq.
	var cutIndex int
	var cutSeq int64
	for ev, err := range records.Events(ctx, r.From, r.Through) {
		if err != nil {
			return nil, 0, err
		}
		before := len(b.entries)
		settled := len(b.open) == 0
		if err := b.add(ev); err != nil {
			return nil, 0, err
		}
		if len(b.entries) > before && settled {
			cutIndex = before
			cutSeq = ev.Seq
		}
		if r.Limit > 0 && cutIndex >= r.Limit || r.MaxBytes > 0 && cutIndex > 0 && b.bytes > r.MaxBytes {
			b.entries = b.entries[:cutIndex]
			next = cutSeq
			break
		}
	}
	entries := make([]event.Entry, 0, len(b.entries))
	for _, entry := range b.entries {
		if len(entry.Content)+len(entry.Calls)+len(entry.calls) == 0 {
			continue
		}
		for _, call := range entry.calls {
			entry.Calls = append(entry.Calls, *call)
		}
		entries = append(entries, entry.Entry)
	}
	return Omit(entries, b.omissions), next, nil
}

// ForModel returns the messages in a range as a model is sent them. modelKey is a ModelKey, or AnyModel.
func ForModel(ctx context.Context, records *ledger.Reader, r Range, modelKey string) ([]event.Entry, error) {
	r.ForModel = modelKey
	entries, _, err := Read(ctx, records, r)
	closeCalls(entries)
	return entries, err
}

// builder turns events into messages, one event at a time.
type builder struct {
	Range
	entries []*draftEntry
	// current is the assistant's message that further text and calls belong to.
	current   *draftEntry
	open      map[string]*event.EntryCall
	omissions []event.Omission
	// bytes is about the size of the messages as JSON.
	bytes int

	// started is the latest turn.started, and accepted the latest turn.accepted, which is usually that of the next turn.
	started, accepted ledger.Decoded
	readAccepted      func(seq int64) (event.TurnAccepted, error)
	readResult        func(event.ToolFinished) (event.Result, error)
}

type draftEntry struct {
	event.Entry
	calls []*event.EntryCall
	// isAdded means that the message is from no turn.
	isAdded bool
	// acceptedSeq is set for a turn's input.
	acceptedSeq int64
}

func (b *builder) add(ev ledger.Decoded) (err error) {
	if b.MaxBytes > 0 && isShown(ev.Payload) {
		b.bytes += ev.Bytes
	}
	switch data := ev.Payload.(type) {
	case event.TurnAccepted:
		b.accepted = ev
	case event.TurnStarted:
		b.started = ev
		return b.addInput(ev, data.InputSeq)
	case event.ModelResponded:
		b.current = b.push(event.Entry{Seq: ev.Seq, Role: event.AssistantRole, Response: &data, Refused: data.Refused})
	case event.Message:
		if b.current != nil && b.current.Response == nil && len(b.current.calls) > 0 {
			b.current = nil
		}
		if strings.TrimSpace(data.Text) != "" {
			current := b.assistant(ev.Seq)
			current.Content = append(current.Content, text(b.cut(data.Text))...)
		}
	case event.ToolRequested:
		call := &event.EntryCall{
			CallID:         data.CallID,
			Name:           data.Name,
			Arguments:      data.ForModel(),
			ProviderCallID: data.ProviderCallID,
		}
		current := b.assistant(ev.Seq)
		current.calls = append(current.calls, call)
		b.open[call.CallID] = call
	case event.ToolFinished:
		if call := b.open[data.CallID]; call != nil {
			data.Result, err = b.readResult(data)
			call.Outcome = data.Outcome
			call.Output = b.cut(data.Output)
			if b.CutAt == 0 {
				call.Attachments = data.Attachments()
			}
			delete(b.open, data.CallID)
		}
		// A call that the gate refuses ends at once, ahead of the rest of its round.
		if b.current != nil && b.current.Response == nil && len(b.open) == 0 {
			b.current = nil
		}
	case event.TurnFailed:
		b.dropRefusedAttachments(ev.TurnID, data.Error)
	case event.TurnCompleted:
		// A hosted provider's refusal, and any in format 1, shows only here.
		if b.current != nil && len(b.current.calls) == 0 {
			b.current.Refused = data.StopReason == event.RefusalStop
		}
	case event.AnswerRejected:
		b.push(event.Entry{Seq: ev.Seq, Role: event.UserRole, Content: text(data.Reason), Note: true, TurnID: ev.TurnID})
	case event.HistoryOmitted:
		b.noteOmissions(data)
	case event.ContextAdded:
		for _, entry := range data.Messages {
			entry.Seq = ev.Seq
			b.push(entry).isAdded = true
		}
	case event.HistoryCleared:
		b.entries = nil
		b.current = nil
	case event.HistoryCompacted:
		return b.replaceWith(ev, data)
	}
	return err
}

// isShown reports whether most of an event ends up in a message.
func isShown(data event.Payload) bool {
	switch data.(type) {
	case event.Message, event.ToolRequested, event.ToolFinished, event.ContextAdded, event.HistoryCompacted:
		return true
	default:
		return false
	}
}

// push copies what may be edited, since the payloads are shared.
func (b *builder) push(entry event.Entry) *draftEntry {
	entry.Content = append([]event.Part{}, entry.Content...)
	entry.Calls = slices.Clone(entry.Calls)
	if b.CutAt > 0 && !entry.Summary {
		entry.Response = nil
		entry.Context = b.cut(entry.Context)
		entry.Content = withFileNames(entry.Content)
		for i, part := range entry.Content {
			entry.Content[i] = event.Part{Type: part.Type, Text: b.cut(part.Text)}
		}
		for i, call := range entry.Calls {
			entry.Calls[i].Output = b.cut(call.Output)
			entry.Calls[i].Attachments = nil
		}
	}
	pushed := &draftEntry{Entry: entry}
	b.entries = append(b.entries, pushed)
	b.current = nil
	return pushed
}

func (b *builder) assistant(seq int64) *draftEntry {
	if b.current == nil {
		b.current = b.push(event.Entry{Seq: seq, Role: event.AssistantRole})
	}
	return b.current
}

func (b *builder) addInput(at ledger.Decoded, acceptedSeq int64) (err error) {
	accepted, _ := b.accepted.Payload.(event.TurnAccepted)
	if b.accepted.Seq != acceptedSeq {
		accepted, err = b.readAccepted(acceptedSeq)
	}
	b.bytes += accepted.InputBytes()
	if err != nil || accepted.Kind != event.MessageTurn {
		return err
	}
	if accepted.ReplacesSeq > 0 {
		b.dropTurnsFrom(accepted.ReplacesSeq)
	}
	input := b.push(event.Entry{
		Seq:          at.Seq,
		Role:         event.UserRole,
		Content:      accepted.Input,
		Context:      accepted.Context,
		OutputSchema: accepted.OutputSchema,
		TurnID:       at.TurnID,
	})
	input.acceptedSeq = acceptedSeq
	return nil
}

func (b *builder) noteOmissions(omitted event.HistoryOmitted) {
	for _, omission := range omitted.Omissions {
		forEveryModel := omission.What == event.OmitContent
		if b.ForModel != "" && (forEveryModel || omitted.ModelKey == b.ForModel) {
			b.omissions = append(b.omissions, omission)
		}
	}
}

// dropRefusedAttachments replaces the images and documents of an input that the provider refused. Sending them again
// would fail every later turn too.
func (b *builder) dropRefusedAttachments(turnID string, failure event.Failure) {
	last := len(b.entries) - 1
	if turnID != b.started.TurnID || last < 0 || b.entries[last].Seq != b.started.Seq ||
		failure.Code != event.CodeProvider && failure.Code != event.CodeContextLength {
		return
	}
	b.entries[last].Content = withoutAttachments(b.entries[last].Content)
}

func (b *builder) replaceWith(at ledger.Decoded, compacted event.HistoryCompacted) error {
	b.entries = nil
	b.push(event.Entry{Seq: at.Seq, Role: event.UserRole, Content: text(compacted.Summary), Summary: true})
	if compacted.InputSeq == 0 {
		return nil
	}
	err := b.addInput(at, compacted.InputSeq)
	if compacted.MidTurn {
		slices.Reverse(b.entries)
	}
	return err
}

func (b *builder) cut(text string) string { return shorten(text, b.CutAt) }

func shorten(text string, limit int) string {
	if limit == 0 || len(text) <= limit {
		return text
	}
	return plainjson.Cut(text, limit) + " [cut]"
}

func text(text string) []event.Part { return []event.Part{{Type: event.TextPart, Text: text}} }

// closeCalls gives a result to each call that lacks one, as where a fork was cut in the middle of a turn.
func closeCalls(entries []event.Entry) {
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
