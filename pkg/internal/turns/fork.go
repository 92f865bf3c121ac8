package turns

import (
	"cmp"
	"context"
	"math"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// PlanFork returns the options that open a copy of a session as it stood at an event, or with 0 as it stands now. They
// hold the messages, so that the copy does not depend on the original in any way.
func (s *Service) PlanFork(ctx context.Context, head session.Head, askedSeq int64) (session.Open, error) {
	seq := cmp.Or(askedSeq, head.Seq)
	if seq > head.Seq {
		return session.Open{}, apierr.Invalid("seq", "the session's last event is %d; use that or less", head.Seq)
	}
	details, err := s.Engine.Ledger.Details(admit.Exempt(ctx), head)
	if err != nil {
		return session.Open{}, err
	}
	admit.Expect(ctx, conversationMemory(head, seq), admit.RequestTimeout)
	entries, err := history.ForModel(ctx, s.Engine.Ledger.Reader(head), history.Current(head, seq), history.AnyModel)
	return session.Open{
		Agent:    head.Agent,
		User:     head.User,
		Details:  details,
		AskedSeq: askedSeq,
		Context: &event.ContextAdded{
			Messages:   append([]event.Entry{}, entries...),
			ForkedFrom: event.ForkSource{SessionID: head.Ref.ID, Seq: seq},
		},
	}, err
}

// conversationMemory is for the whole conversation. If its size is not known, that is as much as one request can get.
func conversationMemory(head session.Head, seq int64) int64 {
	if head.IsUnmeasured() || seq < head.HistoryFrom {
		return math.MaxInt64
	}
	return admit.Copies * head.HistoryBytes
}
