// Package aisdk translates between a session and the UI message stream of the AI SDK, which its useChat reads.
package aisdk

import (
	"context"
	"net/http"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// The protocol has no way to ask how an unknown call ended.
var asks = frontend.Asks{session.AwaitingApproval}

// Handler serves chats.
type Handler struct{ frontend.Service }

// Stream writes an answer.
type Stream = func(context.Context, http.ResponseWriter)

// Start applies a request to its session, and returns the function that streams the answer.
func (h Handler) Start(ctx context.Context, ref session.Ref, agent, user string, input Input) (Stream, error) {
	head, err := h.Load(ctx, ref, agent, "id")
	if err != nil {
		return nil, err
	}
	if err := h.Apply(ctx, head, input.answers()); err != nil {
		return nil, err
	}
	turnID, err := h.turnOf(ctx, head, session.TurnRequest{Agent: agent, User: user}, input)
	if err != nil {
		return nil, err
	}
	turn, err := h.Find(ctx, ref, turnID)
	return h.stream(turn, input.continued()), err
}

// Resume returns the function that streams a chat's unfinished answer from its start. It is nil if there is none.
func (h Handler) Resume(ctx context.Context, ref session.Ref, agent string) (Stream, error) {
	head, err := h.Load(ctx, ref, agent, "id")
	if err != nil {
		return nil, err
	}
	turnID, err := h.resumable(ctx, head)
	if turnID == "" {
		return nil, err
	}
	turn, err := h.Find(ctx, ref, turnID)
	if err != nil || turn.Kind != event.MessageTurn {
		return nil, err
	}
	return h.stream(turn, Message{}), nil
}

// resumable is the turn that Resume streams. useChat puts an answer last, so that is the newest unfinished turn, unless
// an earlier one waits for the page.
func (h Handler) resumable(ctx context.Context, head session.Head) (turnID string, _ error) {
	if !head.Exists() || head.Status() == session.Idle {
		return "", nil
	}
	if len(head.Queue) == 0 {
		return head.CurrentTurn(), nil
	}
	pending, err := h.Turns.AllPending(ctx, head)
	for _, call := range pending {
		if asks.MayAnswer(ctx, call) || frontend.WaitsForClient(call) {
			return head.CurrentTurn(), err
		}
	}
	return head.Queue[len(head.Queue)-1], err
}

func (h Handler) stream(turn frontend.Turn, continued Message) Stream {
	return func(ctx context.Context, writer http.ResponseWriter) {
		writer.Header().Set("X-Vercel-Ai-Ui-Message-Stream", "v1")
		out := follow.NewFrames(writer)
		answer := newAnswer(ctx, out, turn.ID, continued)
		if isComplete := h.Stream(ctx, out, turn, answer); !isComplete {
			answer.fail(frontend.Unfinished("load the chat's messages and call resumeStream to go on"))
		}
		out.Printf("data: [DONE]\n\n")
	}
}

// turnOf finds the turn of the last user message, or starts one.
func (h Handler) turnOf(
	ctx context.Context, head session.Head, request session.TurnRequest, input Input,
) (turnID string, _ error) {
	chat := input.chat()
	last, tries, err := h.LastInput(ctx, head, chat)
	if err != nil {
		return "", err
	}
	if turn := tries.Last(); turn != nil {
		sent, err := ledger.PayloadAt[event.TurnAccepted](ctx, h.Ledger().Reader(head), turn.AcceptedSeq)
		if err != nil {
			return "", err
		}
		isEdited, err := h.isEdited(ctx, head, input, chat.Messages[last], sent.Input)
		isRetried := tries.LastFailed() && last == len(chat.Messages)-1
		if err != nil || input.Trigger != regenerate && !isEdited && !isRetried {
			return turn.ID, err
		}
		request.ReplacesSeq = tries.Turns[0].AcceptedSeq
		if !isEdited {
			chat.Messages = []frontend.Posted{{Parts: func() ([]event.Part, error) { return sent.Input, nil }}}
			last = 0
		}
	}
	tools, err := frontend.ReadTools(input.toolSpecs())
	if err != nil {
		return "", err
	}
	request.Context = input.appContext()
	submission := frontend.Submission{Key: tries.NextKey, Request: request, Tools: tools, Asks: asks}
	return h.SendChat(ctx, head, chat, last, submission)
}

// isEdited tells an edit from a message that is only sent again. useChat posts both alike, under the same id.
func (h Handler) isEdited(
	ctx context.Context, head session.Head, input Input, message frontend.Posted, sent []event.Part,
) (bool, error) {
	if input.Trigger == regenerate || input.MessageID != message.ID {
		return false, nil
	}
	posted, err := message.Parts()
	if err != nil {
		return false, err
	}
	posted, err = h.Turns.Redact.Input(ctx, head.Ref, head.User, posted)
	// The turn may have begun with the text of earlier messages.
	for len(sent) > len(posted) && sent[0].Type == event.TextPart {
		sent = sent[1:]
	}
	return !slices.Equal(sent, posted), err
}
