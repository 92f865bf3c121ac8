package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

const (
	// maxBranches bounds the work of flattening, since a schema may come from a browser.
	maxBranches  = 256
	maxNoteBytes = 8 << 10
)

// refusedAtRoot are the keywords that model APIs take only inside a property.
var refusedAtRoot = strings.Fields("$ref allOf anyOf oneOf not enum const")

// flattenRoot makes the root a plain object that has the properties of all its branches. The keywords that it removes
// go in the description, where the model can still read them.
func flattenRoot(root *object) {
	removed := &object{}
	hasRefused := false
	for keyword, value := range root.All() {
		if slices.Contains(refusedAtRoot, keyword) {
			removed.Set(keyword, value)
			hasRefused = true
		}
	}
	root.Set("type", "object")
	if hasRefused {
		f := flattener{root: root, known: map[*object]shape{}}
		f.shapeOf(root).writeTo(root)
		describe(root, removed)
		for _, keyword := range refusedAtRoot {
			root.Delete(keyword)
		}
	}
	if root.Object("properties") == nil {
		root.Set("properties", &object{})
	}
}

func describe(root, removed *object) {
	encoded := plainjson.Encode(removed)
	if len(encoded) > maxNoteBytes {
		return
	}
	description, _ := root.Get("description").(string)
	description += "\nThe arguments must also match this JSON Schema: " + string(encoded)
	root.Set("description", strings.TrimSpace(description))
}

// shape is what a schema says of an object's properties.
type shape struct {
	// properties maps each name to a list of the schemas that it may match.
	properties *object
	// required is an ordered set of names.
	required *object
}

func newShape() shape { return shape{&object{}, &object{}} }

func (s shape) writeTo(root *object) {
	properties := &object{}
	for name := range s.properties.All() {
		properties.Set(name, anyOf(s.properties.List(name)))
	}
	root.Set("properties", properties)
	var required []any
	for name := range s.required.All() {
		required = append(required, name)
	}
	if required != nil {
		root.Set("required", required)
	}
}

// add takes in a shape that must also hold. Of two descriptions of a property, the first is kept.
func (s shape) add(other shape) {
	for name, choices := range other.properties.All() {
		if !s.properties.Has(name) {
			s.properties.Set(name, choices)
		}
	}
	for name := range other.required.All() {
		s.required.Set(name, true)
	}
}

// addChoices lets a property also match some other schemas.
func (s shape) addChoices(name string, choices []any) {
	all := s.properties.List(name)
	for _, choice := range choices {
		// A choice that is not an object is the schema false: that branch forbids the property.
		if _, isObject := choice.(*object); isObject && !slices.Contains(all, choice) {
			all = append(all, choice)
		}
	}
	if len(all) > 0 {
		s.properties.Set(name, all)
	}
}

type flattener struct {
	root *object
	// known has each schema's shape. That is empty while it is being worked out, which ends a cycle of references.
	known    map[*object]shape
	branches int
}

func (f *flattener) shapeOf(value any) shape {
	schema, _ := value.(*object)
	if schema == nil || f.branches == maxBranches {
		return shape{}
	}
	f.branches++
	if known, isKnown := f.known[schema]; isKnown {
		return known
	}
	f.known[schema] = shape{}
	whole := newShape()
	for name, property := range schema.Object("properties").All() {
		whole.properties.Set(name, []any{property})
	}
	for _, name := range schema.List("required") {
		whole.required.Set(fmt.Sprint(name), true)
	}
	whole.add(f.shapeOf(referredTo(f.root, schema)))
	for _, part := range schema.List("allOf") {
		whole.add(f.shapeOf(part))
	}
	whole.add(f.either(schema.List("anyOf")))
	whole.add(f.either(schema.List("oneOf")))
	f.known[schema] = whole
	return whole
}

// either has the properties of every branch, and requires those that every branch does.
func (f *flattener) either(branches []any) shape {
	union := newShape()
	requiredBy := map[string]int{}
	for _, branch := range branches {
		one := f.shapeOf(branch)
		for name := range one.properties.All() {
			union.addChoices(name, one.properties.List(name))
		}
		for name := range one.required.All() {
			requiredBy[name]++
			if requiredBy[name] == len(branches) {
				union.required.Set(name, true)
			}
		}
	}
	return union
}
