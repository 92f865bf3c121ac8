package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/recording"
	"github.com/turnbook/turnbook/pkg/internal/sandbox"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// play replays one turn, unless there is a reason not to.
func (r *replayer) play(ctx context.Context, past pastTurn) (_ TurnReport, err error) {
	report := TurnReport{
		SessionID: past.session.ID, TurnID: past.ID, Input: event.TextOf(past.Input), OwnCalls: past.OwnCalls,
		Calls: []CallReport{},
	}
	switch {
	case r.IsScripted && len(past.Calls) == 0:
		report.Result = Same
		return report, nil
	case !r.IsScripted && past.Status != recording.Completed:
		report.Result = Skipped
		return report, nil
	case r.isOverCap():
		report.Result = OverCap
		return report, nil
	}
	turn, conversation, err := r.prepare(ctx, past)
	if err == nil {
		err = past.session.copy.Reset(ctx, conversation, past.SessionMetadata)
	}
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, past.session.copy.End(ctx)) }()
	played, err := past.session.copy.Play(ctx, turn)
	if err != nil {
		return report, err
	}
	if failure := played.Failure; failure != nil && isAboutSetup(*failure) {
		return report, fmt.Errorf("the model could not be asked: %s", failure.Message)
	}
	report.compare(past, played, !r.IsScripted)
	return report, nil
}

// isAboutSetup reports whether every other turn would fail in the same way.
func isAboutSetup(failure event.Failure) bool {
	return slices.Contains(
		[]string{event.CodeAuth, event.CodeQuota, event.CodeModelUnavailable, event.CodeConfig}, failure.Code,
	)
}

func (r *replayer) prepare(ctx context.Context, past pastTurn) (_ sandbox.Turn, conversation []event.Entry, _ error) {
	answers := &answers{replayer: r, past: past, unused: slices.Clone(past.Calls)}
	turn := sandbox.Turn{Answer: answers.answer}
	if r.IsScripted {
		turn.Request.Input = []event.Part{{Type: event.TextPart, Text: "Go on."}}
		turn.Script = past.Script()
		return turn, nil, nil
	}
	turn.Request = session.TurnRequest{
		Input: past.Input, Context: past.Context, Instructions: past.Instructions, OutputSchema: past.OutputSchema,
	}
	reader, err := ledger.ReaderOf(past.session.Events[:past.StartedSeq])
	if err != nil {
		return turn, nil, err
	}
	// This reads the turn's start too, since that may take earlier turns out of the conversation.
	conversation, err = history.ForModel(ctx, reader, history.Range{From: 1, Through: past.StartedSeq}, history.AnyModel)
	return turn, slices.DeleteFunc(conversation, func(entry event.Entry) bool { return entry.TurnID == past.ID }), err
}
