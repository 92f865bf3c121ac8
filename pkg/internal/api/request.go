package api

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

const batchPriority = "batch"

// TurnRequest asks for a turn, over HTTP or from a producer.
type TurnRequest struct {
	Input        Input           `json:"input"`
	Context      string          `json:"context,omitempty" doc:"Text for the model with this input, such as the page or the date. It is not shown as the user's message."`
	Agent        string          `json:"agent,omitempty" maxLength:"128" doc:"Opens the session if it is new."`
	User         string          `json:"user,omitempty" doc:"The app's end user. It never changes."`
	IfBusy       session.IfBusy  `json:"if_busy,omitempty" enum:"queue,reject,interrupt" doc:"What to do if another turn has not ended. The default is queue."`
	Stream       bool            `json:"stream,omitempty" doc:"Asks for text deltas on the event stream."`
	Priority     string          `json:"priority,omitempty" enum:"interactive,batch" doc:"A batch turn uses queues of its own, with capped concurrency."`
	Metadata     event.Metadata  `json:"metadata,omitempty"`
	OutputSchema json.RawMessage `json:"output_schema,omitempty" doc:"A JSON Schema that the answer must match. The turn then has output_json, or fails with invalid_output."`
	RunAt        *time.Time      `json:"run_at,omitempty" nullable:"true" doc:"The turn joins the queue then, and is scheduled until then. At most 366 days ahead."`
}

// Input is a string or a list of parts, still as JSON.
type Input struct{ json.RawMessage }

// Schema makes an Input a huma.SchemaProvider. The oneOf is in an extension so that huma does not check it. huma would
// say only that no choice matched, while turns.ReadInput names the field that is wrong.
func (Input) Schema(registry huma.Registry) *huma.Schema {
	return &huma.Schema{Extensions: map[string]any{"oneOf": []*huma.Schema{
		{Type: huma.TypeString}, {Type: huma.TypeArray, Items: schemaOf[event.Part](registry), MaxItems: new(turns.MaxParts)},
	}}}
}

func (r TurnRequest) read() (session.TurnRequest, error) {
	input, err := turns.ReadInput("input", r.Input.RawMessage)
	return session.TurnRequest{
		Kind: event.MessageTurn, Input: input, OutputSchema: r.OutputSchema, Agent: r.Agent, User: r.User,
		IfBusy: r.IfBusy, Stream: r.Stream, Metadata: r.Metadata, Batch: r.Priority == batchPriority,
		Context: r.Context, RunAt: *cmp.Or(r.RunAt, &time.Time{}),
	}, err
}
