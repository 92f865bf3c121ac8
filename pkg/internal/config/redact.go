package config

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// What redaction can apply to.
const (
	Input   = "input"
	Output  = "output"
	Results = "results"
)

// Redaction is what is taken out of tool results, of input, or of the model's messages.
type Redaction struct {
	Place
	// ApplyTo is nil for only Results.
	ApplyTo  []string
	Patterns []Pattern
	// Hook means that everything that it applies to must also pass a Go hook.
	Hook bool
}

// Pattern replaces what it matches.
type Pattern struct {
	*regexp.Regexp
	With string
	// Program is the pattern as instructions, for redacting a text while it is written.
	Program *syntax.Prog
}

// AppliesTo reports whether there is anything to do to Input, Output or Results.
func (r Redaction) AppliesTo(content string) bool {
	isNamed := slices.Contains(r.ApplyTo, content) || r.ApplyTo == nil && content == Results
	return isNamed && (r.Hook || len(r.Patterns) > 0)
}

func (c *Config) readRedaction(f field) {
	c.Redact.Place = f.Place
	f.object(keys{
		"hook":     func(f field) { c.Redact.Hook = f.boolean() },
		"patterns": func(f field) { f.items(func(f field) { c.Redact.Patterns = append(c.Redact.Patterns, f.pattern()) }) },
		"apply_to": func(f field) {
			f.items(func(f field) { c.Redact.ApplyTo = append(c.Redact.ApplyTo, f.oneOf("content", Input, Output, Results)) })
			if len(f.node.Content) == 0 && f.node.Kind == yaml.SequenceNode {
				f.fail("nothing is named; list some of input, output and results, or remove this key for results alone")
			}
		},
	})
	if c.Redact.ApplyTo != nil && !c.Redact.Hook && c.Redact.Patterns == nil {
		f.fail("there is nothing to apply; add patterns, or hook: true")
	}
}

func (f field) pattern() Pattern {
	pattern := Pattern{With: secret.Redacted}
	compile := func(f field) {
		var err error
		pattern.Regexp, err = regexp.Compile(f.text())
		switch {
		case err != nil:
			f.fail("%s; write it in RE2 syntax, in single quotes", err)
		// In double quotes, YAML reads \b as a backspace, and the pattern would match nothing.
		case strings.Contains(f.node.Value, "\b"):
			f.fail(`in double quotes, \b is a backspace; put the pattern in single quotes`)
		case pattern.MatchString(""):
			f.fail("this pattern matches empty text; make it match at least one character")
		default:
			// These are the steps that regexp.Compile has just taken.
			parsed, _ := syntax.Parse(f.text(), syntax.Perl)
			pattern.Program, _ = syntax.Compile(parsed.Simplify())
		}
	}
	if f.node.Kind == yaml.MappingNode {
		f.object(keys{"pattern": compile, "with": func(f field) { pattern.With = f.text() }}, "pattern")
	} else {
		compile(f)
	}
	return pattern
}
