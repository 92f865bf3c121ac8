package schema

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// maxDigits bounds the numbers that are compared. The library compares exactly, so it writes out every digit:
// 1e-999999 takes it 30 ms, and 1e-9999999 makes it panic.
const maxDigits = 1000

func isHuge(value any) bool {
	number, isNumber := value.(json.Number)
	if !isNumber {
		return false
	}
	digits, exponent, scientific := strings.Cut(strings.ToLower(string(number)), "e")
	if len(digits) > maxDigits {
		return true
	}
	power, err := strconv.Atoi(exponent)
	return scientific && (err != nil || power > maxDigits || power < -maxDigits)
}

// comparesNumbers reports whether a key or a value in a schema can make the library compare a document's numbers.
func comparesNumbers(value any) bool {
	_, isNumber := value.(json.Number)
	return isNumber || value == "integer" || value == "uniqueItems"
}

// anyIn reports whether any key or plain value of a decoded document matches.
func anyIn(document any, matches func(any) bool) bool {
	switch document := document.(type) {
	case []any:
		return slices.ContainsFunc(document, func(item any) bool { return anyIn(item, matches) })
	case map[string]any:
		for key, value := range document {
			if matches(key) || anyIn(value, matches) {
				return true
			}
		}
		return false
	default:
		return matches(document)
	}
}
