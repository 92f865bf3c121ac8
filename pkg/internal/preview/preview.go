// Package preview turns deltas and whole messages into text that only ever needs appending.
package preview

import (
	"strings"
	"unicode/utf8"
)

// Text follows one message at a time. What it skips of any message comes with the whole of it.
type Text struct {
	messageID      string
	attempt, runes int
	shown          strings.Builder
}

// Delta reports whether a delta continues what has been shown.
func (t *Text) Delta(messageID string, attempt, offset int, text string) bool {
	if t.messageID == "" && offset == 0 {
		t.messageID = messageID
		t.attempt = attempt
	}
	if messageID != t.messageID || attempt != t.attempt || offset != t.runes {
		return false
	}
	t.runes += utf8.RuneCountInString(text)
	t.shown.WriteString(text)
	return true
}

// Whole returns what is left to show of a message. If the preview was of a try that was lost, that is all of it, anew.
func (t *Text) Whole(messageID, text string) (rest string, anew bool) {
	rest, continues := strings.CutPrefix(text, t.shown.String())
	anew = t.messageID != "" && (!continues || messageID != t.messageID)
	if anew {
		rest = text
	}
	*t = Text{}
	return rest, anew
}
