package schema

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

type object = plainjson.Object

var (
	// holdSchemas are the keywords whose value is a schema, or a list of them.
	holdSchemas = strings.Fields(`additionalItems additionalProperties allOf anyOf contains else if items not oneOf
		prefixItems propertyNames then unevaluatedItems unevaluatedProperties`)
	// nameSchemas are the keywords whose value maps names to schemas.
	nameSchemas = strings.Fields("$defs definitions dependencies dependentSchemas patternProperties properties")
)

// walk visits a schema, and then each schema in it. It does not enter data, such as a default or an enum.
func walk(value any, visit func(*object)) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			walk(item, visit)
		}
	case *object:
		visit(value)
		for keyword, inner := range value.All() {
			if slices.Contains(holdSchemas, keyword) {
				walk(inner, visit)
			}
			if slices.Contains(nameSchemas, keyword) {
				for _, named := range value.Object(keyword).All() {
					walk(named, visit)
				}
			}
		}
	}
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// referredTo returns what a schema's $ref points at. It is nil unless that is a JSON Pointer to an object in root.
func referredTo(root, schema *object) *object {
	ref, _ := schema.Get("$ref").(string)
	ref, _ = url.PathUnescape(ref)
	steps := strings.Split(ref, "/")
	if steps[0] != "#" {
		return nil
	}
	var at any = root
	for _, step := range steps[1:] {
		switch parent := at.(type) {
		case *object:
			at = parent.Get(pointerEscapes.Replace(step))
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i < 0 || i >= len(parent) {
				return nil
			}
			at = parent[i]
		default:
			return nil
		}
	}
	target, _ := at.(*object)
	return target
}
