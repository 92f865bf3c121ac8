package history

import (
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// dropTurnsFrom takes the turns from an event on out of the conversation. Their calls stay, as a note: a model that
// did not know of a refund would make it again.
func (b *builder) dropTurnsFrom(seq int64) {
	first := slices.IndexFunc(b.entries, func(entry *draftEntry) bool { return entry.acceptedSeq >= seq })
	if first < 0 {
		return
	}
	for _, entry := range b.entries[first:] {
		if entry.Summary || entry.isAdded {
			continue
		}
		var calls []event.EntryCall
		for _, call := range entry.calls {
			if call.Outcome != event.OutcomeDenied && call.Outcome != event.OutcomeCancelled {
				calls = append(calls, *call)
			}
		}
		// An empty message is left out at the end. Removing it now would move a page's boundary.
		*entry = draftEntry{Entry: event.Entry{Seq: entry.Seq, Role: event.UserRole}, isAdded: true}
		if calls != nil {
			entry.Note = true
			entry.Content = text(replacedCallsNote(calls))
		}
	}
}

func replacedCallsNote(calls []event.EntryCall) string {
	for i := range calls {
		calls[i].Output = shorten(calls[i].Output, FieldBytes)
	}
	return "An earlier answer was discarded, but these calls of it have already happened, so do not repeat them.\n" +
		strings.Join(Lines([]event.Entry{{Calls: calls}}), "")
}
