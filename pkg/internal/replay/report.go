package replay

import (
	"encoding/json"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/recording"
)

// Report is what a replay found. turnbook replay --json prints it, so its JSON is a promise.
type Report struct {
	Totals Totals       `json:"totals"`
	Turns  []TurnReport `json:"turns"`
	// Children has the child sessions whose answers were used, and which were not replayed themselves.
	Children []string `json:"children_left_out,omitempty"`
}

// Totals counts turns by their result.
type Totals struct {
	Turns     int `json:"turns"`
	Same      int `json:"same"`
	Different int `json:"different"`
	Skipped   int `json:"skipped"`
	OverCap   int `json:"over_cap"`
	// Cost is that of the turns which were replayed.
	Cost Pair[*decimal.Decimal] `json:"cost_usd"`
}

// Done is how many turns have a result so far.
func (t Totals) Done() int { return t.Same + t.Different + t.Skipped + t.OverCap }

func (t *Totals) add(turn TurnReport) {
	counts := map[Result]*int{Same: &t.Same, Different: &t.Different, Skipped: &t.Skipped, OverCap: &t.OverCap}
	*counts[turn.Result]++
	t.Cost.Before = plus(t.Cost.Before, turn.Cost.Before)
	t.Cost.After = plus(t.Cost.After, turn.Cost.After)
}

func plus(sum, more *decimal.Decimal) *decimal.Decimal {
	switch {
	case more == nil:
		return sum
	case sum == nil:
		return more
	default:
		return new(sum.Add(*more))
	}
}

// Pair is something as it was, and as it is in the replay.
type Pair[T any] struct {
	Before T `json:"before"`
	After  T `json:"after"`
}

// Result is how a turn compares.
type Result string

// The results. A turn is Skipped if it did not complete at the time, since there is nothing whole to compare it with.
const (
	Same      Result = "same"
	Different Result = "different"
	Skipped   Result = "skipped"
	OverCap   Result = "over_cap"
)

// TurnReport compares one turn.
type TurnReport struct {
	SessionID string       `json:"session_id"`
	TurnID    string       `json:"turn_id"`
	Input     string       `json:"input"`
	Result    Result       `json:"result"`
	Calls     []CallReport `json:"calls"`
	// OwnCalls counts those that the provider or the agent ran by itself, which are not compared.
	OwnCalls int `json:"own_calls,omitzero"`
	// WasStopped means that the replay came to a call for which the ledger has no answer.
	WasStopped bool `json:"stopped,omitzero"`
	// Error is why the replayed turn failed.
	Error  string                 `json:"error,omitzero"`
	Answer Pair[string]           `json:"answer,omitzero"`
	Cost   Pair[*decimal.Decimal] `json:"cost_usd,omitzero"`
}

// Change is how a call compares.
type Change string

// The changes. NotReached is for a call that came after the place where the replay stopped.
const (
	Unchanged    Change = "same"
	NewArguments Change = "arguments"
	NewVerdict   Change = "verdict"
	Added        Change = "added"
	Removed      Change = "removed"
	Moved        Change = "moved"
	NotReached   Change = "not_reached"
)

// CallReport compares one call. A side is nil if it has no such call.
type CallReport struct {
	Name   string `json:"name"`
	Change Change `json:"change"`
	Pair[*CallSide]
}

// CallSide is a call as it was, or as it is in the replay.
type CallSide struct {
	CallID    string            `json:"call_id,omitzero"`
	Arguments json.RawMessage   `json:"arguments"`
	Verdict   recording.Verdict `json:"verdict"`
	// Approvers is how many must allow it, if more than one.
	Approvers int `json:"approvers,omitzero"`
	// Reason says why the gate stopped the call, or which limit made it ask.
	Reason string `json:"reason,omitzero"`
}
