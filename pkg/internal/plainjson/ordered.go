package plainjson

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"
)

// Object is a JSON object that keeps the order of its keys. A nil *Object reads as an empty one.
type Object struct {
	keys   []string
	values map[string]any
}

// Get returns a key's value, or nil.
func (o *Object) Get(key string) any {
	if o == nil {
		return nil
	}
	return o.values[key]
}

// Len is the number of keys.
func (o *Object) Len() int {
	if o == nil {
		return 0
	}
	return len(o.keys)
}

// Has reports whether a key is present, even as null.
func (o *Object) Has(key string) bool {
	if o == nil {
		return false
	}
	_, has := o.values[key]
	return has
}

// Object returns a key's value if that is an object, or else nil.
func (o *Object) Object(key string) *Object {
	inner, _ := o.Get(key).(*Object)
	return inner
}

// List returns a key's value if that is a list, or else nil.
func (o *Object) List(key string) []any {
	list, _ := o.Get(key).([]any)
	return list
}

// Set adds a key at the end, or replaces its value where it is.
func (o *Object) Set(key string, value any) {
	if o.values == nil {
		o.values = map[string]any{}
	}
	if !o.Has(key) {
		o.keys = append(o.keys, key)
	}
	o.values[key] = value
}

// Delete removes a key.
func (o *Object) Delete(key string) {
	delete(o.values, key)
	o.keys = slices.DeleteFunc(o.keys, func(other string) bool { return other == key })
}

// All yields the keys and their values, in order.
func (o *Object) All() iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		if o == nil {
			return
		}
		for _, key := range o.keys {
			if !yield(key, o.values[key]) {
				return
			}
		}
	}
}

// Ordered is like Canonical, but keeps the order of keys. A repeated key has its first place and its last value.
func Ordered(document []byte) (json.RawMessage, error) {
	value, err := Decode(document)
	if err != nil {
		return nil, err
	}
	return Encode(value), nil
}

// Decode is json.Unmarshal into an any, except that an object is an *Object, and a number is a json.Number.
func Decode(document []byte) (any, error) {
	// Unmarshal checks the syntax, and bounds the depth to which decodeValue recurses.
	if err := json.Unmarshal(document, new(json.RawMessage)); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	return decodeValue(decoder), nil
}

// decodeValue reads the next value of a valid document.
func decodeValue(decoder *json.Decoder) any {
	token, _ := decoder.Token()
	switch token {
	case json.Delim('{'):
		object := &Object{}
		for decoder.More() {
			key := decodeValue(decoder).(string)
			object.Set(key, decodeValue(decoder))
		}
		_, _ = decoder.Token()
		return object
	case json.Delim('['):
		list := []any{}
		for decoder.More() {
			list = append(list, decodeValue(decoder))
		}
		_, _ = decoder.Token()
		return list
	default:
		return token
	}
}

// Encode undoes Decode.
func Encode(value any) json.RawMessage { return appendValue(nil, value) }

func appendValue(out []byte, value any) []byte {
	switch value := value.(type) {
	case *Object:
		out = append(out, '{')
		for key, member := range value.All() {
			out = append(appendValue(out, key), ':')
			out = append(appendValue(out, member), ',')
		}
		return append(bytes.TrimSuffix(out, []byte(",")), '}')
	case []any:
		out = append(out, '[')
		for _, item := range value {
			out = append(appendValue(out, item), ',')
		}
		return append(bytes.TrimSuffix(out, []byte(",")), ']')
	default:
		encoded, _ := Marshal(value)
		return append(out, encoded...)
	}
}
