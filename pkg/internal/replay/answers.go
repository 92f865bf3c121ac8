package replay

import (
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/recording"
	"github.com/turnbook/turnbook/pkg/internal/sandbox"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// answers answers a turn's calls from the ledger.
type answers struct {
	*replayer
	past   pastTurn
	unused []*recording.Call
}

func (a *answers) answer(request event.ToolRequested) sandbox.Answer {
	// A call that nobody was asked about is allowed, to show what else the gate would do with it.
	answer := sandbox.Answer{At: a.past.StartedAt, Decision: event.Allow}
	// A script's later calls do not depend on any result.
	if a.IsScripted {
		answer.Result = &event.Result{Outcome: event.OutcomeOK}
	}
	call := a.take(request)
	answer.Instead = func(terms session.Terms) *event.Result { return a.instead(call, terms) }
	if call == nil {
		return answer
	}
	answer.At = call.At
	answer.Order = call.GateSeq
	answer.Edit = call.Edited
	answer.Metadata = call.Metadata
	if call.Resolved != nil {
		answer.Decision = call.Resolved.Decision
		answer.Reason = call.Resolved.Reason
	}
	if hasResult(call) {
		answer.Result = &call.Finished.Result
	}
	return answer
}

// take returns the past call that is the same as a request, or nil. Each is taken once.
func (a *answers) take(request event.ToolRequested) *recording.Call {
	i := slices.IndexFunc(a.unused, func(call *recording.Call) bool {
		return a.past.session.isSameCall(call.ToolRequested, request)
	})
	if i < 0 {
		return nil
	}
	call := a.unused[i]
	a.unused = slices.Delete(a.unused, i, i+1)
	return call
}

// hasResult reports whether the ledger says what comes of letting a call through.
func hasResult(call *recording.Call) bool {
	verdict := call.Verdict()
	wasAllowed := verdict == recording.Allow || call.Resolved != nil && call.Resolved.Decision == event.Allow
	return call.Finished.Outcome != "" && (wasAllowed || verdict == recording.Repeat)
}

// instead gives a call its past result if other calls stopped it then, by a rule that the config still has. Those calls
// may not be among the replayed ones. call is nil for a new one.
func (a *answers) instead(call *recording.Call, terms session.Terms) *event.Result {
	isShared := func(limit session.Limit) bool { return !limit.InSession }
	if terms.Dedupe != nil || slices.ContainsFunc(terms.Limits, isShared) {
		// Which call meets a limit depends on their order.
		a.past.awaitEarlierTurns()
	}
	if call == nil {
		return nil
	}
	a.played.Store(call.CallID, true)
	_, isOriginalPlayed := a.played.Load(call.Finished.DuplicateOf)
	isStillRepeat := call.Finished.InOtherSession && terms.Dedupe != nil && !isOriginalPlayed
	isStillOver := slices.ContainsFunc(terms.Limits, func(limit session.Limit) bool {
		return limit.Asks == (call.Verdict() == recording.Ask) && call.WasOverLimit(limit.Description+",")
	})
	if (isStillRepeat || isStillOver) && call.Finished.Outcome != "" {
		return &call.Finished.Result
	}
	return nil
}
