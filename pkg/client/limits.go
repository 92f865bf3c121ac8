package client

import (
	"context"
	"encoding/json"
	"time"
)

// LimitsQuery says whose limits to read. A limit that is for something which it does not name has no Used or Left.
type LimitsQuery struct {
	// User defaults to the session's.
	User, SessionID string
	// Arguments is a JSON object, with the values that any limits per argument are for.
	Arguments json.RawMessage
}

// Limits is what is left of the tool limits, and of the monthly budgets.
type Limits struct {
	Tools   []ToolLimit   `json:"data"`
	Budgets []MonthBudget `json:"budgets"`
}

// Allowance is how much of a limit has been taken. The figures are decimal numbers.
type Allowance struct {
	Max string `json:"max"`
	// Used includes what is reserved.
	Used     *string    `json:"used"`
	Left     *string    `json:"left"`
	ResetsAt *time.Time `json:"resets_at"`
}

// ToolLimit is one of a tool's limits.
type ToolLimit struct {
	Tool string `json:"tool"`
	// Sum is the argument that is added up. It is empty if calls are counted.
	Sum string `json:"sum"`
	// Per is session, user, tenant or arguments.NAME.
	Per    string `json:"per"`
	Period string `json:"period"`
	// Then is deny or ask.
	Then string `json:"then"`
	Allowance
}

// MonthBudget is a budget in USD.
type MonthBudget struct {
	// Per is tenant or user.
	Per    string `json:"per"`
	Strict bool   `json:"strict"`
	Allowance
}

// Limits reads what is left of the tool limits and the monthly budgets.
func (c *Client) Limits(ctx context.Context, of LimitsQuery) (Limits, error) {
	asked := query("user", of.User, "session_id", of.SessionID, "arguments", string(of.Arguments))
	return fetch[Limits](ctx, c, request{path: "/v1/limits?" + asked.Encode()})
}
