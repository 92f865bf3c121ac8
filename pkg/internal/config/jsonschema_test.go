package config

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type described struct {
	Ref                  string `json:"$ref"`
	Properties           map[string]*described
	Items                *described
	AnyOf                []*described
	AdditionalProperties json.RawMessage
	Defs                 map[string]*described `json:"$defs"`
}

// The parser lists the keys that it takes wherever it meets one that it does not.
func TestTheSchemaHasExactlyTheParsersKeys(t *testing.T) {
	var root described
	require.NoError(t, json.Unmarshal(JSONSchema(), &root))
	checked := 0
	var walk func(schema *described, around string)
	walk = func(schema *described, around string) {
		if schema.Ref != "" {
			schema = root.Defs[strings.TrimPrefix(schema.Ref, "#/$defs/")]
		}
		within := func(text string) string { return strings.Replace(around, "HERE", text, 1) }
		var each described
		if json.Unmarshal(schema.AdditionalProperties, &each) == nil {
			walk(&each, within("{name: HERE}"))
		}
		if schema.Items != nil {
			walk(schema.Items, within("[HERE]"))
		}
		for _, choice := range schema.AnyOf {
			walk(choice, around)
		}
		if schema.Properties == nil {
			return
		}
		var taken []string
		for _, kind := range names(kinds) {
			_, err := Parse("test", []byte(within("{kind: "+kind+", misspelt: 1}")))
			listed := regexp.MustCompile(`misspelt: unknown key; use one of: (.*)`).FindStringSubmatch(err.Error())
			require.NotNil(t, listed, "%s: %s", around, err)
			taken = append(taken, strings.Split(listed[1], ", ")...)
		}
		assert.Equal(t, slices.Compact(slices.Sorted(slices.Values(taken))), names(schema.Properties), around)
		checked++
		for key, property := range schema.Properties {
			if key == "replies" {
				key = "kind: script, replies"
			}
			walk(property, within("{"+key+": HERE}"))
		}
	}
	walk(&root, "HERE")
	assert.Greater(t, checked, 25)
}
