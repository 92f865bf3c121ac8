package config

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A declared key is a struct field. Its Go type says how the value is read: string, bool, int, float64, Duration,
// Dollars, Params, or a pointer, a slice or a struct of those. Use a pointer where 0 or false differs from "not set".
// Its tags say the rest:
//
//	json         the key's name
//	doc          its description, in the OpenAPI document and for editors
//	hint         a description for editors alone
//	range        "least,most", which a number or a Duration must have
//	choices      the values that a string may have
//	refers       what a string names in the config: provider, tool, mcp server or target
//	unset        the value that applies if the key is left out
//	fingerprint  "no" if a change should neither start a new provider session nor drop earlier reasoning
//
// Any other tag, such as maxLength, is huma's, and applies only in the API.
type declaredKey struct{ reflect.StructField }

// declaredKeys lists a struct's keys in order, with those of its embedded structs.
func declaredKeys(of reflect.Type) (all []declaredKey) {
	for _, field := range reflect.VisibleFields(of) {
		if !field.Anonymous {
			all = append(all, declaredKey{field})
		}
	}
	return all
}

func (k declaredKey) name() string {
	name, _, _ := strings.Cut(k.Tag.Get("json"), ",")
	return name
}

func (k declaredKey) isRequired() bool { return k.Tag.Get("json") == k.name() }

func (k declaredKey) choices() []string {
	return strings.FieldsFunc(k.Tag.Get("choices"), func(r rune) bool { return r == ',' })
}

// rangeOf reads a key's range. A bad one is a mistake in this package, which its tests find.
func rangeOf[T any](k declaredKey, parse func(string) (T, error)) (least, most T) {
	first, second, _ := strings.Cut(k.Tag.Get("range"), ",")
	least, leastErr := parse(first)
	most, mostErr := parse(second)
	if leastErr != nil || mostErr != nil {
		panic(fmt.Sprintf(`the key %s needs a tag such as range:"1,10"`, k.name()))
	}
	return least, most
}

func parseFloat(text string) (float64, error) { return strconv.ParseFloat(text, 64) }

// readDeclared reads a mapping into a struct of declared keys. It returns the keys that were given, for later errors.
func (c *Config) readDeclared(f field, into reflect.Value) (given map[string]field) {
	given = map[string]field{}
	known := keys{}
	var required []string
	for _, key := range declaredKeys(into.Type()) {
		value := into.FieldByIndex(key.Index)
		if unset := key.Tag.Get("unset"); unset != "" {
			c.readValue(f.child("", f.Line, &yaml.Node{Kind: yaml.ScalarNode, Value: unset}), key, value)
		}
		known[key.name()] = func(f field) {
			given[key.name()] = f
			c.readValue(f, key, value)
		}
		if key.isRequired() {
			required = append(required, key.name())
		}
	}
	f.object(known, required...)
	return given
}

func (c *Config) readValue(f field, key declaredKey, into reflect.Value) {
	switch target := into.Addr().Interface().(type) {
	case *string:
		*target = c.readText(f, key)
	case *bool:
		*target = f.boolean()
	case *int:
		*target = f.count(rangeOf(key, strconv.Atoi))
	case *float64:
		*target = f.number(rangeOf(key, parseFloat))
	case *Duration:
		*target = Duration(f.duration(rangeOf(key, ParseDuration)).String())
	case *Dollars:
		*target = f.dollars().String()
	case *Params:
		*target = f.params()
	default:
		c.readCompound(f, key, into)
	}
}

func (c *Config) readCompound(f field, key declaredKey, into reflect.Value) {
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		c.readValue(f, key, into.Elem())
	case reflect.Slice:
		f.items(func(f field) {
			item := reflect.New(into.Type().Elem()).Elem()
			c.readValue(f, key, item)
			into.Set(reflect.Append(into, item))
		})
	case reflect.Struct:
		c.readDeclared(f, into)
	default:
		panic(fmt.Sprintf("the key %s has the type %s, which readValue does not know", key.name(), into.Type()))
	}
}

func (c *Config) readText(f field, key declaredKey) string {
	if what := key.Tag.Get("refers"); what != "" {
		return f.oneOf(what, c.namesOf(what)...)
	}
	if choices := key.choices(); len(choices) > 0 {
		return f.oneOf(key.name(), choices...)
	}
	return f.text()
}

func (c *Config) namesOf(what string) []string {
	switch what {
	case "provider":
		return names(c.Providers)
	case "tool":
		return slices.Concat(names(c.Tools), names(c.MCPServers))
	case "mcp server":
		return names(c.MCPServers)
	default:
		return names(c.Notify)
	}
}

// yamlOf writes declared keys as the file would have them, without those that are not set.
func yamlOf(declared any) (*yaml.Node, error) {
	value := reflect.ValueOf(declared)
	node := &yaml.Node{}
	if text, isText := declared.(string); isText {
		node.SetString(text)
		return node, nil
	}
	switch declared := declared.(type) {
	case Params:
		return declared.yaml()
	case []Fallback:
		return yamlOfList(declared)
	}
	if value.Kind() != reflect.Struct {
		return node, node.Encode(declared)
	}
	node.Kind = yaml.MappingNode
	for _, key := range declaredKeys(value.Type()) {
		field := value.FieldByIndex(key.Index)
		if field.IsZero() && !key.isRequired() {
			continue
		}
		written, err := yamlOf(field.Interface())
		if err != nil {
			return nil, err
		}
		if written.Kind != yaml.ScalarNode {
			written.Style = yaml.FlowStyle
		}
		node.Content = append(node.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key.name()}, written)
	}
	return node, nil
}

// MarshalYAML makes a Definition a yaml.Marshaler.
func (d Definition) MarshalYAML() (any, error) { return yamlOf(d) }

func yamlOfList[T any](items []T) (*yaml.Node, error) {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range items {
		written, err := yamlOf(item)
		if err != nil {
			return nil, err
		}
		list.Content = append(list.Content, written)
	}
	return list, nil
}
