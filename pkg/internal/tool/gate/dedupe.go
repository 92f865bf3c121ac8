package gate

import (
	"bytes"
	"encoding/json"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/ids"
)

// dedupeKey is the same for the calls of a tool whose dedupe_by values are equal.
func dedupeKey(tool config.Tool, arguments json.RawMessage) string {
	if len(tool.DedupeBy) == 0 {
		return ""
	}
	return valuesKey(tool.Name, tool.DedupeBy, arguments)
}

// valuesKey is a hash of some of a call's arguments. One that is absent counts as null.
func valuesKey(toolName string, names []string, arguments json.RawMessage) string {
	all := argumentsOf(arguments)
	values := map[string]any{}
	for _, name := range names {
		values[name] = plainNumbers(all[name])
	}
	key, _ := ids.HashJSON([]any{toolName, values})
	return key
}

// decodeExactly keeps each number as it is written. It gives nil for what is not JSON.
func decodeExactly(document json.RawMessage) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// argumentsOf is nil unless the arguments are an object.
func argumentsOf(arguments json.RawMessage) map[string]any {
	values, _ := decodeExactly(arguments).(map[string]any)
	return values
}

// plainNumbers gives 10, 10.0 and 1e1 one spelling.
func plainNumbers(value any) any {
	const maxDigits = 400
	switch value := value.(type) {
	case json.Number:
		if len(value) > maxDigits {
			break
		}
		number, err := decimal.NewFromString(string(value))
		if err == nil && max(number.Exponent(), -number.Exponent()) <= maxDigits {
			return json.Number(number.String())
		}
	case []any:
		for i, item := range value {
			value[i] = plainNumbers(item)
		}
	case map[string]any:
		for name, item := range value {
			value[name] = plainNumbers(item)
		}
	}
	return value
}
