package responses

import (
	"encoding/json"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Response is OpenAI's response object.
type Response struct {
	ID                 string            `json:"id"`
	Object             string            `json:"object" enum:"response"`
	CreatedAt          int64             `json:"created_at" doc:"When its turn was accepted."`
	Status             string            `json:"status" enum:"queued,in_progress,completed,incomplete,failed,cancelled"`
	Model              string            `json:"model" doc:"The agent's name."`
	Output             []map[string]any  `json:"output" nullable:"false"`
	Error              any               `json:"error" doc:"Null, or a code and a message."`
	IncompleteDetails  any               `json:"incomplete_details" doc:"Null, or a reason."`
	Usage              any               `json:"usage" doc:"Null until the response has ended and its provider has counted."`
	Conversation       map[string]string `json:"conversation" doc:"Its id is the session's."`
	PreviousResponseID *string           `json:"previous_response_id"`
	Instructions       *string           `json:"instructions"`
	Metadata           map[string]string `json:"metadata"`
	Text               map[string]any    `json:"text"`
	Background         bool              `json:"background"`
	Store              bool              `json:"store"`
	Tools              []any             `json:"tools" nullable:"false" doc:"Always empty."`
	ToolChoice         string            `json:"tool_choice"`
	ParallelToolCalls  bool              `json:"parallel_tool_calls"`
	Temperature        *float64          `json:"temperature"`
	TopP               *float64          `json:"top_p"`
}

// originKey is the key of a turn's metadata under which it has its origin.
const originKey = "openai_request"

// origin is what a turn keeps of the request that made it.
type origin struct {
	Fingerprint string `json:"fingerprint"`
	Previous    string `json:"previous_response_id,omitempty"`
	Background  bool   `json:"background,omitempty"`
}

func originOf(metadata event.Metadata) (o origin) {
	_ = json.Unmarshal(metadata[originKey], &o)
	return o
}

// newResponse is a response with no output yet.
func newResponse(id ID, turn frontend.Turn, accepted event.TurnAccepted) Response {
	origin := originOf(turn.Metadata)
	if id.Index > 0 {
		origin.Previous = id.at(id.Index - 1).String()
	}
	response := Response{
		ID:                 id.String(),
		Object:             "response",
		CreatedAt:          turn.CreatedAt.Unix(),
		Status:             inProgress,
		Model:              turn.Head.Agent,
		Output:             []fields{},
		Conversation:       map[string]string{"id": id.SessionID},
		PreviousResponseID: plainjson.OrNull(origin.Previous),
		Instructions:       plainjson.OrNull(accepted.Instructions),
		Metadata:           map[string]string{},
		Text:               fields{"format": fields{"type": "text"}},
		Background:         origin.Background,
		Store:              true,
		Tools:              []any{},
		ToolChoice:         "auto",
		ParallelToolCalls:  true,
	}
	if accepted.OutputSchema != nil {
		response.Text["format"] = fields{"type": "json_schema", "name": "answer", "schema": accepted.OutputSchema}
	}
	for key, value := range turn.Metadata {
		var text string
		if json.Unmarshal(value, &text) == nil {
			response.Metadata[key] = text
		}
	}
	return response
}

func usageOf(tokens usage.Tokens) any {
	if tokens.Input == nil || tokens.Output == nil {
		return nil
	}
	return fields{
		"input_tokens": tokens.AllInput(),
		"input_tokens_details": fields{
			"cached_tokens": usage.OrZero(tokens.CacheRead), "cache_write_tokens": usage.OrZero(tokens.CacheWrite),
		},
		"output_tokens":         *tokens.Output,
		"output_tokens_details": fields{"reasoning_tokens": usage.OrZero(tokens.Reasoning)},
		"total_tokens":          tokens.AllInput() + *tokens.Output,
	}
}

func userMessage(id ID, input []event.Part) fields {
	content := make([]fields, len(input))
	for i, part := range input {
		switch part.Type {
		case event.TextPart:
			content[i] = fields{"type": "input_text", "text": part.Text}
		case event.ImagePart:
			content[i] = fields{"type": "input_image", "image_url": part.DataURL(), "detail": "auto"}
		default:
			content[i] = fields{"type": "input_file", "file_data": part.DataURL(), "filename": part.Name}
		}
	}
	// With an id of ID.item's form, resending this would mean resending the response too.
	itemID := "msg_" + id.TurnID
	return fields{"type": messageItem, "id": itemID, "role": event.UserRole, "status": completed, "content": content}
}
