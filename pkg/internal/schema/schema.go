// Package schema checks JSON against a JSON Schema, and fits a tool's schema to what models take.
package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	location = "urn:turnbook:schema"
	// maxMessages keeps an error short enough to read, however much is wrong.
	maxMessages = 10
)

// ErrUncheckable means that it cannot be decided whether a document matches a schema.
var ErrUncheckable = errors.New("it cannot be checked")

var errHugeNumber = fmt.Errorf("%w: a number in it is too large", ErrUncheckable)

// Schema is a compiled JSON Schema.
type Schema struct {
	compiled        *jsonschema.Schema
	comparesNumbers bool
	// checking guards the counts in patterns and meter, which are for one document.
	checking sync.Mutex
	patterns patterns
	meter    meter
}

// Compile compiles a schema that stands alone: a $ref to a file or a URL is an error. A pattern is read as RE2 if it
// can be, and otherwise as ECMA-262.
func Compile(document json.RawMessage) (*Schema, error) { return compile(document, ecma) }

// CompileRule is Compile for an approval rule. It takes only RE2 patterns, so a verdict never depends on time.
func CompileRule(document json.RawMessage) (*Schema, error) { return compile(document, onlyRE2) }

// CompileForeign is Compile for the schema of a server that also checks its own input. A pattern in a dialect that is
// not known here matches everything.
func CompileForeign(document json.RawMessage) (*Schema, error) {
	return compile(document, ecmaOrUnchecked)
}

func compile(document json.RawMessage, dialect dialect) (*Schema, error) {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(document))
	if err != nil {
		return nil, err
	}
	if anyIn(value, isHuge) {
		return nil, errors.New("a number in it has more than 1,000 digits when it is written out")
	}
	found, err := outlineOf(value)
	if err != nil {
		return nil, err
	}
	s := &Schema{comparesNumbers: anyIn(value, comparesNumbers)}
	s.patterns = patterns{dialect: dialect, meter: &s.meter, known: map[string]jsonschema.Regexp{}}
	starts, err := compileAt(&s.patterns, value, append([]string{""}, found.dynamicAnchors...))
	// The library would report this as a fault of each pattern, and quote them.
	if s.patterns.size > maxPatternSize {
		return nil, errLargePatterns
	}
	if err != nil {
		return nil, err
	}
	s.compiled = starts[0]
	all := reachable(starts)
	if err := checkFanOut(all); err != nil {
		return nil, err
	}
	for _, n := range all {
		s.meter.attach(n)
	}
	s.patterns.known = nil
	return s, nil
}

// compileAt returns the schema at each of some URL fragments.
func compileAt(engine *patterns, value any, fragments []string) (all []*node, _ error) {
	compiler := jsonschema.NewCompiler()
	compiler.UseRegexpEngine(engine.compile)
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	if err := compiler.AddResource(location, value); err != nil {
		return nil, err
	}
	for _, fragment := range fragments {
		compiled, err := compiler.Compile(location + fragment)
		if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
			err = invalid.Err
		}
		if err != nil {
			return nil, explain(err)
		}
		all = append(all, compiled)
	}
	return all, nil
}

// Check returns an error that names the places where a document does not match the schema.
func (s *Schema) Check(document json.RawMessage) error {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(document))
	if err != nil {
		return err
	}
	if s.comparesNumbers && anyIn(value, isHuge) {
		return errHugeNumber
	}
	s.checking.Lock()
	defer s.checking.Unlock()
	s.patterns.spent = 0
	s.patterns.ranOut = false
	err = s.meter.validate(s.compiled, value, s.patterns.dialect != onlyRE2)
	// Under not or oneOf, a match that was given up could have let the document pass.
	if s.patterns.ranOut {
		return errTooSlow
	}
	return explain(err)
}

func explain(err error) error {
	mismatch, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	var messages []string
	var collect func(*jsonschema.ValidationError)
	collect = func(e *jsonschema.ValidationError) {
		if len(e.Causes) == 0 && len(messages) < maxMessages {
			messages = append(messages, strings.TrimPrefix(e.Error(), "at '': "))
		}
		for _, cause := range e.Causes {
			collect(cause)
		}
	}
	collect(mismatch)
	return errors.New(strings.Join(messages, "; "))
}
