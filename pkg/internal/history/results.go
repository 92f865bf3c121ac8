package history

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Result is what a model is told of a finished call. If that is not the result of the arguments that it wrote, a note
// goes first. Without one, a model that asked for another amount would take the result for its own.
func Result(ctx context.Context, records *ledger.Reader, finished event.ToolFinished) (event.Result, error) {
	repeated, repeatedErr := repeatNote(ctx, records, finished)
	edited, editedErr := editNote(ctx, records, finished)
	result := finished.Result
	note := strings.TrimSpace(edited + "\n" + repeated)
	if err := cmp.Or(repeatedErr, editedErr); note == "" || err != nil {
		return result, err
	}
	result.Output = note + "\n" + result.Output
	if result.Blocks == nil {
		return result, nil
	}
	block, err := plainjson.Marshal(event.Part{Type: event.TextPart, Text: note})
	result.Blocks = slices.Concat([]json.RawMessage{block}, result.Blocks)
	return result, err
}

func repeatNote(ctx context.Context, records *ledger.Reader, finished event.ToolFinished) (string, error) {
	arguments := finished.FirstArguments
	// A repeat that may not see another session's result says so in its own output.
	if finished.DuplicateOf == "" || finished.InOtherSession && arguments == nil {
		return "", nil
	}
	if arguments == nil {
		first, err := ledger.PayloadAt[event.ToolRequested](ctx, records, session.CallSeq(finished.DuplicateOf))
		if err != nil {
			return "", err
		}
		arguments = first.ForModel()
	}
	return "This call did not run, because it repeats an earlier call. That call had the arguments " +
		shorten(string(arguments), FieldBytes) + ", and this was its result:", nil
}

func editNote(ctx context.Context, records *ledger.Reader, finished event.ToolFinished) (string, error) {
	if finished.EditedSeq == 0 {
		return "", nil
	}
	request, err := ledger.PayloadAt[event.ToolRequested](ctx, records, session.CallSeq(finished.CallID))
	if err != nil {
		return "", err
	}
	edited, err := ledger.PayloadAt[event.ApprovalEdited](ctx, records, finished.EditedSeq)
	request.Arguments = edited.Arguments
	return "A person changed this call's arguments to " + shorten(string(request.ForModel()), FieldBytes) +
		". What follows is for those, and not for yours.", err
}
