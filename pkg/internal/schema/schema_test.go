package schema

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var hugeNumbers = []string{"1e-9999999", "1e-999999", "1E+1001", "1e99999999999999999999", strings.Repeat("9", 1001)}

func TestASchemaWithAHugeNumberIsRefused(t *testing.T) {
	for _, number := range hugeNumbers {
		document := []byte(`{"properties": {"a": {"anyOf": [{"multipleOf": ` + number + `}]}}}`)
		_, err := Compile(document)
		assert.ErrorContains(t, err, "1,000 digits")
		_, err = CompileForeign(document)
		assert.ErrorContains(t, err, "1,000 digits")
	}
	_, err := Compile([]byte(`{"maximum": 1.7976931348623157e308, "multipleOf": 5e-324, "title": "1e9999999"}`))
	assert.NoError(t, err)
}

func TestAHugeNumberIsUncheckableOnlyByASchemaThatComparesNumbers(t *testing.T) {
	for document, want := range map[string]error{
		`{"items": {"minimum": 0}}`:      ErrUncheckable,
		`{"items": {"const": 1}}`:        ErrUncheckable,
		`{"items": {"type": "integer"}}`: ErrUncheckable,
		`{"uniqueItems": true}`:          ErrUncheckable,
		`{"type": "array"}`:              nil,
	} {
		compiled, err := Compile([]byte(document))
		require.NoError(t, err)
		for _, number := range hugeNumbers {
			assert.ErrorIs(t, compiled.Check([]byte("[1, "+number+"]")), want, "%s %.20s", document, number)
		}
	}
}
