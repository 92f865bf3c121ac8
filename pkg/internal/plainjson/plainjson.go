// Package plainjson holds the JSON conventions that requests, tool arguments and stored records share.
package plainjson

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// MaxDepth is the deepest nesting accepted from a caller or a model.
const MaxDepth = 100

// ErrTooDeep reports JSON nested past MaxDepth.
var ErrTooDeep = fmt.Errorf("JSON is nested deeper than the limit of %d levels", MaxDepth)

// Marshal is json.Marshal without HTML escaping, so that embedded raw JSON keeps its bytes.
func Marshal(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), nil
}

// Canonical rewrites a document with sorted, unique keys and untouched numbers, so that every parser reads it alike.
func Canonical(document []byte) (json.RawMessage, error) {
	if err := CheckDepth(document); err != nil {
		return nil, err
	}
	// Unmarshal refuses trailing data, which a Decoder would leave unread.
	var whole json.RawMessage
	if err := json.Unmarshal(document, &whole); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(whole))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	return Marshal(value)
}

// CheckDepth refuses deep nesting before a parser spends memory on it.
func CheckDepth(document []byte) error {
	_, err := CountValues(document)
	return err
}

// CountValues is CheckDepth, and also says roughly how many values a parser would make.
func CountValues(document []byte) (values int, _ error) {
	depth := 0
	quoted := false
	for i := 0; i < len(document); i++ {
		switch c := document[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == ',':
			values++
		case c == '{' || c == '[':
			values++
			depth++
			if depth > MaxDepth {
				return values, ErrTooDeep
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return values, nil
}

var stringLiteral = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// MapStrings rewrites each string of a valid document, keys included, and leaves the rest as it is.
func MapStrings(document json.RawMessage, rewrite func(string) string) json.RawMessage {
	return stringLiteral.ReplaceAllFunc(document, func(literal []byte) []byte {
		var text string
		_ = json.Unmarshal(literal, &text)
		if rewritten := rewrite(text); rewritten != text {
			literal, _ = Marshal(rewritten)
		}
		return literal
	})
}

// OrNull returns a pointer to value, or nil for the zero value, which JSON then writes as null.
func OrNull[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// Cut shortens text to at most limit bytes. It drops invalid UTF-8, such as half a character, which JSON cannot hold.
func Cut(text string, limit int) string { return strings.ToValidUTF8(text[:min(len(text), limit)], "") }
