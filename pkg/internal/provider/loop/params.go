package loop

import (
	"encoding/json"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// Encode writes a request's body with an agent's params merged in, as a JSON Merge Patch (RFC 7386) is: objects are
// merged, null removes a field, and any other value replaces it. The rest of the body keeps its bytes.
func Encode(body any, params config.Params) (json.RawMessage, error) {
	encoded, err := plainjson.Marshal(body)
	if err != nil || len(params) == 0 {
		return encoded, err
	}
	return merge(encoded, params)
}

func merge(target json.RawMessage, patch config.Params) (json.RawMessage, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(target, &fields) != nil || fields == nil {
		fields = map[string]json.RawMessage{}
	}
	for name, value := range patch {
		var inner config.Params
		var err error
		switch {
		case value == nil || string(value) == "null":
			delete(fields, name)
		case json.Unmarshal(value, &inner) == nil:
			fields[name], err = merge(fields[name], inner)
		default:
			fields[name] = value
		}
		if err != nil {
			return nil, err
		}
	}
	return plainjson.Marshal(fields)
}
