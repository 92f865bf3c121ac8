package ledger

import (
	"cmp"
	"context"
	"fmt"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Requests reads the tool.requested events of open calls, which must be in ledger order, and applies their edits.
func (l *Ledger) Requests(ctx context.Context, head session.Head, calls []session.Call) ([]event.ToolRequested, error) {
	if len(calls) == 0 {
		return nil, nil
	}
	var requests []event.ToolRequested
	first := session.CallSeq(calls[0].ID)
	last := session.CallSeq(calls[len(calls)-1].ID)
	for ev, err := range l.Reader(head).Events(ctx, first, last) {
		if err != nil {
			return nil, err
		}
		if request, ok := ev.Payload.(event.ToolRequested); ok && request.CallID == calls[len(requests)].ID {
			requests = append(requests, request)
		}
	}
	for i := range requests {
		if calls[i].EditedSeq == 0 {
			continue
		}
		edited, err := PayloadAt[event.ApprovalEdited](ctx, l.Reader(head), calls[i].EditedSeq)
		if err != nil {
			return nil, err
		}
		requests[i].Arguments = edited.Arguments
	}
	return requests, nil
}

// Request is Requests for one call.
func (l *Ledger) Request(ctx context.Context, head session.Head, call session.Call) (event.ToolRequested, error) {
	requests, err := l.Requests(ctx, head, []session.Call{call})
	if len(requests) == 0 {
		return event.ToolRequested{}, cmp.Or(err, fmt.Errorf("the request of %s is not in its ledger", call.ID))
	}
	return requests[0], nil
}

// CallHistory reads what the ledger says of a call.
func (l *Ledger) CallHistory(ctx context.Context, head session.Head, callID string) (past event.CallHistory, _ error) {
	for ev, err := range l.Events(ctx, head, session.CallSeq(callID), head.Seq) {
		if err == nil {
			err = past.Add(callID, ev)
		}
		if err != nil {
			return past, err
		}
		if past.TurnID == "" || past.Finished.CallID != "" {
			break
		}
	}
	if !past.MayHaveLateResult() {
		return past, nil
	}
	pointer, err := get[session.Pointer](ctx, l, keyOf(head, pointerKind, session.LateResultPointer(callID)))
	if pointer == nil || pointer.Seq > head.Seq {
		return past, err
	}
	late, err := PayloadAt[event.LateResult](ctx, l.Reader(head), pointer.Seq)
	past.Late = &late
	return past, err
}
