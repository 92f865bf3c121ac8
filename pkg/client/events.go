package client

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/tmaxmax/go-sse"

	"github.com/turnbook/turnbook/pkg/internal/preview"
)

// maxFrameBytes fits the largest tool result, even if JSON escapes every byte of it.
const maxFrameBytes = 32 << 20

// Event is one entry of a session's ledger.
type Event struct {
	// Seq counts from 1 in each session, without a gap.
	Seq    int64           `json:"seq"`
	Type   string          `json:"type"`
	Time   time.Time       `json:"time"`
	TurnID string          `json:"turn_id,omitzero"`
	Data   json.RawMessage `json:"data"`
}

// Payload decodes the event's data as one of this package's payload types. It is nil for any other type of event.
func (e Event) Payload() any {
	switch e.Type {
	case "turn.accepted":
		return decode[TurnAccepted](e)
	case "message":
		return decode[Message](e)
	case "reasoning":
		return decode[Reasoning](e)
	case "tool.requested":
		return decode[ToolRequested](e)
	case "approval.requested":
		return decode[ApprovalRequested](e)
	case "approval.resolved":
		return decode[ApprovalResolved](e)
	case "result.requested":
		return decode[ResultRequested](e)
	case "tool.finished":
		return decode[ToolFinished](e)
	case "model.fell_back":
		return decode[ModelFellBack](e)
	case "usage.recorded":
		return decode[UsageRecorded](e)
	case "turn.completed", "turn.failed", "turn.cancelled":
		ended := TurnEnded{Status: Status(strings.TrimPrefix(e.Type, "turn."))}
		_ = json.Unmarshal(e.Data, &ended)
		return ended
	}
	return nil
}

func decode[P any](e Event) (payload P) {
	_ = json.Unmarshal(e.Data, &payload)
	return payload
}

// The payloads.
type (
	// TurnAccepted holds a turn's input.
	TurnAccepted struct {
		Input []Part `json:"input"`
	}
	// Message is a whole message from the agent.
	Message struct {
		ID   string `json:"message_id"`
		Text string `json:"text"`
	}
	// Reasoning is a summary of the model's reasoning.
	Reasoning struct {
		Text string `json:"text"`
	}
	// ToolRequested is a call that the model wants. It has not passed the gate yet.
	ToolRequested Call
	// ApprovalRequested asks a person about a call.
	ApprovalRequested Call
	// ResultRequested says that a call waits for its result to be posted. Its arguments are in its ToolRequested.
	ResultRequested Call
	// ApprovalResolved is the answer to an approval.
	ApprovalResolved struct {
		CallID string `json:"call_id"`
		Answer
		// Cause is answered, remembered, policy, expired, cancelled or agent_exited.
		Cause string `json:"cause"`
	}
	// ToolFinished closes a call.
	ToolFinished struct {
		CallID string `json:"call_id"`
		Name   string `json:"name"`
		// Outcome is ok, error, denied, cancelled or unknown.
		Outcome string `json:"outcome"`
		Output  string `json:"output"`
	}
	// ModelFellBack says that the turn goes on with the next of its agent's fallbacks.
	ModelFellBack struct {
		From  string  `json:"from"`
		To    string  `json:"to"`
		Error Failure `json:"error"`
	}
	// UsageRecorded changes a turn's usage, perhaps after its end.
	UsageRecorded struct {
		Change Figures `json:"change"`
		Usage  Usage   `json:"usage"`
	}
	// TurnEnded is any of a turn's terminal events.
	TurnEnded struct {
		Status     Status   `json:"-"`
		Output     string   `json:"output"`
		StopReason string   `json:"stop_reason"`
		Error      *Failure `json:"error"`
		Usage      Usage    `json:"usage"`
	}
)

// Events lists a session's events after a sequence number, as far as they go now.
func (c *Client) Events(ctx context.Context, sessionID string, after int64) iter.Seq2[Event, error] {
	return list[Event](
		ctx,
		c,
		sessionPath(sessionID, "events"),
		query("after", fmt.Sprint(after), "limit", "1000"),
		"after",
	)
}

// Update is the next event, the next piece of the agent's text, or both.
type Update struct {
	// Event is zero for text that is still being written.
	Event
	// Text continues the agent's message. With a message event, it is whatever of that had not been given yet.
	Text string
	// Anew means that the text given so far for this message came from a failed attempt, and that Text replaces it.
	Anew bool
}

// Follow yields what happens in a session after a sequence number, until ctx ends or the server refuses.
// Once it has connected it outlasts any outage, and never skips or repeats an event.
func (c *Client) Follow(ctx context.Context, sessionID string, after int64) iter.Seq2[Update, error] {
	return func(yield func(Update, error) bool) {
		f := follower{after: after}
		for failures := 0; ; failures++ {
			streaming, cancel := context.WithTimeout(ctx, answerTimeout)
			stream, err := c.open(streaming, request{path: sessionPath(sessionID, "events"), header: http.Header{
				"Accept": {"text/event-stream"}, "Last-Event-Id": {fmt.Sprint(f.after)},
			}})
			more := true
			if err == nil {
				more = f.read(stream, yield)
				f.connected = true
				failures = 0
				_ = stream.Close()
			}
			cancel()
			if !more {
				return
			}
			if err == nil || retryable(err) && (f.connected || failures < maxTries) {
				err = pause(ctx, failures, err)
			}
			if err != nil {
				yield(Update{}, err)
				return
			}
		}
	}
}

type follower struct {
	after     int64
	connected bool
	text      preview.Text
}

// read returns false once the caller wants no more.
func (f *follower) read(stream io.Reader, yield func(Update, error) bool) bool {
	for frame, err := range sse.Read(stream, &sse.ReadConfig{MaxEventSize: maxFrameBytes}) {
		if errors.Is(err, bufio.ErrTooLong) {
			yield(Update{}, fmt.Errorf("event %d is too large for a stream; read it with Events", f.after+1))
			return false
		}
		var update Update
		var delta struct {
			MessageID       string `json:"message_id"`
			Attempt, Offset int
			Text            string
		}
		switch {
		case err != nil:
			return true
		case frame.Type == "delta":
			if json.Unmarshal([]byte(frame.Data), &delta) != nil ||
				!f.text.Delta(delta.MessageID, delta.Attempt, delta.Offset, delta.Text) {
				continue
			}
			update.Text = delta.Text
		case json.Unmarshal([]byte(frame.Data), &update.Event) != nil:
			return true
		default:
			f.after = update.Seq
			switch payload := update.Payload().(type) {
			case Message:
				update.Text, update.Anew = f.text.Whole(payload.ID, payload.Text)
			case TurnEnded:
				f.text = preview.Text{}
			}
		}
		if !yield(update, nil) {
			return false
		}
	}
	return true
}

// FollowTurn is Follow for one turn, from its start to its terminal event.
func (c *Client) FollowTurn(ctx context.Context, turn Turn) iter.Seq2[Update, error] {
	return func(yield func(Update, error) bool) {
		started := false
		for update, err := range c.Follow(ctx, turn.SessionID, turn.FirstSeq) {
			// Skip other turns' events. Text has no turn id, so it counts as this turn's once the turn has started.
			if err == nil && update.TurnID != turn.ID && (update.Seq > 0 || !started) {
				continue
			}
			started = started || update.Type == "turn.started"
			_, ended := update.Payload().(TurnEnded)
			if !yield(update, err) || ended {
				return
			}
		}
	}
}
