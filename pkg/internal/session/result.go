package session

import (
	"encoding/json"
	"slices"
)

// Outcome is how a tool call ended.
type Outcome string

// The outcomes. Unknown means that the tool may or may not have taken effect.
const (
	OutcomeOK        Outcome = "ok"
	OutcomeError     Outcome = "error"
	OutcomeDenied    Outcome = "denied"
	OutcomeCancelled Outcome = "cancelled"
	OutcomeUnknown   Outcome = "unknown"
)

// Result is how a call ended.
type Result struct {
	Outcome  Outcome           `json:"outcome" enum:"ok,error,denied,cancelled,unknown"`
	Output   string            `json:"output"`
	Blocks   []json.RawMessage `json:"blocks,omitempty" doc:"The result's content blocks, if it holds more than text. Output is then their text."`
	Withheld bool              `json:"withheld,omitempty" doc:"Redaction failed, so the tool's own output was dropped."`
}

// Unknown is the result of a call that may have taken effect.
func Unknown(cause string) Result {
	return Result{Outcome: OutcomeUnknown, Output: "The outcome is unknown: " + cause + ". The action may have taken effect; check before repeating it."}
}

// Attachments returns the result's images and documents.
func (r Result) Attachments() (parts []Part) {
	for _, block := range r.Blocks {
		var part Part
		if json.Unmarshal(block, &part) == nil && part.IsAttachment() {
			parts = append(parts, part)
		}
	}
	return parts
}

// Mark is a small record that leads to an event which could otherwise be found only by reading the whole ledger.
type Mark struct {
	ID     string `json:"-"`
	CallID string `json:"call_id,omitzero"`
	Seq    int64  `json:"seq,omitzero"`
}

// LateMark is the id of the mark that leads to a call's late result.
func LateMark(callID string) string { return "late." + callID }

// PostResult is a result from a client, an async tool, or a person who knows how an unknown call ended.
type PostResult struct {
	CallID string
	Result Result
	Author
}

func (in PostResult) apply(c *change) error {
	switch call := c.Call(in.CallID); {
	case call == nil:
		return c.recordLate(in.CallID, in.Result, in.Author)
	// An async tool may post its result before its 202 is recorded.
	case call.State == Awaited, call.State == Unresolved, call.Async && slices.Contains(begunStates, call.State):
		c.finish(*call, ToolFinished{Result: in.Result, Author: in.Author})
		return nil
	default:
		return ErrNotPending
	}
}

// recordLate keeps the first result that comes for a call which ended as unknown. The tool's own is also kept
// after a person has said how the call ended.
func (c *change) recordLate(callID string, result Result, author Author) error {
	story, err := c.records.Story(callID)
	if err != nil || story.Late != nil || !story.MayHaveLateResult() || story.Finished.Outcome != OutcomeUnknown && !author.isTool() {
		return err
	}
	seq := c.emit(story.TurnID, LateResult{CallID: callID, ToolName: story.Finished.ToolName, Result: result, Author: author})
	c.marks = append(c.marks, Mark{ID: LateMark(callID), Seq: seq})
	return nil
}
