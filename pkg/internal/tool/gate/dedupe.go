package gate

import (
	"bytes"
	"encoding/json"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/ids"
)

// dedupeKey is the same for the calls of a tool whose dedupe_by values are equal. A value that is absent counts as
// null.
func dedupeKey(tool config.Tool, arguments json.RawMessage) string {
	if len(tool.DedupeBy) == 0 {
		return ""
	}
	decoder := json.NewDecoder(bytes.NewReader(arguments))
	decoder.UseNumber()
	var all map[string]any
	_ = decoder.Decode(&all)
	values := map[string]any{}
	for _, name := range tool.DedupeBy {
		values[name] = plainNumbers(all[name])
	}
	key, _ := ids.HashJSON([]any{tool.Name, values})
	return key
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
