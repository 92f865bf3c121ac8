// Package schema checks JSON against a JSON Schema, and fits a tool's schema to what models take.
package schema

import (
	"bytes"
	"encoding/json"
	"errors"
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
	dialect         dialect
	// source is kept only if a pattern backtracks.
	source any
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
	engine := &patterns{dialect: dialect}
	compiled, err := compileWith(engine, value)
	if err != nil {
		return nil, err
	}
	schema := &Schema{compiled: compiled, comparesNumbers: anyIn(value, comparesNumbers), dialect: dialect}
	if engine.backtracks.Load() {
		schema.source = value
	}
	return schema, nil
}

func compileWith(engine *patterns, value any) (*jsonschema.Schema, error) {
	compiler := jsonschema.NewCompiler()
	compiler.UseRegexpEngine(engine.compile)
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	if err := compiler.AddResource(location, value); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(location)
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		err = invalid.Err
	}
	return compiled, explain(err)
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
	if s.source != nil {
		return s.checkInTime(value)
	}
	return explain(s.compiled.Validate(value))
}

// checkInTime compiles the schema again, because the library has no other way to give each check a time limit of its
// own.
func (s *Schema) checkInTime(value any) error {
	engine := &patterns{dialect: s.dialect}
	compiled, err := compileWith(engine, s.source)
	if err != nil {
		return err
	}
	err = compiled.Validate(value)
	// Under not or oneOf, a match that was given up could have let the document pass.
	if engine.ranOut {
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
