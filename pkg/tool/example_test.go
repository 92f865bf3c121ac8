package tool_test

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/turnbook/turnbook/pkg/tool"
)

func ExampleNew() {
	type order struct {
		ID   string `json:"order_id" jsonschema:"The number on the receipt"`
		Note string `json:"note,omitempty"`
	}
	track := tool.New(
		"track",
		"Find an order",
		func(_ context.Context, call tool.Call, in order) (map[string]string, error) {
			return map[string]string{"order": in.ID, "for": call.User}, nil
		},
	)

	parameters, _ := json.MarshalIndent(track.Parameters, "", "  ")
	fmt.Println(string(parameters))
	result, err := track.Run(context.Background(), tool.Call{User: "u7"}, []byte(`{"order_id":"A1"}`))
	fmt.Println(result.Text, err)
	// Output:
	// {
	//   "type": "object",
	//   "properties": {
	//     "order_id": {
	//       "type": "string",
	//       "description": "The number on the receipt"
	//     },
	//     "note": {
	//       "type": "string"
	//     }
	//   },
	//   "required": [
	//     "order_id"
	//   ],
	//   "additionalProperties": false
	// }
	// {"for":"u7","order":"A1"} <nil>
}
