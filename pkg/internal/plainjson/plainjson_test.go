package plainjson

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func depthOf(value any) (depth int) {
	switch value := value.(type) {
	case map[string]any:
		for _, member := range value {
			depth = max(depth, depthOf(member))
		}
	case []any:
		for _, item := range value {
			depth = max(depth, depthOf(item))
		}
	default:
		return 0
	}
	return depth + 1
}

func FuzzCanonical(f *testing.F) {
	f.Add(`{"b": [1.50, "\\", "\"[<"], "a": null, "a": "\ud800"}`, uint8(98))
	f.Add(`["[[\\\"["]`, uint8(100))
	f.Fuzz(func(t *testing.T, inner string, wrapped uint8) {
		document := []byte(strings.Repeat("[", int(wrapped)) + inner + strings.Repeat("]", int(wrapped)))
		canonical, err := Canonical(document)
		var meant, read any
		if json.Unmarshal(document, &meant) != nil {
			return
		}
		if depthOf(meant) > MaxDepth {
			require.ErrorIs(t, err, ErrTooDeep)
		}
		if err != nil {
			require.Greater(t, strings.Count(string(document), "[")+strings.Count(string(document), "{"), MaxDepth)
			return
		}
		again, err := Canonical(canonical)
		require.NoError(t, err)
		require.Equal(t, canonical, again)

		doubled := MapStrings(canonical, func(text string) string { return `"` + text })
		require.NoError(t, json.Unmarshal(MapStrings(doubled, func(text string) string { return text[1:] }), &read))
		require.Equal(t, meant, read)
	})
}
