package schema

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

func FuzzFit(f *testing.F) {
	f.Add(`{"anyOf":[{"properties":{"a":{"type":"array"}},"required":["a"]},{"$ref":"#/anyOf/0"},true]}`)
	f.Add(`{"$ref":"#/$defs/a","$defs":{"a":{"allOf":[{"$ref":"#"}],"properties":{"b":{"$ref":"#/not"}}}},"not":{}}`)
	f.Fuzz(func(t *testing.T, parameters string) {
		if _, err := Compile([]byte(parameters)); err != nil {
			return
		}
		fitted := Fit([]byte(parameters))
		decoded, err := plainjson.Decode(fitted)
		require.NoError(t, err)
		root := decoded.(*object)
		require.Equal(t, "object", root.Get("type"))
		require.NotNil(t, root.Object("properties"))
		for _, keyword := range refusedAtRoot {
			require.False(t, root.Has(keyword), keyword)
		}
	})
}
