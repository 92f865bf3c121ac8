package openapi

import (
	"cmp"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schema"
)

const (
	// maxSchemas bounds one tool's parameters, since a model is sent them at every step.
	maxSchemas          = 300
	maxDescriptionBytes = 1000
)

var (
	// plainKeywords mean the same in JSON Schema. Those that are not here or in convert are OpenAPI's own, or examples.
	plainKeywords = strings.Fields("enum const default format minimum maximum multipleOf minLength maxLength " +
		"minItems maxItems uniqueItems minProperties maxProperties")
	types = strings.Fields("string number integer boolean array object null")
)

// converter turns OpenAPI's schemas into JSON Schemas that stand alone. What it leaves out only makes them looser.
type converter struct {
	document
	// depth is how many levels of properties are described.
	depth int
	count int
	// within has the schemas that are being converted, so that one which holds itself is cut off.
	within []*object
	err    error
}

func (c *converter) convert(value any, level int) *object {
	source, err := c.resolve(value)
	c.err = cmp.Or(c.err, err)
	c.count++
	converted := &object{}
	// The arguments themselves are always described, unless even they are without end.
	if source == nil || c.count > maxSchemas && level > 1 || c.count > 10*maxSchemas {
		return converted
	}
	given, _ := value.(*object)
	if description := cmp.Or(text(given, "description"), text(source, "description")); description != "" {
		// A model needs less about what is deep inside an argument.
		converted.Set("description", plainjson.Cut(shorten(description), maxDescriptionBytes/max(1, level*level)))
	}
	setType(converted, source)
	if slices.Contains(c.within, source) || len(c.within) >= maxReferences {
		return converted
	}
	c.within = append(c.within, source)
	defer func() { c.within = c.within[:len(c.within)-1] }()
	copyConstraints(converted, source)
	if level <= c.depth {
		c.addMembers(converted, source, level)
		c.addChoices(converted, source, level)
	}
	return converted
}

func shorten(description string) string {
	return plainjson.Cut(strings.TrimSpace(description), maxDescriptionBytes)
}

func setType(converted, source *object) {
	kind := source.Get("type")
	name, isName := kind.(string)
	switch {
	case kind == nil, isName && !slices.Contains(types, name):
	case isName && source.Get("nullable") == true:
		converted.Set("type", []any{name, "null"})
	default:
		converted.Set("type", kind)
	}
}

func copyConstraints(converted, source *object) {
	for _, keyword := range plainKeywords {
		if source.Get(keyword) != nil {
			converted.Set(keyword, source.Get(keyword))
		}
	}
	// Before 3.1, these are flags on the bound.
	for _, bound := range []string{"minimum", "maximum"} {
		exclusive := "exclusiveM" + bound[1:]
		switch value := source.Get(exclusive); {
		case value == true && converted.Has(bound):
			converted.Set(exclusive, converted.Get(bound))
			converted.Delete(bound)
		case value != nil && value != true && value != false:
			converted.Set(exclusive, value)
		}
	}
	if pattern := text(source, "pattern"); pattern != "" {
		if _, err := schema.Compile(plainjson.Encode(objectOf("pattern", pattern))); err == nil {
			converted.Set("pattern", pattern)
		}
	}
}

func (c *converter) addMembers(converted, source *object, level int) {
	properties := &object{}
	var required []any
	for name, property := range source.Object("properties").All() {
		// Only the server sets such a property.
		if described, _ := c.resolve(property); described.Get("readOnly") == true {
			continue
		}
		properties.Set(name, c.convert(property, level+1))
		if slices.Contains(source.List("required"), any(name)) {
			required = append(required, name)
		}
	}
	if source.Has("properties") {
		converted.Set("properties", properties)
	}
	if required != nil {
		converted.Set("required", required)
	}
	if items := source.Object("items"); items != nil {
		converted.Set("items", c.convert(items, level+1))
	}
	if others := source.Get("additionalProperties"); others != nil && others != false {
		converted.Set("additionalProperties", c.convert(others, level+1))
	}
}

// addChoices writes oneOf as anyOf, since two choices that have been made looser may both match.
func (c *converter) addChoices(converted, source *object, level int) {
	var choices []any
	for _, choice := range slices.Concat(source.List("anyOf"), source.List("oneOf")) {
		choices = append(choices, c.convert(choice, level+1))
	}
	if choices != nil {
		converted.Set("anyOf", choices)
	}
	for _, part := range source.List("allOf") {
		merge(converted, c.convert(part, level))
	}
}

func merge(into, part *object) {
	if properties := into.Object("properties"); properties != nil {
		addMissing(properties, part.Object("properties"))
	}
	required := into.List("required")
	for _, name := range part.List("required") {
		if !slices.Contains(required, name) {
			required = append(required, name)
			into.Set("required", required)
		}
	}
	addMissing(into, part)
}
