package schema

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// backtrackingTime is how long all the patterns that RE2 lacks may take on one document.
const backtrackingTime = 500 * time.Millisecond

var errTooSlow = errors.New("it takes too long to check against a pattern")

// dialect says what becomes of a pattern that RE2 cannot compile.
type dialect int

const (
	// onlyRE2 refuses it.
	onlyRE2 dialect = iota
	// ecma compiles it as ECMA-262, the dialect of JSON Schema.
	ecma
	// ecmaOrUnchecked also takes a pattern that is not ECMA-262, which then matches everything.
	ecmaOrUnchecked
)

// patterns compiles a schema's patterns, and counts the time of those that backtrack. That count is for one document.
type patterns struct {
	dialect dialect
	meter   *meter
	// known has the schema's patterns, which the library asks for twice. It is nil once the schema is compiled.
	known map[string]jsonschema.Regexp
	size  int

	spent  time.Duration
	ranOut bool
}

func (p *patterns) compile(pattern string) (jsonschema.Regexp, error) {
	// During a check, the pattern is a document's, under format: regex.
	if p.known == nil {
		size := sizeOf(pattern)
		p.meter.spend(size)
		return p.compileAnew(pattern, size)
	}
	if compiled, isKnown := p.known[pattern]; isKnown {
		return compiled, nil
	}
	if p.size > maxPatternSize {
		return nil, errLargePatterns
	}
	size := sizeOf(pattern)
	p.size += size
	if p.size > maxPatternSize {
		return nil, errLargePatterns
	}
	compiled, err := p.compileAnew(pattern, size)
	if err == nil {
		p.known[pattern] = compiled
	}
	return compiled, err
}

func (p *patterns) compileAnew(pattern string, size int) (jsonschema.Regexp, error) {
	inRE2, err := regexp.Compile(pattern)
	if err == nil {
		return &linear{Regexp: inRE2, size: size, meter: p.meter}, nil
	}
	if p.dialect == onlyRE2 {
		return nil, err
	}
	compiled, err := regexp2.Compile(shortenProperties(pattern), regexp2.ECMAScript|regexp2.Unicode)
	switch {
	case err == nil:
		return &backtracking{source: pattern, compiled: compiled, patterns: p}, nil
	case p.dialect == ecmaOrUnchecked:
		return regexp.MustCompile(""), nil
	default:
		return nil, err
	}
}

// escape matches each escape in a pattern. For a Unicode property, its groups are the \p and the property's value.
var escape = regexp.MustCompile(`(\\[pP])\{(?:(?:General_Category|gc|Script|sc)=)?(\w+)\}|\\.`)

// shortenProperties rewrites \p{Script=Greek} and \p{Letter} as \p{Greek} and \p{L}, the only forms that regexp2 knows.
func shortenProperties(pattern string) string {
	return escape.ReplaceAllStringFunc(pattern, func(found string) string {
		groups := escape.FindStringSubmatch(found)
		if groups[1] == "" {
			return found
		}
		return groups[1] + "{" + cmp.Or(unicode.CategoryAliases[groups[2]], groups[2]) + "}"
	})
}

// linear is a pattern whose match takes at most its size times the length of the text.
type linear struct {
	*regexp.Regexp
	size  int
	meter *meter
}

// MatchString lets the meter stop a match that may take long.
func (l *linear) MatchString(text string) bool {
	const quickMatch = 1 << 20
	if l.size*len(text) < quickMatch {
		l.meter.checkTime()
		return l.Regexp.MatchString(text)
	}
	return l.MatchReader(timedText{strings.NewReader(text), l.meter})
}

type timedText struct {
	text  *strings.Reader
	meter *meter
}

func (t timedText) ReadRune() (rune, int, error) {
	t.meter.checkTime()
	return t.text.ReadRune()
}

// backtracking is a pattern whose match can take exponential time.
type backtracking struct {
	source   string
	compiled *regexp2.Regexp
	*patterns
}

func (b *backtracking) String() string { return b.source }

// MatchString cannot return an error, so it sets ranOut if it could not finish. The check's result then means nothing.
func (b *backtracking) MatchString(text string) (matches bool) {
	b.ranOut = b.ranOut || b.spent >= backtrackingTime
	if b.ranOut {
		return false
	}
	onRealClock(func() {
		began := time.Now()
		b.compiled.MatchTimeout = backtrackingTime - b.spent
		var err error
		matches, err = b.compiled.MatchString(text)
		b.ranOut = err != nil
		b.spent += time.Since(began)
	})
	return matches
}

// realClockJobs is served by a goroutine that starts with the process, and so belongs to no testing/synctest bubble.
var realClockJobs = make(chan func())

func init() {
	go func() {
		for job := range realClockJobs {
			go job()
		}
	}()
}

// onRealClock runs a job outside the caller's synctest bubble, if it has one. regexp2 times every match in the process
// with one goroutine. Started in a bubble, that would see no time pass during a match, and would outlive the bubble.
func onRealClock(job func()) {
	// A channel or a WaitGroup would belong to the bubble. A mutex does not.
	var running sync.Mutex
	running.Lock()
	var panicked any
	realClockJobs <- func() {
		defer running.Unlock()
		defer func() { panicked = recover() }()
		job()
	}
	running.Lock()
	defer running.Unlock()
	if panicked != nil {
		panic(panicked)
	}
}
