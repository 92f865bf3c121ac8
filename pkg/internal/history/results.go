package history

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Result is what a model is told of a finished call. A duplicate has the result of the call that it repeats, so a note
// goes first. Without that, a model that asked for another amount would take the result for its own.
func Result(ctx context.Context, records *ledger.Reader, finished event.ToolFinished) (event.Result, error) {
	result := finished.Result
	if finished.DuplicateOf == "" {
		return result, nil
	}
	first, err := ledger.PayloadAt[event.ToolRequested](ctx, records, session.CallSeq(finished.DuplicateOf))
	if err != nil {
		return result, err
	}
	note := "This call did not run, because it repeats an earlier call. That call had the arguments " +
		shorten(string(first.Arguments), FieldBytes) + ", and this was its result:"
	result.Output = note + "\n" + result.Output
	if result.Blocks == nil {
		return result, nil
	}
	block, err := plainjson.Marshal(event.Part{Type: event.TextPart, Text: note})
	result.Blocks = slices.Concat([]json.RawMessage{block}, result.Blocks)
	return result, err
}
