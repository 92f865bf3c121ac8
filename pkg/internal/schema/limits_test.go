package schema

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// listOf joins copies of an item with commas. Each @ becomes the copy's number, and each + the next number.
func listOf(count int, item string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.NewReplacer("@", strconv.Itoa(i), "+", strconv.Itoa(i+1)).Replace(item)
	}
	return strings.Join(items, ",")
}

func nested(levels int, open, inner, end string) string {
	return strings.Repeat(open, levels) + inner + strings.Repeat(end, levels)
}

// doubling is a schema whose every level uses the next one twice.
func doubling(levels int, keyword string) string {
	level := `"d@": {"` + keyword + `": [{"$ref": "#/$defs/d+"}, {"$ref": "#/$defs/d+"}]}`
	return fmt.Sprintf(`{"$ref": "#/$defs/d0", "$defs": {%s, "d%d": {"type": "null"}}}`, listOf(levels, level), levels)
}

func mustCompile(t *testing.T, document string) *Schema {
	t.Helper()
	compiled, err := Compile([]byte(document))
	require.NoError(t, err)
	return compiled
}

func TestASchemaThatCostsTooMuchIsRefused(t *testing.T) {
	withPatterns := func(count int, pattern string) string {
		return `{"allOf": [` + listOf(count, `{"pattern": "`+pattern+`"}`) + "]}"
	}
	longKey := strings.Repeat("k", 30_000)
	for name, test := range map[string]struct {
		document string
		want     error
	}{
		"many schemas":      {`{"allOf": [` + listOf(maxParts, "{}") + "]}", errTooManyParts},
		"many booleans":     {`{"allOf": [` + listOf(maxParts, "true") + "]}", errTooManyParts},
		"a long key":        {`{"properties": {"` + longKey + `": {"allOf": [` + listOf(100, "{}") + "]}}}", errLongPaths},
		"many $ref":         {`{"allOf": [` + listOf(maxLinks+1, `{"$ref": "#/allOf/@"}`) + "]}", errTooManyLinks},
		"many $id":          {`{"allOf": [` + listOf(maxLinks+1, `{"$id": "urn:a@"}`) + "]}", errTooManyLinks},
		"depth":             {nested(100, `{"not":`, "{}", "}"), errTooDeep},
		"allOf that double": {doubling(70, "allOf"), errFanOut},
		"anyOf that double": {doubling(30, "anyOf"), errFanOut},
		"repeats":           {withPatterns(1000, "@.{1000}"), errLargePatterns},
		"repeated classes":  {withPatterns(100, `^@\\pL{900}$`), errLargePatterns},
		"properties":        {withPatterns(1, strings.Repeat(`\\pL`, 10_000)), errLargePatterns},
		"folded ranges":     {withPatterns(1, "(?i)"+strings.Repeat(`[B-\\x{1e942}]`, 100)), errLargePatterns},
	} {
		t.Run(name, func(t *testing.T) {
			for _, dialect := range []dialect{onlyRE2, ecma, ecmaOrUnchecked} {
				_, err := compile([]byte(test.document), dialect)
				assert.ErrorIs(t, err, test.want)
			}
		})
	}
}

func TestLargeRealSchemasAreWithinTheLimits(t *testing.T) {
	properties := func(count int, schema string) string {
		return `{"properties": {` + listOf(count, `"field_@": `+schema) + "}}"
	}
	shape := `{"properties": {"kind": {"const": @}, ` + listOf(9, `"p@": {"type": "integer"}`) + "}}"
	lastShape := `{"kind": 29, ` + listOf(9, `"p@": 1`) + "}"
	for name, test := range map[string]struct{ document, matches, differs string }{
		"5,000 properties": {properties(5000, `{"type": "string"}`), `{"field_1": ""}`, `{"field_4999": 1}`},
		"500 components": {
			`{"allOf": [` + listOf(500, `{"$ref": "#/components/c@"}`) + `], "components": {` +
				listOf(500, `"c@": {"type": "object"}`) + "}}",
			"{}", "1",
		},
		"a long enum": {`{"enum": [` + listOf(50_000, `"v@"`) + "]}", `"v49999"`, `"v"`},
		"40 levels": {
			nested(40, `{"properties": {"inner":`, "false", "}}"), "{}", nested(40, `{"inner":`, "1", "}"),
		},
		"many patterns": {properties(500, `{"pattern": "^@[a-z]{1,255}$"}`), `{"field_7": "7a"}`, `{"field_7": "a"}`},
		"one pattern many times": {
			properties(500, `{"pattern": "^[\\p{L} ]{1,1000}$"}`), `{"field_7": "é"}`, `{"field_7": "1"}`,
		},
		"a pattern on a long text": {
			`{"pattern": "^[a-z]*$"}`, `"` + strings.Repeat("a", 1<<18) + `"`, `"` + strings.Repeat("a", 1<<18) + `1"`,
		},
		"1,000 items of 30 kinds": {
			`{"items": {"oneOf": [` + listOf(30, shape) + "]}}", "[" + listOf(1000, lastShape) + "]", `[{"kind": 30}]`,
		},
		"a schema for schemas": {
			`{"$ref": "https://json-schema.org/draft/2020-12/schema"}`, properties(1000, `{"type": "string"}`), `{"type": 1}`,
		},
		"formats": {
			`{"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"format": "date"}, {"format": "regex"}]}`,
			`["2024-01-01", "a*"]`, `["2024-01-01", "("]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			// The clock stands still here, so only the counts can refuse.
			synctest.Test(t, func(t *testing.T) {
				compiled := mustCompile(t, test.document)
				assert.NoError(t, compiled.Check([]byte(test.matches)))
				err := compiled.Check([]byte(test.differs))
				assert.Error(t, err)
				assert.NotErrorIs(t, err, ErrUncheckable)
			})
		})
	}
}

func TestACheckThatDoublesAtEachLevelIsGivenUp(t *testing.T) {
	const twice = `"allOf": [{"items": {"$ref": "#"}}, {"items": {"$ref": "#"}}]`
	for name, document := range map[string]string{
		"by $ref":   "{" + twice + "}",
		"under not": `{"not": {"$ref": "#/$defs/a"}, "$defs": {"a": {"$id": "urn:a", "minItems": 0, ` + twice + "}}}",
		// Only the dynamic scope leads to the schema that doubles.
		"by $dynamicRef": `{"$ref": "urn:list", "$defs": {
			"list": {"$id": "urn:list", "items": {"$dynamicRef": "#item"}, "$defs": {"any": {"$dynamicAnchor": "item"}}},
			"a/b c": {"$dynamicAnchor": "item", ` + strings.ReplaceAll(twice, "#", "#item") + "}}}",
	} {
		t.Run(name, func(t *testing.T) {
			compiled, err := CompileRule([]byte(document))
			require.NoError(t, err)
			assert.ErrorIs(t, compiled.Check([]byte(nested(22, "[", "", "]"))), errTooMuchWork)
			assert.NotErrorIs(t, compiled.Check([]byte("[[]]")), ErrUncheckable, "the next document has its own steps")
		})
	}
}

func TestAMatchStopsAtTheDeadline(t *testing.T) {
	compiled := mustCompile(t, `{"pattern": ".{1000}b"}`)
	compiled.meter.deadline = time.Now().Add(-time.Second)
	for _, length := range []int{1, 10_000} {
		assert.PanicsWithValue(t, &compiled.meter, func() {
			compiled.compiled.Pattern.MatchString(strings.Repeat("a", length))
		})
	}
}
