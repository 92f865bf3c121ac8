package responses

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Created is the response that a request has led to.
type Created struct {
	ID
	// IsRepeatable means that the client's own retry of the request would lead to the same response.
	IsRepeatable bool
}

// creation is a request that has been read.
type creation struct {
	input
	attempt Attempt
	origin  origin
	// previous and conversationID say where the request goes on from. Both are empty for a new conversation.
	previous       *ID
	conversationID string
	submission     frontend.Submission
}

// Create applies a request: a user's message starts a turn, and answers move one on.
func (h Handler) Create(ctx context.Context, request Request, attempt Attempt) (Created, error) {
	c, err := h.readRequest(ctx, request)
	if err != nil {
		return Created{}, err
	}
	c.attempt = attempt
	if len(c.answers) > 0 || c.previous != nil && len(c.fresh) == 0 {
		id, err := h.answer(ctx, c)
		return Created{id, true}, err
	}
	id, err := h.startTurn(ctx, c)
	return Created{id, c.previous != nil || attempt.IdempotencyKey != "" || attempt.RetryCount != ""}, err
}

func (h Handler) readRequest(ctx context.Context, request Request) (c creation, err error) {
	if err := request.checkFields(); err != nil {
		return c, err
	}
	c.input, err = readInput(request.Input)
	if err != nil {
		return c, err
	}
	if err := c.locate(request); err != nil {
		return c, err
	}
	c.origin.Background = request.Background
	c.origin.Fingerprint, err = request.fingerprint()
	if err != nil {
		return c, err
	}
	c.submission, err = h.submissionOf(ctx, request, c)
	return c, err
}

// locate finds where a request goes on from: where it says, or else where the items that it resends lead.
func (c *creation) locate(request Request) (err error) {
	c.conversationID, err = request.conversationID()
	if request.PreviousResponseID != "" {
		previous, err := ParseID(request.PreviousResponseID)
		if err != nil {
			return notFound(request.PreviousResponseID).WithField("previous_response_id")
		}
		c.previous = &previous
	}
	isNamed := c.previous != nil || c.conversationID != ""
	other := slices.IndexFunc(c.fresh, func(i item) bool { return !i.isInput() })
	switch {
	case err != nil:
		return err
	case other >= 0 && isNamed && c.fresh[other].isAnswer():
		return apierr.Invalid(c.fresh[other].field, "the response asked no such thing; use the id that it gave")
	case other >= 0 && isNamed:
		return unsupported(c.fresh[other].field, "the conversation so far is stored, so send only what the user adds")
	case other >= 0:
		// The conversation has gone on elsewhere since, so all of it is taken as it is given.
		c.fresh = c.all
		c.answers = nil
	case len(c.answers) > 0 && (c.previous != nil && *c.previous != *c.resent ||
		c.conversationID != "" && c.conversationID != c.resent.SessionID):
		return apierr.Invalid(c.answers[0].field, "this answers %s; continue from that response", c.resent)
	case len(c.answers) > 0 || !isNamed:
		c.previous = c.resent
	}
	if c.previous != nil {
		c.origin.Previous = c.previous.String()
	}
	return nil
}

func (h Handler) submissionOf(ctx context.Context, request Request, c creation) (sub frontend.Submission, _ error) {
	agent, err := h.Turns.Agents.Find(ctx, h.Tenant, request.Model)
	if err != nil {
		return sub, asModelError(err)
	}
	specs, specsErr := request.toolSpecs(agent)
	tools, toolsErr := frontend.ReadTools(specs)
	schema, schemaErr := request.outputSchema()
	sub = frontend.Submission{Tools: tools, Streamed: request.Stream || request.Background}
	sub.Request = session.TurnRequest{
		Agent:        request.Model,
		User:         cmp.Or(request.User, request.SafetyIdentifier),
		OutputSchema: schema,
		IfBusy:       session.Reject,
		Metadata:     event.Metadata{},
	}
	instructions := strings.TrimSpace(strings.Join(slices.Insert(c.instructions, 0, request.Instructions), "\n\n"))
	// A token is in a browser, and whatever a browser can write is not treated as instructions.
	if auth.CallerOf(ctx).Kind == auth.SessionToken {
		sub.Request.Context = instructions
	} else {
		sub.Request.Instructions = instructions
	}
	for key, value := range request.Metadata {
		sub.Request.Metadata[key], _ = plainjson.Marshal(value)
	}
	sub.Request.Metadata[originKey], _ = plainjson.Marshal(c.origin)
	return sub, cmp.Or(specsErr, toolsErr, schemaErr)
}

func asModelError(err error) error {
	if refusal, isRefusal := errors.AsType[*apierr.Error](err); isRefusal && refusal.Field == "agent" {
		return apierr.New(apierr.NotFound, "model_not_found", "%s", refusal.Message).WithField("model")
	}
	return err
}

