// Package preview turns deltas and whole messages into text that only ever needs appending.
package preview

import (
	"strings"
	"unicode/utf8"
)

// Text tracks what has been shown of one message at a time. Any delta that it skips is made up for by Whole.
type Text struct {
	messageID      string
	attempt, runes int
	shown          strings.Builder
}

// Delta reports whether a delta continues what has been shown, and if so records it as shown.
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

// Whole takes a finished message, and returns the part that has not been shown. If what was shown came from a failed
// attempt, it returns the whole text, and anew is true.
func (t *Text) Whole(messageID, text string) (rest string, anew bool) {
	rest, continues := strings.CutPrefix(text, t.shown.String())
	anew = t.messageID != "" && (!continues || messageID != t.messageID)
	if anew {
		rest = text
	}
	*t = Text{}
	return rest, anew
}
