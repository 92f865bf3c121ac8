package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shopspring/decimal"
	"go.yaml.in/yaml/v3"
)

// Place is a position in a config file.
type Place struct {
	File string
	Line int
	Path string
}

// Problem is a mistake in a config file, with its remedy.
type Problem struct {
	Place
	Message string
}

// Problem returns a problem at this place.
func (p Place) Problem(format string, args ...any) Problem {
	return Problem{p, fmt.Sprintf(format, args...)}
}

// Problems is everything wrong with a file, a line each.
type Problems []Problem

func (ps Problems) Error() string {
	var lines []string
	byLine := func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) }
	for _, p := range slices.SortedStableFunc(slices.Values(ps), byLine) {
		lines = append(lines, fmt.Sprintf("%s:%d: %s", p.File, p.Line, strings.TrimPrefix(p.Path+": "+p.Message, ": ")))
	}
	return strings.Join(lines, "\n")
}

// OrNil is the problems as an error, or nil if there are none.
func (ps Problems) OrNil() error {
	if len(ps) == 0 {
		return nil
	}
	return ps
}

// field is a YAML value with its position. Its methods record each problem and continue, so one run reports them all.
type field struct {
	Place
	node     *yaml.Node
	problems *Problems
}

func (f field) fail(format string, args ...any) {
	*f.problems = append(*f.problems, f.Problem(format, args...))
}

func (f field) child(path string, line int, node *yaml.Node) field {
	return field{Place{f.File, line, strings.TrimPrefix(f.Path+path, ".")}, cmp.Or(node.Alias, node), f.problems}
}

func (f field) isEmpty() bool { return f.node.ShortTag() == "!!null" }

// entries visits a mapping's own keys, and then those that it merges in with <<.
func (f field) entries(visit func(key string, value field)) {
	f.visitEntries(map[string]bool{}, map[*yaml.Node]bool{}, visit)
}

func (f field) visitEntries(seen map[string]bool, visited map[*yaml.Node]bool, visit func(string, field)) {
	if f.isEmpty() || visited[f.node] {
		return
	}
	visited[f.node] = true
	if f.node.Kind != yaml.MappingNode {
		f.fail("expected key: value pairs here, each with a space after its colon")
		return
	}
	var merged []field
	lines := map[string]int{}
	for pair := range slices.Chunk(f.node.Content, 2) {
		key := pair[0].Value
		value := f.child("."+key, pair[0].Line, pair[1])
		switch isMerge := pair[0].ShortTag() == "!!merge"; {
		case isMerge && value.node.Kind == yaml.SequenceNode:
			for _, node := range value.node.Content {
				merged = append(merged, f.child("", value.Line, node))
			}
		case isMerge:
			merged = append(merged, f.child("", value.Line, pair[1]))
		case lines[key] > 0:
			value.fail("already set on line %d; remove one of the two", lines[key])
		case !seen[key]:
			seen[key] = true
			lines[key] = value.Line
			visit(key, value)
		}
	}
	for _, base := range merged {
		base.visitEntries(seen, visited, visit)
	}
}

// key finds one of a mapping's keys. It reports no problems, since the mapping has been read or will be.
func (f field) key(name string) (found field, isGiven bool) {
	quiet := f
	quiet.problems = &Problems{}
	quiet.entries(func(key string, value field) {
		if key == name && !value.isEmpty() {
			found = value
			found.problems = f.problems
			isGiven = true
		}
	})
	return found, isGiven
}

// keyOrSelf is where to report a problem with a key, which may be inherited and so not written here.
func (f field) keyOrSelf(name string) field {
	if found, isGiven := f.key(name); isGiven {
		return found
	}
	return f
}

// sections says where each kind of thing that can be referred to is declared.
var sections = map[string]string{
	"provider":   "providers",
	"tool":       "tools",
	"agent":      "agents",
	"mcp server": "mcp_servers",
	"target":     "notify",
}

