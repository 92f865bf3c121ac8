// Package schema checks JSON against an operator's JSON Schema.
package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	location = "urn:turnbook:schema"
	// maxMessages keeps an error short enough to read, however much is wrong.
	maxMessages = 10
)

// ErrUncheckable means that it cannot be decided whether a document matches a schema.
var ErrUncheckable = errors.New("a number in it is too large to check")

// Schema is a compiled JSON Schema.
type Schema struct {
	compiled        *jsonschema.Schema
	comparesNumbers bool
}

// Compile compiles a schema that stands alone: a $ref to a file or a URL is an error.
func Compile(document json.RawMessage) (*Schema, error) { return compile(document, nil) }

// CompileForeign compiles the schema of a server that also checks its own input. Patterns that RE2 cannot compile, such
// as lookaheads, match everything.
func CompileForeign(document json.RawMessage) (*Schema, error) {
	return compile(document, func(pattern string) (jsonschema.Regexp, error) {
		if compiled, err := regexp.Compile(pattern); err == nil {
			return compiled, nil
		}
		return regexp.MustCompile(""), nil
	})
}

func compile(document json.RawMessage, patterns jsonschema.RegexpEngine) (*Schema, error) {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(document))
	if err != nil {
		return nil, err
	}
	if anyIn(value, isHuge) {
		return nil, errors.New("a number in it has more than 1,000 digits when it is written out")
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseRegexpEngine(patterns)
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	if err := compiler.AddResource(location, value); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(location)
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		err = invalid.Err
	}
	if err != nil {
		return nil, explain(err)
	}
	return &Schema{compiled, anyIn(value, comparesNumbers)}, nil
}

// Check returns an error that names the places where a document does not match the schema.
func (s *Schema) Check(document json.RawMessage) error {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(document))
	if err != nil {
		return err
	}
	if s.comparesNumbers && anyIn(value, isHuge) {
		return ErrUncheckable
	}
	return explain(s.compiled.Validate(value))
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
