// Package agui translates between the AG-UI protocol and a session. A run applies its input to the session
// (session.go), and then streams the turn to the front end (run.go).
package agui

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// Handler serves runs.
type Handler struct {
	Turns    *turns.Service
	Follower follow.Follower
	// MaxRun is how long a run may stream. An AG-UI client cannot resume one.
	MaxRun time.Duration
}

// SessionID is the id of a thread's session. A thread's own id may be any text.
func SessionID(threadID string) string {
	if ids.Check("", threadID) != nil {
		return "thread_" + ids.Digest(threadID)
	}
	return threadID
}

// Start applies a run's input to its session, and returns the function that streams the run.
func (h Handler) Start(
	ctx context.Context, ref session.Ref, agent string, input Input,
) (stream func(context.Context, http.ResponseWriter), _ error) {
	records := h.Turns.Engine.Ledger
	before, err := records.Load(ctx, ref)
	if err != nil {
		return nil, err
	}
	if before.Exists() && before.Agent != agent {
		return nil, apierr.New(
			apierr.Conflict,
			"session_conflict",
			"this thread belongs to the agent %q; use another",
			before.Agent,
		).WithField("threadId")
	}
	if err := h.applyAnswers(ctx, before.Head, input); err != nil {
		return nil, err
	}
	turnID, err := h.turnOfRun(ctx, before.Head, agent, input)
	if err != nil {
		return nil, err
	}
	head, err := records.Head(ctx, ref)
	if err != nil {
		return nil, err
	}
	turn, err := records.Turn(ctx, head, turnID)
	if turn == nil {
		return nil, cmp.Or(err, error(session.NoTurn(ref, turnID)))
	}
	return func(ctx context.Context, writer http.ResponseWriter) {
		out := follow.NewFrames(writer)
		r := newRun(h.Turns, out, auth.CallerOf(ctx), input, turnID)
		r.closeEarlierCalls(ctx, head)
		h.Follower.Stream(ctx, out, r, head, turn.AcceptedSeq, h.MaxRun)
		r.failIfUnfinished()
	}, nil
}
