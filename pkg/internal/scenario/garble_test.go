//go:build !aws

package scenario

import (
	"regexp"
	"sync/atomic"
)

// member matches a field whose value holds no other.
var member = regexp.MustCompile(`("\w+":)(?:"(?:[^"\\]|\\.)*"|[\w.]+|\{[^{}\[\]]*\}|\[[^{}\[\]]*\])`)

var oddValues = []string{"null", "-1", `""`, "[null]", "{}", "1e99", `"`}

// garbler changes one value in all the JSON that passes through it.
type garbler struct {
	passed atomic.Int64
	place  uint8
	value  string
}

func (g *garbler) garble(said []byte) []byte {
	return member.ReplaceAllFunc(said, func(field []byte) []byte {
		if g.passed.Add(1) != int64(g.place)+1 {
			return field
		}
		return []byte(string(member.FindSubmatch(field)[1]) + g.value)
	})
}
