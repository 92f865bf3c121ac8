package schema

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"
)

// This file bounds the work of compiling patterns. RE2 writes each repeat out, so the 7 bytes of .{1000} become a
// thousand instructions.

const (
	// maxPatternSize is for all of a schema's patterns together. Its unit is an instruction, or work that costs as much.
	maxPatternSize = 1_000_000

	// The parser copies a table for each \p, and with the flag i it visits every character in a range.
	propertySize    = 200
	foldedRangeSize = 20_000
	// An instruction may get its own copy of the bounds of its class.
	boundsPerInstruction = 16
)

var errLargePatterns = errors.New(
	"its patterns are over the limit of 1,000,000 instructions; use maxLength in place of a repeat such as {1,1000}",
)

var (
	foldsCase = regexp.MustCompile(`\(\?[msU]*i`)
	wideRange = regexp.MustCompile(`-(?:\\x\{|[^[:ascii:]])`)
)

// sizeOf estimates what a pattern costs to compile. It does not parse one that is plainly over the limit.
func sizeOf(pattern string) int {
	size := len(pattern) + propertySize*strings.Count(strings.ToLower(pattern), `\p`)
	if foldsCase.MatchString(pattern) {
		size += foldedRangeSize * len(wideRange.FindAllStringIndex(pattern, -1))
	}
	if size > maxPatternSize {
		return size
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return size
	}
	return size + instructionsIn(parsed)
}

func instructionsIn(part *syntax.Regexp) int {
	count := 1 + len(part.Rune)/boundsPerInstruction
	if part.Op == syntax.OpLiteral {
		count = len(part.Rune)
	}
	for _, inner := range part.Sub {
		count += instructionsIn(inner)
	}
	if part.Op == syntax.OpRepeat {
		count *= max(part.Min, part.Max, 1)
	}
	return count
}
