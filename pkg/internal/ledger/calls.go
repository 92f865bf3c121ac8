package ledger

import (
	"bytes"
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
		if err == nil && bytes.Contains(event.Data, []byte(callID)) {
			err = addToStory(&story, callID, event)
		}
		if err != nil {
			return story, err
		}
		if story.TurnID == "" || story.Finished.CallID != "" {
			break
		}
	}
	if story.Finished.Outcome != session.OutcomeUnknown {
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

func addToStory(story *session.CallStory, callID string, event session.Event) error {
	data, err := event.Payload()
	switch data := data.(type) {
	case session.ToolRequested:
		if data.CallID == callID {
			story.TurnID, story.Requested = event.TurnID, data
		}
	case session.ApprovalResolved:
		if data.CallID == callID {
			story.Resolved = data
		}
	case session.ToolStarted:
		if data.CallID == callID && data.TokenHash != "" {
			story.TokenHashes = append(story.TokenHashes, data.TokenHash)
		}
	case session.ToolFinished:
		if data.CallID == callID {
			story.Finished = data
		}
	}
	return err
}
