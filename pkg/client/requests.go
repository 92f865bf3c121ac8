package client

import (
	"context"
	"encoding/json"
	"iter"
)

// ModelRequest is what a model was sent at one step of a turn, in one form for every provider.
type ModelRequest struct {
	Step int `json:"step"`
	// Answered is false if the provider failed.
	Answered     bool           `json:"answered"`
	Model        string         `json:"model"`
	Instructions string         `json:"instructions"`
	Tools        []ModelTool    `json:"tools"`
	Messages     []ModelMessage `json:"messages"`
}

// ModelTool is a tool as a model was told of it.
type ModelTool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
}

// ModelMessage is one message of a request.
type ModelMessage struct {
	Role    string      `json:"role"`
	Content []Part      `json:"content"`
	Calls   []ModelCall `json:"tool_calls,omitempty"`
}

// ModelCall is an earlier call, with its result.
type ModelCall struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
	Output    string          `json:"output"`
}

// ModelRequests lists what a turn has sent to its model. It needs the scope admin.
func (c *Client) ModelRequests(ctx context.Context, sessionID, turnID string) iter.Seq2[ModelRequest, error] {
	return list[ModelRequest](ctx, c, sessionPath(sessionID, "turns", turnID, "requests"), query(), "cursor")
}
