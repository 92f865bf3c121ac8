package schema

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// knownToFit holds the hashes of schemas that need no change, so that they are not parsed again at each model call.
var knownToFit, _ = lru.New[[sha256.Size]byte, struct{}](16 << 10)

// Fit rewrites a tool's parameters in a form that every model API takes. The result may allow more than the original,
// so it is only for telling the model. A schema that already fits is returned as it is.
func Fit(parameters json.RawMessage) json.RawMessage {
	hash := sha256.Sum256(parameters)
	if _, fits := knownToFit.Get(hash); fits {
		return parameters
	}
	decoded, _ := plainjson.Decode(parameters)
	root, isObject := decoded.(*object)
	if !isObject {
		root = &object{}
	}
	before := plainjson.Encode(root)
	references := referencesIn(root)
	walk(root, fitKeywords)
	flattenRoot(root)
	repair(root, references)
	fitted := plainjson.Encode(root)
	if slices.Equal(before, fitted) {
		knownToFit.Add(hash, struct{}{})
		return parameters
	}
	return fitted
}

// fitKeywords rewrites what is refused at any depth.
func fitKeywords(schema *object) {
	isArray := schema.Get("type") == "array" || slices.Contains(schema.List("type"), "array")
	switch tuple := schema.List("items"); {
	// Before draft 2020-12, a list of items was a tuple.
	case len(tuple) > 0:
		schema.Set("items", anyOf(tuple))
		schema.Delete("additionalItems")
	case isArray && schema.Object("items") == nil:
		schema.Set("items", &object{})
	}
	properties := schema.Object("properties")
	for name, property := range properties.All() {
		if property == true {
			properties.Set(name, &object{})
		}
	}
	// In draft 4, these were flags on the other keyword.
	for exclusive, bound := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		switch schema.Get(exclusive) {
		case true:
			schema.Set(exclusive, schema.Get(bound))
			schema.Delete(bound)
		case false:
			schema.Delete(exclusive)
		}
	}
}

// anyOf returns a schema that allows what any of some schemas does.
func anyOf(choices []any) any {
	var distinct []any
	seen := map[string]bool{}
	for _, choice := range choices {
		if choice == true {
			choice = &object{}
		}
		encoded := string(plainjson.Encode(choice))
		if !seen[encoded] {
			distinct = append(distinct, choice)
		}
		seen[encoded] = true
	}
	if len(distinct) == 1 {
		return distinct[0]
	}
	either := &object{}
	either.Set("anyOf", distinct)
	return either
}

// reference is a schema with a $ref, and what that points at.
type reference struct{ from, to *object }

func referencesIn(root *object) (all []reference) {
	walk(root, func(schema *object) {
		if target := referredTo(root, schema); target != nil {
			all = append(all, reference{schema, target})
		}
	})
	return all
}

// repair puts under $defs what a $ref pointed at before the schema was rewritten, if it is no longer in its place.
func repair(root *object, references []reference) {
	names := map[*object]string{}
	for _, ref := range references {
		if ref.from == root || referredTo(root, ref.from) == ref.to {
			continue
		}
		if root.Object("$defs") == nil {
			root.Set("$defs", &object{})
		}
		if names[ref.to] == "" {
			names[ref.to] = fmt.Sprint("turnbook_moved_", len(names))
			root.Object("$defs").Set(names[ref.to], ref.to)
		}
		ref.from.Set("$ref", "#/$defs/"+names[ref.to])
	}
}
