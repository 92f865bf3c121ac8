package responses

import (
	"context"
	"errors"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

var asks = frontend.Asks{session.AwaitingApproval}

// answer applies the answers to a response's questions, and returns the turn's next response. Repeating it is harmless.
// With no answers, the next response waits for someone else to give them.
func (h Handler) answer(ctx context.Context, c creation) (ID, error) {
	before, err := h.read(ctx, *c.previous, 0)
	if err != nil {
		return ID{}, err
	}
	if before.at != c.previous.Index {
		return ID{}, errBusy
	}
	answers, err := readAnswers(c, before.asked)
	if err != nil {
		return ID{}, err
	}
	if err := answers.Check(auth.CallerOf(ctx)); err != nil {
		return ID{}, err
	}
	if err := h.checkUnchanged(ctx, c, before.turn); err != nil {
		return ID{}, err
	}
	head := before.turn.Head
	pending, err := h.Turns.AllPending(ctx, head)
	if err != nil {
		return ID{}, err
	}
	if err := checkWhole(ctx, c, before.asked, pending); err != nil {
		return ID{}, err
	}
	if err := h.checkSettled(ctx, head.Ref, answers, before.asked, pending); err != nil {
		return ID{}, err
	}
	return c.previous.at(c.previous.Index + 1), h.Apply(ctx, head, answers)
}

func readAnswers(c creation, asked []question) (answers frontend.Answers, _ error) {
	switch {
	case len(c.fresh) > 0:
		return answers, unsupported(c.fresh[0].field, "send the answers alone, and the message once the turn has ended")
	case len(asked) == 0 && len(c.answers) == 0:
		return answers, apierr.Invalid("input", "that response asks nothing; send a user's message")
	}
	for _, item := range c.answers {
		isAsked := slices.ContainsFunc(asked, func(q question) bool {
			return q.local() == item.local && (q.approvalID == "") == (item.kind == functionOutputItem)
		})
		var err error
		switch {
		case !isAsked:
			err = apierr.Invalid(item.field, "the response asked no such thing; use the id that it gave")
		case item.kind == functionOutputItem:
			var result frontend.Result
			result, err = item.result()
			answers.Results = append(answers.Results, result)
		default:
			var decision frontend.Decision
			decision, err = item.decision()
			answers.Decisions = append(answers.Decisions, decision)
		}
		if err != nil {
			return answers, err
		}
	}
	return answers, nil
}

// checkUnchanged refuses settings that differ from those which the turn began with. Clients resend them with answers.
func (h Handler) checkUnchanged(ctx context.Context, c creation, turn frontend.Turn) error {
	const remedy = "a turn keeps what it began with, so send the same again, or none"
	request := c.submission.Request
	switch {
	case request.Agent != turn.Head.Agent:
		return unsupported("model", "a turn keeps its agent, so send "+turn.Head.Agent)
	case request.User != "" && request.User != turn.Head.User:
		return unsupported("user", remedy)
	case request.OutputSchema != nil && !turn.WantsJSON:
		return unsupported("text.format", remedy)
	// The turn has its instructions as they were redacted, which may never match.
	case request.Instructions != "" && ids.Digest(request.Instructions) != turn.InstructionsHash &&
		!h.Turns.Redact.AppliesTo(config.Input):
		return unsupported("instructions", remedy)
	}
	for key, value := range request.Metadata {
		if key != originKey && string(value) != string(turn.Metadata[key]) {
			return unsupported("metadata", remedy)
		}
	}
	tools, err := h.Turns.Agents.StoreFrontTools(ctx, c.submission.Tools)
	if err == nil && tools != "" && turn.Head.IsActive(turn.ID) && tools != turn.Head.FrontTools {
		return unsupported("tools", remedy)
	}
	return err
}

// checkWhole refuses answers that leave one of the caller's questions open, since the next response would never end.
func checkWhole(ctx context.Context, c creation, asked []question, pending []turns.Pending) error {
	for _, q := range asked {
		call, isOpen := q.find(pending)
		isAnswered := slices.ContainsFunc(c.answers, func(i item) bool { return i.local == q.local() })
		id := c.previous.item(q.local())
		switch {
		case !isOpen || isAnswered:
		case q.approvalID == "":
			return apierr.Invalid("input", "the call %s has no function_call_output; add one", id)
		case len(c.answers) > 0 && asks.MayAnswer(ctx, call):
			return apierr.Invalid("input", "the request %s has no mcp_approval_response; add one", id)
		}
	}
	return nil
}

func (q question) find(pending []turns.Pending) (_ turns.Pending, isOpen bool) {
	for _, call := range pending {
		if call.CallID != q.ID {
			continue
		}
		if q.approvalID == "" {
			return call, frontend.WaitsForClient(call)
		}
		return call, call.State == session.AwaitingApproval && frontend.QuestionID(call) == q.approvalID
	}
	return turns.Pending{}, false
}

// checkSettled refuses an answer that contradicts the one which a call already has. Going on would hide that it had no
// effect. Giving an answer again to a call that has finished stores nothing.
func (h Handler) checkSettled(
	ctx context.Context, ref session.Ref, answers frontend.Answers, asked []question, pending []turns.Pending,
) error {
	who := auth.CallerOf(ctx)
	for _, q := range asked {
		if slices.ContainsFunc(pending, func(call turns.Pending) bool { return call.CallID == q.ID }) {
			continue
		}
		var err error
		for _, result := range answers.Results {
			if result.CallID == q.local() {
				_, err = h.Turns.PostResult(ctx, who, ref, q.ID, result.ResultRequest)
			}
		}
		for _, decision := range answers.Decisions {
			if decision.QuestionID == q.approvalID {
				answer := turns.Answer{ResolveApproval: decision.Approval}
				if answer.Decision == event.Allow {
					answer.Arguments = q.Arguments
				}
				_, err = h.Turns.Answer(ctx, who, ref, answer)
			}
		}
		refusal, isRefusal := errors.AsType[*apierr.Error](err)
		hasLapsed := isRefusal && refusal.Kind == apierr.Conflict && refusal.Code != "already_resolved"
		if err != nil && !hasLapsed {
			return err
		}
	}
	return nil
}
