package loop

import (
	"context"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// recoverSummary ends a step of a compaction. The host halves or skips a chunk that is refused, so this only makes sure
// that the chunk is what was refused.
func (r recovery) recoverSummary(ctx context.Context) (*provider.End, error) {
	// The agent's params were written for its own requests, and a server may refuse them in one that has no tools.
	if r.first.Invalid && r.turn.Agent.Params != nil {
		r.turn.Agent.Params = nil
		r.reply, r.err = r.call(ctx, r.request(r.entries, nil))
		r.first = provider.Details(r.err)
	}
	control := r.probeOf([]event.Entry{{Role: event.UserRole, Content: textParts("<transcript>\n</transcript>")}})
	switch isRefusal := r.first.Invalid || r.first.Code == event.CodeContextLength; {
	case r.first.MayHideARefusal(), r.first.Retryable && r.isDueALook():
		return r.compare(ctx, control, func(context.Context) (*provider.End, error) { return nil, r.asRefusal() })
	case isRefusal && r.turn.NeedsProof:
		_, err := r.call(ctx, control)
		if failed := provider.Details(err); failed.Invalid || failed.Code == event.CodeContextLength {
			return nil, provider.Final("the provider refuses to write any summary: " + failed.Message)
		}
		if err != nil {
			return nil, err
		}
	}
	return r.giveUp(ctx)
}
