package turns

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/gate"
)

// Answer is a person's answer to an approval.
type Answer struct {
	session.ResolveApproval
	// Arguments, if set, are those that an allow is for. If they are not the call's, the allow edits it.
	Arguments json.RawMessage
	// Revision, if set, is that of the question which the person saw.
	Revision int
}

// Answer records an answer. Repeating one is harmless. Any other late one is refused with the reason.
func (s *Service) Answer(
	ctx context.Context, who auth.Caller, ref session.Ref, answer Answer,
) (event.ApprovalResolved, error) {
	ref, err := s.SessionOfCall(ctx, ref, answer.CallID)
	if err != nil {
		return event.ApprovalResolved{}, err
	}
	defer s.reportAnswer(ctx, ref, answer.CallID)
	answer.KeyID = who.ID
	if answer.Key != "" {
		answer.Key = ids.Digest(who.ID, answer.Key)
	}
	if answer.OptionID != "" {
		if err := s.readOption(ctx, ref, &answer.ResolveApproval); err != nil {
			return event.ApprovalResolved{}, err
		}
	}
	writer := s.Engine.Writer(ref)
	for {
		resolved, err := s.tryAnswer(ctx, writer, who, answer)
		if !errors.Is(err, session.ErrStale) {
			return resolved, err
		}
	}
}

func (s *Service) tryAnswer(
	ctx context.Context, writer *engine.Writer, who auth.Caller, answer Answer,
) (none event.ApprovalResolved, _ error) {
	head, err := writer.Load(ctx)
	if err != nil {
		return none, err
	}
	answer.Reason, err = s.Redact.InputText(ctx, head.Ref, head.User, answer.Reason)
	if err != nil {
		return none, err
	}
	call := head.Call(answer.CallID)
	waits := call != nil && call.State == session.AwaitingApproval
	isRepeat := waits && answer.Key != "" && answer.Key == call.AnswerKey
	// No question is numbered below 0, so one that is asked only after this read makes the answer stale.
	answer.Repeats = -1
	if waits && !isRepeat && answer.Decision == event.Allow {
		if err := s.prepareAllow(ctx, who, head, *call, &answer); err != nil {
			return none, err
		}
	}
	head, past, err := writer.Answer(ctx, answer.CallID, answer.ResolveApproval)
	if err != nil {
		return none, err
	}
	if call := head.Call(answer.CallID); call != nil && call.State == session.AwaitingApproval {
		return event.ApprovalResolved{
			CallID: call.ID, Decision: event.Allow, Cause: event.CauseAnswered, VotesNeeded: call.VotesNeeded(),
			Reason: answer.Reason, Remember: answer.Remember, Author: answer.Author,
		}, nil
	}
	return past.Resolved, checkStands(answer, past)
}

func conflict(callID, code, format string, args ...any) error {
	return apierr.New(apierr.Conflict, code, "call %s "+format, append([]any{callID}, args...)...)
}

// prepareAllow gives an allow what the state machine cannot work out: the terms, the voter and any edit.
func (s *Service) prepareAllow(
	ctx context.Context, who auth.Caller, head session.Head, call session.Call, answer *Answer,
) error {
	const changed = "call_changed"
	switch {
	case answer.Revision != 0 && answer.Revision != call.Revision():
		return conflict(call.ID, changed, "has asked again since, and is at revision %d; read it again", call.Revision())
	case answer.Arguments == nil && call.EditedSeq > 0:
		return conflict(call.ID, changed, "has been edited; read it again, and send its arguments with the allow")
	}
	answer.Repeats = call.Repeats
	if answer.Arguments != nil || s.Config.PresentPolicy(call.ToolName).HasTerms() {
		if err := s.judgeAllow(ctx, head, call, answer); err != nil {
			return err
		}
	}
	if answer.Terms.IsZero() && call.Approvers == 0 {
		return nil
	}
	var err error
	answer.Voter, err = s.voter(ctx, who, answer.Actor)
	return err
}

