// Package frontend has what the protocols of front ends and SDKs share: AG-UI, the AI SDK's and OpenAI's Responses API.
// It sends a turn or finds it again, applies answers, and follows a turn as updates. A protocol only translates.
//
// These clients post the whole conversation each time. Only what the ledger lacks is taken from it.
package frontend

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// Service serves front ends.
type Service struct {
	Turns    *turns.Service
	Follower follow.Follower
	// MaxStream is how long a stream may last. Most front ends do not reconnect.
	MaxStream time.Duration
}

// SessionID is the id of a chat's session. A chat's own id may be any text.
func SessionID(chatID string) string {
	if ids.Check("", chatID) != nil {
		return "thread_" + ids.Digest(chatID)
	}
	return chatID
}

// Ledger is where the sessions are.
func (s Service) Ledger() *ledger.Ledger { return s.Turns.Engine.Ledger }

// Load reads a session that may not exist yet, and refuses one of another agent. field names its id in the request.
func (s Service) Load(ctx context.Context, ref session.Ref, agent, field string) (session.Head, error) {
	snapshot, err := s.Ledger().Load(ctx, ref)
	if err == nil && snapshot.Exists() && snapshot.Agent != agent {
		const format = "this thread belongs to the agent %q; use another"
		err = apierr.New(apierr.Conflict, "session_conflict", format, snapshot.Agent).WithField(field)
	}
	return snapshot.Head, err
}

// Turn is a turn's record, with its session as it was when that was read.
type Turn struct {
	*session.Turn
	Head session.Head
}

// Find reads a turn that must exist.
func (s Service) Find(ctx context.Context, ref session.Ref, turnID string) (Turn, error) {
	head, err := s.Ledger().Head(ctx, ref)
	if err != nil {
		return Turn{}, err
	}
	record, err := s.Ledger().Turn(ctx, head, turnID)
	if record == nil && err == nil {
		err = session.NoTurn(ref, turnID)
	}
	return Turn{record, head}, err
}
