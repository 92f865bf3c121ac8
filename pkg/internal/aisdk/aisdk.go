// Package aisdk translates between a session and the UI message stream of the AI SDK, which its useChat reads.
package aisdk

import (
	"context"
	"net/http"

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
	turn, err := h.Current(ctx, head)
	if turn == nil {
		return nil, err
	}
	return h.stream(*turn, Message{}), nil
}

func (h Handler) stream(turn frontend.Turn, continued Message) Stream {
	return func(ctx context.Context, writer http.ResponseWriter) {
		writer.Header().Set("X-Vercel-Ai-Ui-Message-Stream", "v1")
		out := follow.NewFrames(writer)
		answer := newAnswer(ctx, out, turn.ID, continued)
		if isComplete := h.Stream(ctx, out, turn, answer); !isComplete {
			answer.fail(frontend.Unfinished("call resumeStream to go on"))
		}
		out.Printf("data: [DONE]\n\n")
	}
}

// turnOf finds the turn of the last user message, or starts one.
func (h Handler) turnOf(
	ctx context.Context, head session.Head, request session.TurnRequest, input Input,
) (turnID string, _ error) {
	chat := input.chat()
	last, err := chat.LastInput()
	if err != nil {
		return "", err
	}
	tries, err := h.TriesOf(ctx, head, chat, last)
	if err != nil {
		return "", err
	}
	isRegenerated := input.Trigger == regenerate
	// useChat keeps the id of a message that is edited.
	isEdited := !isRegenerated && input.MessageID != "" && input.MessageID == chat.Messages[last].ID
	if turn := tries.Last(); turn != nil {
		isRetried := tries.LastFailed() && last == len(chat.Messages)-1
		if !isRegenerated && !isEdited && !isRetried {
			return turn.ID, nil
		}
		request.ReplacesSeq = tries.Turns[0].AcceptedSeq
		if !isEdited {
			chat.Messages[last].Parts = func() ([]event.Part, error) { return h.inputOf(ctx, head, turn) }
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

func (h Handler) inputOf(ctx context.Context, head session.Head, turn *session.Turn) ([]event.Part, error) {
	accepted, err := ledger.PayloadAt[event.TurnAccepted](ctx, h.Ledger().Reader(head), turn.AcceptedSeq)
	return accepted.Input, err
}