func (s *Service) judgeAllow(ctx context.Context, head session.Head, call session.Call, answer *Answer) error {
	request, err := s.Engine.Ledger.Request(ctx, head, call)
	if err != nil {
		return err
	}
	agent, err := s.Agents.Pinned(ctx, head.Active.Pin.Hash)
	if err != nil {
		return err
	}
	setting, err := s.Setting(ctx, head, request)
	if err != nil {
		return err
	}
	if request.Runner != event.ByProvider {
		// A call that fails its terms is denied just before it would start.
		answer.Terms, _ = setting.Terms(request.ToolName, request.Arguments, agent.Approval)
	}
	if answer.Arguments != nil && !gate.SameArguments(answer.Arguments, request.Arguments) {
		answer.Edit, err = agent.Gate.Edit(request, answer.Arguments, setting)
	}
	return err
}

// Setting is what the gate needs to judge one of a session's calls again.
func (s *Service) Setting(ctx context.Context, head session.Head, request event.ToolRequested) (gate.Setting, error) {
	setting := gate.SettingOf(s.Config, head)
	if request.Bound == nil && !s.Config.PresentPolicy(request.ToolName).NeedsMetadata() {
		return setting, nil
	}
	details, err := s.Engine.Ledger.Details(ctx, head)
	setting.Metadata = details.Metadata
	return setting, err
}

func (s *Service) voter(ctx context.Context, who auth.Caller, actor string) (voter session.Voter, err error) {
	if who.Kind == auth.TenantKey && who.Has(auth.ScopeDelegate) {
		voter.Delegate = strings.ToLower(strings.TrimSpace(actor))
	}
	voter.Root, err = auth.RootOf(ctx, s.Engine.DB, who.Credential)
	return voter, err
}

// checkStands refuses an answer that is not the one which settled its call.
func checkStands(answer Answer, past event.CallHistory) error {
	resolved := past.Resolved
	id := answer.CallID
	const final = "already_resolved"
	isForOthers := answer.Arguments == nil && past.Edited != nil
	if answer.Arguments != nil && past.LatestRequest().Arguments != nil {
		isForOthers = !gate.SameArguments(answer.Arguments, past.LatestRequest().Arguments)
	}
	switch {
	case resolved.Cause == "":
		return conflict(id, "approval_not_requested", "never waited for an approval")
	case resolved.Cause == event.CauseExpired:
		return conflict(id, "approval_expired", "was not answered in time, so it was denied")
	case resolved.Cause == event.CauseCancelled:
		return conflict(id, "approval_cancelled", "was closed before it was answered")
	case resolved.Cause == event.CauseAgentExited:
		return conflict(id, "agent_exited", "was closed before it was answered, because the agent ended its turn or exited")
	case resolved.Decision != answer.Decision:
		return conflict(id, final, "was already answered with %s, which is final", resolved.Decision)
	case answer.Decision == event.Allow && isForOthers:
		return conflict(id, final, "was already allowed with other arguments, which is final")
	case answer.OptionID != "" && answer.OptionID != resolved.OptionID:
		return conflict(id, final, "was already answered without that option, which is final")
	case answer.Remember && !resolved.Remember:
		return conflict(id, final, "was already answered without remember; send that with the tool's next approval")
	}
	return nil
}

// readOption fills in the decision that one of an agent's own options stands for.
func (s *Service) readOption(ctx context.Context, ref session.Ref, answer *session.ResolveApproval) error {
	head, err := s.Engine.Answerable(ctx, ref)
	if err != nil {
		return err
	}
	past, err := s.Engine.CallHistory(ctx, head, answer.CallID)
	if err != nil {
		return err
	}
	var offered []string
	for _, option := range past.Requested.Options {
		offered = append(offered, option.ID)
		if option.ID != answer.OptionID {
			continue
		}
		answer.Decision = cmp.Or(answer.Decision, option.Verdict())
		if answer.Decision != option.Verdict() {
			return apierr.Invalid("decision", "that option means %s; send only one of the two", option.Verdict())
		}
		return nil
	}
	return apierr.Invalid(
		"option_id",
		"this call has no such option; send a decision, or one of: %s",
		cmp.Or(strings.Join(offered, ", "), "(none)"),
	)
}
