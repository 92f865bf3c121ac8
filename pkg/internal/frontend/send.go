package frontend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// maxTries bounds the turns of one message.
const maxTries = 100

// Tries are the turns that one message has had, oldest first. It has several if it was sent again after a failure, or
// if its answer was regenerated.
type Tries struct {
	Turns []*session.Turn
	// NextKey is the idempotency key of another try. It is empty once there have been too many.
	NextKey string
}

// Last is the latest try, or nil.
func (t Tries) Last() *session.Turn {
	if len(t.Turns) == 0 {
		return nil
	}
	return t.Turns[len(t.Turns)-1]
}

// LastFailed reports whether the latest try failed or was cancelled.
func (t Tries) LastFailed() bool {
	last := t.Last()
	return last != nil && (last.Status == session.Failed || last.Status == session.Cancelled)
}

// FindTries reads the turns whose idempotency keys are a prefix and a number.
func (s Service) FindTries(ctx context.Context, head session.Head, prefix string) (tries Tries, _ error) {
	for try := range maxTries {
		key := fmt.Sprint(prefix, ":", try)
		turn, err := s.Ledger().Turn(ctx, head, session.TurnID(head.Ref, key))
		if turn == nil || !head.Exists() {
			tries.NextKey = key
			return tries, err
		}
		tries.Turns = append(tries.Turns, turn)
	}
	return tries, nil
}

// Submission is a turn that a front end asks for.
type Submission struct {
	// Key is a Tries.NextKey.
	Key      string
	Request  session.TurnRequest
	Streamed bool
	Tools    []config.Tool
	// Earlier is a conversation that began elsewhere. A session that is new starts with it.
	Earlier []event.Entry
	// Asks is what the protocol can ask its user.
	Asks Asks
}

// Send accepts a turn. It interrupts no turn that waits for some other person: a customer who asks for news must not
// cancel the refund that staff are about to approve. The new turn queues behind that one.
func (s Service) Send(ctx context.Context, head session.Head, sub Submission) (turnID string, _ error) {
	if sub.Key == "" {
		const format = "this message has been tried %d times; send it as a new one"
		return "", apierr.New(apierr.Conflict, "too_many_tries", format, maxTries)
	}
	if err := s.openIfNew(ctx, head, sub); err != nil {
		return "", err
	}
	if sub.Request.IfBusy == session.Interrupt {
		pending, err := s.Turns.AllPending(ctx, head)
		if err != nil {
			return "", err
		}
		if slices.ContainsFunc(pending, func(call turns.Pending) bool { return sub.Asks.isForOthers(ctx, call) }) {
			sub.Request.IfBusy = session.Enqueue
		}
	}
	if sub.Request.IfBusy == session.Enqueue && sub.Request.ReplacesSeq > 0 {
		const message = "a call in this chat waits for someone's approval; try again once they have answered"
		return "", apierr.New(apierr.Conflict, "session_busy", message)
	}
	frontTools, err := s.Turns.Agents.StoreFrontTools(ctx, sub.Tools)
	if err != nil {
		return "", err
	}
	sub.Request.Kind = event.MessageTurn
	return s.Turns.Accept(ctx, turns.Submission{
		Ref: head.Ref, Key: sub.Key, Request: sub.Request, Streamed: sub.Streamed, FrontTools: frontTools,
	})
}

// ErrNeedsKey refuses a session token that would open or fork a session.
var ErrNeedsKey = auth.Forbidden("a session token cannot open or fork a session; do that from your server, with a key")

func (s Service) openIfNew(ctx context.Context, head session.Head, sub Submission) error {
	who := auth.CallerOf(ctx)
	switch {
	case head.Exists():
		return nil
	case who.Kind == auth.SessionToken:
		return ErrNeedsKey
	case sub.Earlier == nil:
		// Accepting the turn opens the session.
		return nil
	}
	_, _, err := s.Turns.Open(ctx, who, head.Ref, session.Open{
		Agent: sub.Request.Agent, User: sub.Request.User, Context: &event.ContextAdded{Messages: sub.Earlier},
	})
	return err
}

const maxToolBytes = 256 << 10

// ReadTools checks the tools that a front end runs itself.
func ReadTools(declared []config.ToolSpec) (tools []config.Tool, _ error) {
	size := 0
	for i, spec := range declared {
		size += len(spec.Description) + len(spec.Parameters)
		if size > maxToolBytes {
			return nil, apierr.Invalid("tools", "they are over the limit of 256 KiB; shorten them")
		}
		tool, err := config.FrontTool(spec)
		if err != nil {
			return nil, apierr.Invalid(fmt.Sprintf("tools[%d]", i), "%s", apierr.Shorten(err.Error()))
		}
		tools = append(tools, tool)
	}
	return tools, nil
}

// ReadDataURL reads a file that is in its URL. Any other URL is refused, because no caller may make Turnbook fetch one.
func ReadDataURL(field, name, url string) (event.Part, error) {
	header, data, _ := strings.Cut(url, ",")
	mediaType, isBase64 := strings.CutSuffix(header, ";base64")
	mediaType, isData := strings.CutPrefix(mediaType, "data:")
	if !isData || !isBase64 {
		return event.Part{}, apierr.Invalid(field, "send the file as a data: URL in base64, and not by its address")
	}
	part, err := turns.CheckPart(field, event.FilePart(name, mediaType, data))
	if refusal, isRefusal := errors.AsType[*apierr.Error](err); isRefusal {
		// A part's own fields are not the request's.
		refusal.Field = field
	}
	return part, err
}
