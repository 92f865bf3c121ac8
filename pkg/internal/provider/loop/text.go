package loop

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// Piece is a piece of streamed text, still as a JSON string. A server may split a character's two \u escapes between
// pieces, so decoding each by itself would lose that character.
type Piece []byte

// UnmarshalJSON keeps a string as it is written, and ignores any other value.
func (p *Piece) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*p = append((*p)[:0], data...)
	}
	return nil
}

// firstHalf matches a whole string that ends with the first escape of a pair.
var firstHalf = regexp.MustCompile(`(?s)^"(?:[^\\]|\\.)*(\\u[dD][89abAB][[:xdigit:]]{2})"$`)

const escapeBytes = len(`\ud83d`)

// Text gathers streamed pieces.
type Text struct {
	whole strings.Builder
	// held is the first half of a character.
	held string
}

// Add appends a piece, counts it in its answer's size, and returns the text that it completes.
func (t *Text) Add(piece Piece, size *provider.AnswerSize) (added string) {
	if len(piece) <= len(`""`) {
		return ""
	}
	content := t.held + string(piece[1:len(piece)-1])
	t.held = ""
	if cut := len(content) - escapeBytes; cut >= 0 && content[cut] == '\\' && firstHalf.Match(piece) {
		t.held = content[cut:]
		content = content[:cut]
	}
	_ = json.Unmarshal([]byte(`"`+content+`"`), &added)
	t.whole.WriteString(added)
	size.Add(len(added))
	return added
}

func (t *Text) String() string { return t.whole.String() }
