package config

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"reflect"
	"strconv"
)

// sectionsSchema describes the whole file except an agent, which JSONSchema fills in.
//
//go:embed sections.schema.json
var sectionsSchema []byte

// JSONSchema describes the file to editors. It has the keys and their types; only Parse knows how they go together.
func JSONSchema() []byte {
	agent, _ := json.MarshalIndent(schemaOf(reflect.TypeFor[Definition](), declaredKey{}), "    ", "  ")
	return bytes.Replace(sectionsSchema, []byte(`"agent": {}`), append([]byte(`"agent": `), agent...), 1)
}

type jsonObject = map[string]any

// schemaOf describes what readValue takes for a key, or for an item of it.
func schemaOf(of reflect.Type, key declaredKey) jsonObject {
	switch reflect.New(of).Interface().(type) {
	case *string:
		if choices := key.choices(); len(choices) > 0 {
			return jsonObject{"enum": choices}
		}
		return jsonObject{"type": "string"}
	case *bool:
		return jsonObject{"type": "boolean"}
	case *int:
		least, most := rangeOf(key, strconv.Atoi)
		return jsonObject{"type": "integer", "minimum": least, "maximum": most}
	case *float64:
		least, most := rangeOf(key, parseFloat)
		return jsonObject{"type": "number", "minimum": least, "maximum": most}
	case *Duration:
		return jsonObject{"$ref": "#/$defs/duration"}
	case *Dollars:
		return jsonObject{"$ref": "#/$defs/number"}
	case *Params:
		return jsonObject{"type": "object"}
	}
	switch of.Kind() {
	case reflect.Pointer:
		return schemaOf(of.Elem(), key)
	case reflect.Slice:
		return jsonObject{"type": "array", "items": schemaOf(of.Elem(), key)}
	default:
		return schemaOfKeys(of)
	}
}

func schemaOfKeys(of reflect.Type) jsonObject {
	properties := jsonObject{}
	required := []string{}
	for _, key := range declaredKeys(of) {
		property := schemaOf(key.Type, key)
		description := cmp.Or(key.Tag.Get("doc"), key.Tag.Get("hint"))
		if unset := key.Tag.Get("unset"); unset != "" {
			description += " The default is " + unset + "."
		}
		if description != "" {
			property["description"] = description
		}
		properties[key.name()] = property
		if key.isRequired() {
			required = append(required, key.name())
		}
	}
	return jsonObject{"type": "object", "properties": properties, "required": required, "additionalProperties": false}
}
