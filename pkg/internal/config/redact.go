package config

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// Redaction is what is taken out of tool results.
type Redaction struct {
	Place
	Patterns []Pattern
	// Hook means that every result must also pass a Go hook.
	Hook bool
}

// Pattern replaces what it matches.
type Pattern struct {
	*regexp.Regexp
	With string
}

func (c *Config) readRedaction(f field) {
	c.Redact.Place = f.Place
	f.object(keys{
		"hook":     func(f field) { c.Redact.Hook = f.boolean() },
		"patterns": func(f field) { f.items(func(f field) { c.Redact.Patterns = append(c.Redact.Patterns, f.pattern()) }) },
	})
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
		}
	}
	if f.node.Kind == yaml.MappingNode {
		f.object(keys{"pattern": compile, "with": func(f field) { pattern.With = f.text() }}, "pattern")
	} else {
		compile(f)
	}
	return pattern
}
