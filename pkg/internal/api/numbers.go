package api

import "regexp"

var (
	integerError = regexp.MustCompile(`^json: cannot unmarshal number \S+ into Go struct field (\S+) of type int\d*$`)
	rangeError   = regexp.MustCompile(`^json: cannot unmarshal number (\S{1,40})\S* into .* of type float64$`)
	// goTypes matches the names of Go types in a field's path. A name in JSON never has a capital first.
	goTypes = regexp.MustCompile(`\b[A-Z]\w*\.`)
)

// unreadInteger returns the field that an error of encoding/json is about, if that holds a number such as 1.0 or 1e30.
// The schema takes those for integers, and the decoder does not.
func unreadInteger(message string) (field string, _ bool) {
	found := integerError.FindStringSubmatch(message)
	if found == nil {
		return "", false
	}
	return goTypes.ReplaceAllString(found[1], ""), true
}

// hugeNumber returns the number that an error of encoding/json is about, if that is too large for a float, as 1e400 is.
func hugeNumber(message string) (number string, _ bool) {
	found := rangeError.FindStringSubmatch(message)
	if found == nil {
		return "", false
	}
	return found[1], true
}