func (h Handler) startTurn(ctx context.Context, c creation) (ID, error) {
	earlier, message, err := splitMessage(c.fresh)
	if err != nil {
		return ID{}, err
	}
	c.submission.Request.Input = message
	c.submission.Earlier, err = entriesOf(earlier)
	if err != nil {
		return ID{}, err
	}
	key, err := h.keyOf(ctx, c)
	if err != nil {
		return ID{}, err
	}
	if c.previous != nil {
		return h.sendAfter(ctx, *c.previous, key, c)
	}
	if c.conversationID == "" && auth.CallerOf(ctx).Kind == auth.SessionToken {
		return ID{}, auth.Forbidden("a session token cannot open a session; name its own as conversation")
	}
	return h.sendTo(ctx, cmp.Or(c.conversationID, "sess_"+ids.Digest(key)), key, c)
}

func (h Handler) sendTo(ctx context.Context, sessionID, key string, c creation) (ID, error) {
	ref, err := h.ref(ctx, sessionID)
	if err != nil {
		return ID{}, err
	}
	head, err := h.Load(ctx, ref, c.submission.Request.Agent, "conversation")
	if err != nil {
		return ID{}, err
	}
	tries, err := h.FindTries(ctx, head, key)
	if err != nil {
		return ID{}, err
	}
	return h.sendOrFind(ctx, head, tries, c)
}

func (h Handler) sendOrFind(ctx context.Context, head session.Head, tries frontend.Tries, c creation) (ID, error) {
	if last := tries.Last(); last != nil && originOf(last.Metadata).Fingerprint != c.origin.Fingerprint {
		const message = "this Idempotency-Key was used for a different request; repeat that request or use a new key"
		return ID{}, apierr.New(apierr.Conflict, session.CodeIdempotencyConflict, message)
	} else if c.repeats(tries) {
		return ID{SessionID: head.Ref.ID, TurnID: last.ID}, nil
	} else if last != nil {
		c.submission.Request.ReplacesSeq = tries.Turns[0].AcceptedSeq
	}
	c.submission.Key = tries.NextKey
	turnID, err := h.Send(ctx, head, c.submission)
	if refusal, isRefusal := errors.AsType[*apierr.Error](err); isRefusal && refusal.Code == "session_busy" {
		err = errBusy
	}
	return ID{SessionID: head.Ref.ID, TurnID: turnID}, err
}

var errBusy = apierr.New(apierr.Conflict, "session_busy",
	"this conversation has a turn that has not ended; wait for it, answer what its last response asks, or cancel that")

// repeats reports whether a request is to get the turn that it has had before. After a failure, an app that asks again
// wants another try, and a client's own retry does not.
func (c creation) repeats(tries frontend.Tries) bool {
	return tries.Last() != nil && (!tries.LastFailed() || c.attempt.IdempotencyKey != "" || c.attempt.isRetry())
}

// sendAfter continues from a response: in its session if nothing has been said there since, and otherwise in a fork.
func (h Handler) sendAfter(ctx context.Context, previous ID, key string, c creation) (ID, error) {
	before, err := h.read(ctx, previous, 0)
	if err != nil {
		return ID{}, err
	}
	head := before.turn.Head
	tries, err := h.FindTries(ctx, head, key)
	if err != nil {
		return ID{}, err
	}
	endSeq, isLatest, err := h.placeOf(ctx, before.turn, tries)
	switch {
	case err != nil:
		return ID{}, err
	case c.repeats(tries) || isLatest && head.Agent == c.submission.Request.Agent:
		return h.sendOrFind(ctx, head, tries, c)
	case endSeq == 0:
		return ID{}, errBusy
	case auth.CallerOf(ctx).Kind == auth.SessionToken:
		return ID{}, frontend.ErrNeedsKey
	}
	options, err := h.Turns.PlanFork(ctx, head, endSeq)
	if err != nil {
		return ID{}, err
	}
	options.Agent = c.submission.Request.Agent
	fork := session.Ref{Tenant: h.Tenant, ID: "sess_" + ids.Digest(head.Ref.ID, key)}
	ctx = admit.Exempt(ctx)
	if _, _, err := h.Turns.Open(ctx, auth.CallerOf(ctx), fork, options); err != nil {
		return ID{}, err
	}
	return h.sendTo(ctx, fork.ID, key, c)
}

// placeOf finds where a turn has ended, if it has, and whether any message but this request's own has come after it.
func (h Handler) placeOf(
	ctx context.Context, turn frontend.Turn, own frontend.Tries,
) (endSeq int64, isLatest bool, _ error) {
	isLatest = true
	for ev, err := range h.Ledger().Events(ctx, turn.Head, turn.AcceptedSeq+1, turn.Head.Seq) {
		if err != nil || endSeq > 0 && !isLatest {
			return endSeq, isLatest, err
		}
		if ev.TurnID == turn.ID && ev.EndsTurn() {
			endSeq = ev.Seq
		}
		isOwn := slices.ContainsFunc(own.Turns, func(try *session.Turn) bool { return try.ID == ev.TurnID })
		if isOwn || !event.Is[event.TurnAccepted](ev) {
			continue
		}
		data, err := ev.Payload()
		if err != nil {
			return 0, false, err
		}
		// A compaction or a timer is no new branch of the conversation.
		accepted := data.(event.TurnAccepted)
		isLatest = isLatest && (accepted.Kind != event.MessageTurn || accepted.TimerCallID != "")
	}
	return endSeq, isLatest, nil
}
