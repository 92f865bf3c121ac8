package mcptool

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/tool/output"
)

// withStructured adds a result's structured content to its pieces, unless a text among them already has the same data.
func withStructured(pieces []output.Piece, result json.RawMessage) []output.Piece {
	var written struct{ StructuredContent json.RawMessage }
	_ = json.Unmarshal(result, &written)
	// Writing it anew undoes needless escapes, which would hide text from redaction.
	data, err := plainjson.Ordered(written.StructuredContent)
	if err != nil || string(data) == "null" {
		return pieces
	}
	sorted, err := plainjson.Canonical(data)
	isRepeat := func(piece output.Piece) bool { return repeats(piece.Text, sorted) }
	if err == nil && slices.ContainsFunc(pieces, isRepeat) {
		return pieces
	}
	return append(pieces, output.Text(string(data)))
}

// repeats reports whether a text has the same data as some canonical JSON. Python's SDK wraps what is not an object as
// {"result": …}, so that counts too.
func repeats(text string, data json.RawMessage) bool {
	if text == "" {
		return false
	}
	quoted, _ := plainjson.Marshal(text)
	forms := []string{text, `{"result":` + text + "}", `{"result":` + string(quoted) + "}"}
	return slices.ContainsFunc(forms, func(form string) bool {
		sorted, _ := plainjson.Canonical([]byte(form))
		return bytes.Equal(sorted, data)
	})
}
