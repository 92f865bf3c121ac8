package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// JSON Schema ignores unknown keywords, and a test passes if the value is absent or of another type. So a mistake in an
// approval rule would silently match every call, or none. This file finds such mistakes.

type object = map[string]any

var (
	// Combining keywords hold schemas for the same value, and element keywords for a list's items.
	combining = strings.Fields("allOf anyOf oneOf not if then else")
	elements  = strings.Fields("items contains")
	// keywordTypes gives the type of value that each other keyword tests. It is empty for those that test any.
	keywordTypes = func() map[string]string {
		all := map[string]string{}
		for kind, keywords := range map[string]string{
			"":       "const description enum type",
			"number": "exclusiveMaximum exclusiveMinimum maximum minimum multipleOf",
			"string": "maxLength minLength pattern",
			"array":  "contains items maxContains maxItems minContains minItems uniqueItems",
			"object": "additionalProperties maxProperties minProperties properties required",
		} {
			for keyword := range strings.FieldsSeq(keywords) {
				all[keyword] = kind
			}
		}
		return all
	}()
)

func decodeSchema(document json.RawMessage) (decoded object) {
	_ = json.Unmarshal(document, &decoded)
	return decoded
}

func listOf(value any) []any {
	if list, ok := value.([]any); ok || value == nil {
		return list
	}
	return []any{value}
}

// checkRule checks a rule against the schema of the value that it tests. valueSchema is nil if that is not known.
func checkRule(when any, valueSchema object, path string) error {
	rule, isSchema := when.(object)
	if !isSchema {
		return fmt.Errorf("%v would not be compared with %s; write {const: %[1]v}", when, cmp.Or(path, "the arguments"))
	}
	for _, keyword := range names(rule) {
		if err := checkKeyword(keyword, rule[keyword], valueSchema, path); err != nil {
			return err
		}
	}
	return nil
}

func checkKeyword(keyword string, value any, valueSchema object, path string) (err error) {
	kind, known := keywordTypes[keyword]
	switch {
	case slices.Contains(combining, keyword):
		for _, inner := range listOf(value) {
			err = cmp.Or(err, checkRule(inner, valueSchema, path))
		}
	case !known:
		err = fmt.Errorf(
			"%q is not a JSON Schema keyword that a rule can use; write a rule as in {properties: {amount: {minimum: 100}}}",
			keyword,
		)
	case !mayBe(valueSchema, kind):
		err = fmt.Errorf(
			"%s tests a value of type %s, which %s never is; correct the rule or the parameters",
			keyword,
			kind,
			path,
		)
	case slices.Contains(elements, keyword):
		items, _ := valueSchema["items"].(object)
		err = checkRule(value, items, path+"[]")
	case keyword == "const" || keyword == "enum":
		if keyword == "const" {
			value = []any{value}
		}
		for _, choice := range listOf(value) {
			if !mayBe(valueSchema, typeOf(choice)) {
				err = fmt.Errorf(
					"the %s %v can never equal %s, which is of type %v; add or remove quotes",
					typeOf(choice),
					choice,
					path,
					valueSchema["type"],
				)
			}
		}
	case keyword == "required":
		for _, name := range listOf(value) {
			_, missing := property(valueSchema, path, fmt.Sprint(name))
			err = cmp.Or(err, missing)
		}
	case keyword == "properties":
		tests, _ := value.(object)
		for _, name := range names(tests) {
			inner, missing := property(valueSchema, path, name)
			err = cmp.Or(err, missing, checkRule(tests[name], inner, strings.TrimPrefix(path+"."+name, ".")))
		}
	}
	return err
}

// property finds the schema of an argument. Below the top, an object that describes no properties may have any.
func property(valueSchema object, path, name string) (object, error) {
	declared, _ := valueSchema["properties"].(object)
	found, ok := declared[name]
	if !ok && valueSchema != nil && (path == "" || len(declared) > 0) {
		return nil, fmt.Errorf("the argument %q is not among the tool's parameters (%s); correct one of the two",
			strings.TrimPrefix(path+"."+name, "."), cmp.Or(strings.Join(names(declared), ", "), "it has none"))
	}
	inner, _ := found.(object)
	return inner, nil
}

func mayBe(valueSchema object, kind string) bool {
	types := listOf(valueSchema["type"])
	return kind == "" || types == nil || slices.Contains(types, any(kind)) ||
		kind == "number" && slices.Contains(types, any("integer"))
}

func typeOf(value any) string {
	switch value.(type) {
	case nil:
		return "null"
	case bool:
		return "boolean"
	case string:
		return "string"
	case []any:
		return "array"
	case object:
		return "object"
	default:
		return "number"
	}
}

// makeStrict rewrites an allow rule so that its tests fail on a value that is absent or of another type. Otherwise such
// a call would be allowed.
func makeStrict(when any) {
	rule, _ := when.(object)
	for _, keyword := range names(rule) {
		if kind := keywordTypes[keyword]; kind != "" && rule["type"] == nil {
			rule["type"] = kind
		}
		if slices.Contains([]string{"allOf", "anyOf", "oneOf", "then", "else", "items", "contains"}, keyword) {
			for _, inner := range listOf(rule[keyword]) {
				makeStrict(inner)
			}
		}
	}
	tests, _ := rule["properties"].(object)
	for _, name := range names(tests) {
		makeStrict(tests[name])
		if !slices.Contains(listOf(rule["required"]), any(name)) {
			rule["required"] = append(listOf(rule["required"]), name)
		}
	}
}
