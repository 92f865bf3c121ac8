package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"iter"
	"net/http"
	"time"
)

// Status is the state of a turn or a session.
type Status string

// The statuses. Only a session is ever Idle.
const (
	Idle      Status = "idle"
	Scheduled Status = "scheduled"
	Queued    Status = "queued"
	Running   Status = "running"
	Waiting   Status = "waiting"
	Completed Status = "completed"
	Failed    Status = "failed"
	Cancelled Status = "cancelled"
)

// Ended reports whether a turn has reached its terminal event.
func (s Status) Ended() bool { return s == Completed || s == Failed || s == Cancelled }

// Part is a piece of an input.
type Part struct {
	// Type is text, image or document.
	Type      string `json:"type"`
	Text      string `json:"text,omitempty"`
	MediaType string `json:"media_type,omitempty"`
	Data      []byte `json:"data,omitempty"`
	// Name is a file's name, which the model is told.
	Name string `json:"name,omitempty"`
}

// Text is an input that is only text. Append to it for more.
func Text(text string) []Part { return []Part{{Type: "text", Text: text}} }

// TurnRequest asks for a turn. Only Input is required, and Agent if the session is new.
type TurnRequest struct {
	Input []Part `json:"input"`
	Agent string `json:"agent,omitempty"`
	User  string `json:"user,omitempty"`
	// IfBusy is queue, reject or interrupt.
	IfBusy string `json:"if_busy,omitempty"`
	// Priority is interactive or batch.
	Priority string `json:"priority,omitempty"`
	// Stream makes Follow yield the text as it is written. Client.Stream does that without it.
	Stream bool `json:"stream,omitempty"`
	// OutputSchema is a JSON Schema that the answer must match.
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
	Metadata     map[string]any  `json:"metadata,omitempty"`
	// RunAt, if it is in the future, keeps the turn Scheduled until then.
	RunAt time.Time `json:"run_at,omitzero"`
	// IdempotencyKey is made up if it is empty. Set it if your own process may repeat the request after a crash.
	IdempotencyKey string `json:"-"`
	// Context is text for the model with this input, such as the page or the date. It is not the user's message.
	Context string `json:"context,omitempty"`
}

// Turn is one input and everything that the agent does about it.
type Turn struct {
	ID        string `json:"id"`
	SessionID string `json:"session_id"`
	// Kind is message or compaction.
	Kind       string          `json:"kind"`
	Status     Status          `json:"status"`
	Priority   string          `json:"priority"`
	Output     string          `json:"output"`
	OutputJSON json.RawMessage `json:"output_json"`
	StopReason string          `json:"stop_reason"`
	Model      string          `json:"model"`
	Pending    []Call          `json:"pending"`
	Usage      Usage           `json:"usage"`
	Error      *Failure        `json:"error"`
	Metadata   map[string]any  `json:"metadata"`
	// Trace says where to find the turn at its provider.
	Trace map[string]string `json:"trace"`
	// FirstSeq is the turn's first event.
	FirstSeq  int64      `json:"first_seq"`
	CreatedAt time.Time  `json:"created_at"`
	StartedAt *time.Time `json:"started_at"`
	EndedAt   *time.Time `json:"ended_at"`
	RunAt     *time.Time `json:"run_at,omitempty"`
	// Children are the sessions of the agents that it has called. Their usage is part of Usage.
	Children []ChildSession `json:"children,omitempty"`
	// Batch is set if it is an attempt at a batch's item.
	Batch *TurnBatch `json:"batch,omitempty"`

	// Retries counts the provider's retryable errors, and Recoveries the workers that were lost.
	Retries    int `json:"retries"`
	Recoveries int `json:"recoveries"`
	// These three say why a running turn is slow.
	Attempts      int        `json:"attempts"`
	LastError     *Failure   `json:"last_error"`
	NextAttemptAt *time.Time `json:"next_attempt_at"`
	// LastHeardAt is when the provider of a running turn last sent anything, or else when the turn started.
	LastHeardAt *time.Time `json:"last_heard_at"`
}

// ChildSession is the session that answers a call to another agent.
type ChildSession struct {
	SessionID string `json:"session_id"`
	CallID    string `json:"call_id"`
	Agent     string `json:"agent"`
	// Status is that of its turn.
	Status Status `json:"status"`
	Usage  Usage  `json:"usage"`
}

// Failure says why a turn failed.
type Failure struct {
	// Code is stable, such as rate_limit or budget_exceeded.
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (f *Failure) Error() string { return "the turn failed (" + f.Code + "): " + f.Message }

// Send returns once a turn is accepted. From then on it will end, whatever happens to this process.
func (c *Client) Send(ctx context.Context, sessionID string, turn TurnRequest) (Turn, error) {
	return fetch[Turn](ctx, c, sendRequest(sessionID, turn, ""))
}

func sendRequest(sessionID string, turn TurnRequest, query string) request {
	key := http.Header{"Idempotency-Key": {cmp.Or(turn.IdempotencyKey, rand.Text())}}
	return request{method: http.MethodPost, path: sessionPath(sessionID, "turns") + query, header: key, body: turn}
}

const longestWait = "?wait=60&" + untilIdle

// Run is Send and then Wait. A turn that fails is no error: see its Status.
func (c *Client) Run(ctx context.Context, sessionID string, turn TurnRequest) (Turn, error) {
	sent, err := fetch[Turn](ctx, c, sendRequest(sessionID, turn, longestWait))
	if err != nil || sent.endedOrWaiting() {
		return sent, err
	}
	return c.Wait(ctx, sent)
}

func (t Turn) endedOrWaiting() bool { return t.Status.Ended() || t.Status == Waiting }

// Wait returns a turn once it has ended, or waits for a person, a client or an async tool. If ctx ends, the turn goes
// on.
func (c *Client) Wait(ctx context.Context, turn Turn) (Turn, error) {
	for began := time.Now(); ; {
		asked := time.Now()
		latest, err := fetch[Turn](ctx, c, request{path: sessionPath(turn.SessionID, "turns", turn.ID) + longestWait})
		if err != nil {
			return turn, err
		}
		turn = latest
		if turn.endedOrWaiting() {
			return turn, nil
		}
		// A quick answer means that nothing runs. After a whole wait, the turn is running and may end at any moment.
		if time.Since(asked) > maxPause {
			began = time.Now()
		}
		if err := pauseWhileQuiet(ctx, began); err != nil {
			return turn, err
		}
	}
}

// Turn reads a turn.
func (c *Client) Turn(ctx context.Context, sessionID, turnID string) (Turn, error) {
	return fetch[Turn](ctx, c, request{path: sessionPath(sessionID, "turns", turnID)})
}

// Turns lists the turns with a status, or with "" those that are queued, running or waiting, across sessions.
func (c *Client) Turns(ctx context.Context, status Status) iter.Seq2[Turn, error] {
	return list[Turn](ctx, c, "/v1/turns", query("status", string(status), "limit", "100"), "cursor")
}

// Cancel ends a turn. One that has ended stays as it is.
func (c *Client) Cancel(ctx context.Context, sessionID, turnID string) (Turn, error) {
	return fetch[Turn](ctx, c, request{method: http.MethodPost, path: sessionPath(sessionID, "turns", turnID, "cancel")})
}

// Wake asks the server to try a turn now, for one that seems stuck.
func (c *Client) Wake(ctx context.Context, sessionID, turnID string) (Turn, error) {
	return fetch[Turn](ctx, c, request{method: http.MethodPost, path: sessionPath(sessionID, "turns", turnID, "wake")})
}
