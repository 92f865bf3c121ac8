package session

import "github.com/turnbook/turnbook/pkg/internal/plainjson"

// MarshalJSON writes the form of a request that is hashed. The model gets the output schema in its author's order, but
// the hash has it sorted: a client's JSON library may order the keys differently when it repeats a request.
func (r TurnRequest) MarshalJSON() (_ []byte, err error) {
	if r.OutputSchema != nil {
		r.OutputSchema, err = plainjson.Canonical(r.OutputSchema)
	}
	if err != nil {
		return nil, err
	}
	type fields TurnRequest
	return plainjson.Marshal(fields(r))
}
