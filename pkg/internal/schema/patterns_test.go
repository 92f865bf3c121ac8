package schema

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPatternIsRE2OrElseECMA262(t *testing.T) {
	for _, test := range []struct{ pattern, matches, differs string }{
		{`^[[:alpha:]]+\z`, "abc", "a:]"},
		{`^(?!none$).+$`, "nonesuch", "none"},
		{`^(?!x)\d+$`, "12", "12\n"},
		{`^(?!x)\d+$`, "12", "١٢"},
		{`(?<!a)b`, "cb", "ab"},
		{`^(?<c>.)\k<c>\1$`, "aaa", "aab"},
		{`^\u00e9\u{1F600}$`, "é😀", "e"},
		{`^(?=\p{Letter})\p{Script=Greek}$`, "α", "a"},
		{`^a{1001}$`, strings.Repeat("a", 1001), "a"},
	} {
		compiled, err := Compile(fmt.Appendf(nil, `{"pattern": %q}`, test.pattern))
		require.NoError(t, err, test.pattern)
		assert.NoError(t, compiled.Check(fmt.Appendf(nil, "%q", test.matches)), test.pattern)
		assert.Error(t, compiled.Check(fmt.Appendf(nil, "%q", test.differs)), test.pattern)
	}
}

func TestOnlyAForeignSchemaMayHaveAPatternOfAnUnknownDialect(t *testing.T) {
	document := []byte(`{"pattern": "(?P<n>a)(?P=n)"}`)
	_, err := Compile(document)
	require.Error(t, err)
	compiled, err := CompileForeign(document)
	require.NoError(t, err)
	assert.NoError(t, compiled.Check([]byte(`"b"`)))
}

func TestBacktrackingIsBoundedForAWholeDocumentAndFailsClosed(t *testing.T) {
	const slow = `{"pattern": "^(?=a)(a|aa)+$"}`
	hard := `"` + strings.Repeat("a", 60) + `!"`
	for _, item := range []string{`{"not": ` + slow + "}", `{"oneOf": [` + slow + ", {}]}"} {
		compiled, err := Compile([]byte(`{"items": ` + item + "}"))
		require.NoError(t, err)
		began := time.Now()
		assert.ErrorIs(t, compiled.Check([]byte("["+strings.Repeat(hard+",", 200)+hard+"]")), errTooSlow)
		assert.Less(t, time.Since(began), 10*time.Second)
		assert.NoError(t, compiled.Check([]byte(`["b"]`)), "the next document has its own time")
	}
}
