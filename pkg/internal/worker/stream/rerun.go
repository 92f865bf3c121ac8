package stream

import (
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// withoutSuspects keeps a provider session from failing for ever. It is for a hosted or a child turn that was refused,
// when the provider has not answered an earlier turn either: what that turn brought is then the likely cause. It
// leaves that out, and starts a new provider session. Otherwise it returns the given exit.
//
// Our own loop does not come here, since it can find the cause by asking again.
func (h *host) withoutSuspects(end session.End, otherwise session.Exit) (session.Exit, error) {
	// A provider that has run a tool, or answered, has taken the conversation.
	hasAnswered := h.hasActed || h.answer != "" && end.Failure != nil
	if h.active.Pin.Mode == session.OwnLoop || h.active.Corrections > 0 || hasAnswered {
		return otherwise, nil
	}
	if h.active.Reruns > 0 {
		return h.withoutSeed(end, otherwise), nil
	}
	entries, _, err := history.Recent(h.ctx, h.reader())
	if err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(entry event.Entry) bool { return entry.Seq >= h.active.StartedSeq })
	omissions := slices.Concat(history.Suspects(entries, h.active.ID)...)
	if h.active.Seeded {
		omissions = append(history.PassedOver(entries), omissions...)
	}
	if len(omissions) == 0 {
		return otherwise, nil
	}
	omitted := event.HistoryOmitted{Omissions: omissions, Reason: "the model refused to answer"}
	if end.Failure != nil {
		omitted.Reason = end.Failure.Message
	}
	h.Emit(omitted)
	// In an environment, or on a server that it calls directly, the provider may have acted where we cannot see it.
	if bypass := h.agent.Bypass; bypass.Environment != "" || len(bypass.DirectMCP) > 0 || bypass.Subagents {
		end.Lost = true
		return end, nil
	}
	return session.Rerun{Reading: end.Reading}, nil
}

// withoutSeed is for a turn that has failed again without the suspects. The cause is then older, or is the turn's own
// input, and a run with no seed tells which.
func (h *host) withoutSeed(end session.End, otherwise session.Exit) session.Exit {
	switch {
	case end.Failure == nil:
		return otherwise
	case h.active.Unseeded:
		// The conversation was not the cause, so the next provider session gets it again.
		end.Lost = true
		return end
	default:
		h.Emit(event.HistoryOmitted{Omissions: []event.Omission{{What: event.OmitTranscript}}, Reason: end.Failure.Message})
		return session.Rerun{Reading: end.Reading, Unseeded: true}
	}
}
