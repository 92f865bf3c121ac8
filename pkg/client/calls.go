package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"iter"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
)

// Call is a tool call that waits for someone.
type Call struct {
	ID string `json:"call_id"`
	// SessionID is set if the call is in a child session, or below one. It can be answered through the parent too.
	SessionID string `json:"session_id,omitempty"`
	// Kind is what it waits for: approval, result, or the resolution of an unknown outcome.
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Server and Tool are set for an MCP tool.
	Server string `json:"server,omitempty"`
	Tool   string `json:"tool,omitempty"`
	// Runner is turnbook, client or provider.
	Runner string `json:"runner"`
	// Arguments are exactly what the tool gets.
	Arguments json.RawMessage `json:"arguments"`
	// Title and Options are an ACP agent's own.
	Title     string    `json:"title,omitempty"`
	Options   []Option  `json:"options,omitempty"`
	ExpiresAt time.Time `json:"expires_at"`

	// The rest is for an approval. Revision rises when the call asks again: after an edit, or on meeting a limit.
	Revision int `json:"revision,omitempty"`
	// Approvers is how many different keys must allow it, if more than one. Votes has those that have so far.
	Approvers int    `json:"approvers,omitempty"`
	Votes     []Vote `json:"votes,omitempty"`
	// Editable names the arguments that an answer may change.
	Editable []string `json:"editable,omitempty"`
	// OverLimit says which limits the call would pass.
	OverLimit string `json:"over_limit,omitempty"`
	// Reason and UnknownAt say why, and since when, a resolution's outcome is unknown.
	Reason    string     `json:"reason,omitempty"`
	UnknownAt *time.Time `json:"unknown_at,omitempty"`
}

// Vote is one approver's allow.
type Vote struct {
	Actor string `json:"actor,omitempty"`
	KeyID string `json:"key_id"`
}

// Answer returns a decision on the call as it is here. An allow is refused if the call has changed since.
func (c Call) Answer(decision Decision) Answer {
	answer := Answer{Decision: decision, Revision: c.Revision}
	if c.Revision > 1 {
		answer.Arguments = c.Arguments
	}
	return answer
}

// Option is one of an ACP agent's choices.
type Option struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Kind string `json:"kind"`
}

// Approval is a call that waits for a person, with its session and turn.
type Approval struct {
	SessionID string `json:"session_id"`
	TurnID    string `json:"turn_id"`
	Agent     string `json:"agent"`
	User      string `json:"user"`
	Call
}

// Decision is a person's verdict.
type Decision string

// The decisions.
const (
	Allow Decision = "allow"
	Deny  Decision = "deny"
)

// Answer allows or denies a call that waits for approval. It needs a Decision or an OptionID.
type Answer struct {
	Decision Decision `json:"decision,omitempty"`
	OptionID string   `json:"option_id,omitempty"`
	// Reason is told to the model, for a denial.
	Reason string `json:"reason,omitempty"`
	Actor  string `json:"actor,omitempty"`
	// Remember gives the same answer to this tool's other approvals in the session.
	Remember bool `json:"remember,omitempty"`
	// Arguments is anything that is a JSON object, with all of the arguments that an allow is for. If they differ from
	// the call's, that is an edit. After an edit they are required.
	Arguments any `json:"arguments,omitempty"`
	// Revision, if set, is that of the call as the person saw it.
	Revision int `json:"revision,omitempty"`
}

// Result is how a call ended.
type Result struct {
	// Output is a string, a list of Part, or anything else that can be JSON.
	Output  any    `json:"output"`
	IsError bool   `json:"is_error,omitempty"`
	Actor   string `json:"actor,omitempty"`
}

// Approvals lists what waits for a person, longest wait first.
func (c *Client) Approvals(ctx context.Context) iter.Seq2[Approval, error] {
	return list[Approval](ctx, c, "/v1/approvals", query("limit", "100"), "cursor")
}

// Answer allows or denies a call. If it is too late, the error's Code says why. If the call needs more
// approvers, the reply has VotesNeeded.
func (c *Client) Answer(ctx context.Context, sessionID, callID string, answer Answer) (ApprovalResolved, error) {
	r := request{method: http.MethodPost, path: sessionPath(sessionID, "calls", callID, "approval"), body: answer}
	r.header = http.Header{"Idempotency-Key": {rand.Text()}}
	return fetch[ApprovalResolved](ctx, c, r)
}

// PostResult gives the result of a client tool or an async tool, or says how an unknown call ended.
func (c *Client) PostResult(ctx context.Context, sessionID, callID string, result Result) (ToolFinished, error) {
	if result.Output == nil {
		result.Output = ""
	}
	r := request{method: http.MethodPost, path: sessionPath(sessionID, "calls", callID, "result"), body: result}
	return fetch[ToolFinished](ctx, c, r)
}

// Tool runs a client tool. The model is told its output, or its error. If the process dies before the result is
// posted, the call is offered again, so use its ID as the idempotency key of any side effect.
type Tool func(ctx context.Context, call Call) (any, error)

// Typed makes a Tool of a function that takes the arguments as a struct.
func Typed[In, Out any](run func(context.Context, Call, In) (Out, error)) Tool {
	return func(ctx context.Context, call Call) (any, error) {
		var arguments In
		if err := json.Unmarshal(call.Arguments, &arguments); err != nil {
			return nil, err
		}
		return run(ctx, call, arguments)
	}
}

// ServeTools runs a turn's client tools, by name, until it has ended or waits only for something else.
// The calls of one round run at the same time.
func (c *Client) ServeTools(ctx context.Context, turn Turn, tools map[string]Tool) (Turn, error) {
	for served := true; served; {
		var err error
		turn, err = c.Wait(ctx, turn)
		if err != nil {
			return turn, err
		}
		var running errgroup.Group
		served = false
		for _, call := range turn.Pending {
			if tool := tools[call.Name]; tool != nil && call.Kind == "result" && call.Runner == "client" {
				served = true
				running.Go(func() error { return c.serve(ctx, turn.SessionID, call, tool) })
			}
		}
		if err := running.Wait(); err != nil {
			return turn, err
		}
	}
	return turn, nil
}

func (c *Client) serve(ctx context.Context, sessionID string, call Call, tool Tool) error {
	output, err := tool(ctx, call)
	result := Result{Output: output}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		result = Result{Output: err.Error(), IsError: true}
	}
	// The tool has run, so its result is posted even if ctx has ended since.
	posting, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	_, outputErr := json.Marshal(result)
	if outputErr == nil {
		_, err = c.PostResult(posting, sessionID, call.ID, result)
		if hasStatus(err, http.StatusRequestEntityTooLarge) || hasStatus(err, http.StatusUnprocessableEntity) {
			outputErr = err
		}
	}
	if outputErr != nil {
		result = Result{Output: "The tool ran, but its output could not be delivered: " + outputErr.Error(), IsError: true}
		_, err = c.PostResult(posting, sessionID, call.ID, result)
	}
	// A conflict means that the call has already ended some other way.
	if hasStatus(err, http.StatusConflict) {
		return nil
	}
	return err
}

func hasStatus(err error, status int) bool {
	refused, fromServer := errors.AsType[*Error](err)
	return fromServer && refused.Status == status
}
