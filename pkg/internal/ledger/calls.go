package ledger

import (
	"context"

	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Requests reads the tool.requested events of open calls, which must be in ledger order.
func (l *Ledger) Requests(ctx context.Context, head session.Head, calls []session.Call) ([]session.ToolRequested, error) {
	if len(calls) == 0 {
		return nil, nil
	}
	var requests []session.ToolRequested
	for data, err := range Payloads(l.Events(ctx, head, session.CallSeq(calls[0].ID), session.CallSeq(calls[len(calls)-1].ID))) {
		if err != nil {
			return nil, err
		}
		if request, ok := data.(session.ToolRequested); ok && request.CallID == calls[len(requests)].ID {
			requests = append(requests, request)
		}
	}
	return requests, nil
}

// Story reads what the ledger says of a call.
func (l *Ledger) Story(ctx context.Context, head session.Head, callID string) (story session.CallStory, _ error) {
	for event, err := range l.Events(ctx, head, session.CallSeq(callID), head.Seq) {
		if err == nil {
			err = story.Add(callID, event)
		}
		if err != nil {
			return story, err
		}
		if story.TurnID == "" || story.Finished.CallID != "" {
			break
		}
	}
	if !story.MayHaveLateResult() {
		return story, nil
	}
	mark, err := get[session.Mark](ctx, l, keyOf(head, markKind, session.LateMark(callID)), nil)
	if mark == nil || mark.Seq > head.Seq {
		return story, err
	}
	late, err := PayloadAt[session.LateResult](ctx, l, head, mark.Seq)
	story.Late = &late
	return story, err
}