// keys maps each key that a mapping may have to its reader.
type keys map[string]func(field)

// object reads a mapping with known keys. A key without a value is a mistake: a blank approval must not mean allow.
func (f field) object(known keys, required ...string) {
	f.entries(func(key string, value field) {
		required = slices.DeleteFunc(required, func(name string) bool { return name == key })
		switch read, ok := known[key]; {
		case !ok:
			value.fail("unknown key; use one of: %s", strings.Join(names(known), ", "))
		case value.isEmpty():
			value.fail("this key has no value; give it one, or remove it")
		default:
			read(value)
		}
	})
	if f.isEmpty() || f.node.Kind == yaml.MappingNode {
		for _, key := range required {
			f.fail("%s is missing; add it", key)
		}
	}
}

func (f field) items(visit func(field)) {
	if f.node.Kind != yaml.SequenceNode {
		f.fail("expected a list; write it as [first, second]")
		return
	}
	for i := range f.node.Content {
		visit(f.at(i))
	}
}

// at returns item i of a list.
func (f field) at(i int) field {
	return f.child(fmt.Sprintf("[%d]", i), f.node.Content[i].Line, f.node.Content[i])
}

func (f field) text() string {
	if f.node.Kind != yaml.ScalarNode {
		f.fail("expected text; put the value in quotes")
	}
	return f.node.Value
}

func (f field) texts() []string {
	all := []string{}
	f.items(func(f field) { all = append(all, f.text()) })
	return all
}

func (f field) oneOf(what string, choices ...string) string {
	value := f.text()
	switch {
	case slices.Contains(choices, value):
	case len(choices) == 0:
		f.fail("there is no %s %q; declare it under %s", what, value, sections[what])
	default:
		f.fail("there is no %s %q; use one of: %s", what, value, strings.Join(choices, ", "))
	}
	return value
}

func (f field) matching(pattern *regexp.Regexp, what string) string {
	if !pattern.MatchString(f.text()) {
		f.fail("this is not %s; write it in full, with no wildcard", what)
	}
	return f.node.Value
}

func (f field) boolean() (value bool) {
	if f.node.Decode(&value) != nil {
		f.fail("%q will not do; use true or false", f.node.Value)
	}
	return value
}

func (f field) count(least, most int) int {
	n, err := strconv.Atoi(f.node.Value)
	if err != nil || n < least || n > most {
		f.fail("%q will not do; use a whole number from %d to %d", f.node.Value, least, most)
	}
	return n
}

func (f field) number(least, most float64) float64 {
	n, err := parseFloat(f.node.Value)
	inRange := n >= least && n <= most
	if err != nil || !inRange {
		f.fail("%q will not do; use a number from %v to %v", f.node.Value, least, most)
	}
	return n
}

func (f field) duration(least, most time.Duration) time.Duration {
	d, err := ParseDuration(f.node.Value)
	if err != nil {
		f.fail("%q is not a duration; write a number with a unit, such as 30s, 15m, 24h or 90d", f.node.Value)
	} else if d < least || d > most {
		f.fail("%s is out of range; use %s to %s", f.node.Value, least, most)
	}
	return d
}

// ParseDuration is time.ParseDuration, and also takes a whole number of days.
func ParseDuration(text string) (time.Duration, error) {
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		days, err := strconv.ParseUint(number, 10, 16)
		return time.Duration(days) * day, err
	}
	return time.ParseDuration(text)
}

var plainDecimal = regexp.MustCompile(`^(\d{1,30}(\.\d{0,30})?|\.\d{1,30})([eE][-+]?\d{1,2})?$`)

func (f field) decimal(what string) decimal.Decimal {
	if !plainDecimal.MatchString(f.node.Value) {
		f.fail("%q is not %s as a plain number, such as 0.25", f.node.Value, what)
		return decimal.Zero
	}
	return decimal.RequireFromString(f.node.Value)
}

func (f field) dollars() *decimal.Decimal { return new(f.decimal("an amount; write USD")) }
