package replay

import (
	"slices"
	"strings"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/recording"
	"github.com/turnbook/turnbook/pkg/internal/sandbox"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/gate"
)

// isSameCall leaves out the arguments that are bound on both sides. They are the session's, and the sandbox may know
// it by another id.
func isSameCall(a, b event.ToolRequested) bool {
	bound := slices.DeleteFunc(slices.Clone(a.Bound), func(name string) bool { return !slices.Contains(b.Bound, name) })
	a.Bound = bound
	b.Bound = bound
	return a.Name == b.Name && gate.SameArguments(a.ForModel(), b.ForModel())
}

func isSameTool(a, b event.ToolRequested) bool { return a.Name == b.Name }

// pairUp maps each replayed call to the past call that it stands for. Calls that are the same are paired first.
func pairUp(before, after []*recording.Call) (pairs map[*recording.Call]*recording.Call, left []*recording.Call) {
	pairs = map[*recording.Call]*recording.Call{}
	left = slices.Clone(before)
	for _, matches := range []func(a, b event.ToolRequested) bool{isSameCall, isSameTool} {
		for _, call := range after {
			if pairs[call] != nil {
				continue
			}
			i := slices.IndexFunc(
				left,
				func(past *recording.Call) bool { return matches(past.ToolRequested, call.ToolRequested) },
			)
			if i >= 0 {
				pairs[call] = left[i]
				left = slices.Delete(left, i, i+1)
			}
		}
	}
	return pairs, left
}

func (t *TurnReport) compare(past *recording.Turn, played sandbox.Played, withModel bool) {
	t.WasStopped = len(played.Unanswered) > 0
	pairs, left := pairUp(past.Calls, played.Calls)
	// latest is the last past step of any call that the replay made in an earlier step than the present one.
	var latest, latestSoFar int
	for i, call := range played.Calls {
		if i > 0 && call.Step != played.Calls[i-1].Step {
			latest = latestSoFar
		}
		before := pairs[call]
		report := compareCall(before, call, played.Terms[call.CallID])
		if report.Change == Unchanged && before.Step < latest {
			report.Change = Moved
		}
		if before != nil {
			latestSoFar = max(latestSoFar, before.Step)
		}
		t.Calls = append(t.Calls, report)
	}
	for _, call := range left {
		report := CallReport{Name: call.Name, Change: Removed, Pair: Pair[*CallSide]{Before: sideOf(call)}}
		if t.WasStopped {
			report.Change = NotReached
		}
		t.Calls = append(t.Calls, report)
	}
	if played.Failure != nil {
		t.Error = played.Failure.Message
	}
	if withModel {
		t.Answer = Pair[string]{past.Answer, played.Answer}
		t.Cost = Pair[*decimal.Decimal]{past.Cost, played.Cost}
	}
	t.Result = Same
	hasChanged := func(call CallReport) bool { return call.Change != Unchanged }
	if t.WasStopped || t.Error != "" || slices.ContainsFunc(t.Calls, hasChanged) {
		t.Result = Different
	}
}

func compareCall(before, after *recording.Call, terms session.Terms) CallReport {
	report := CallReport{Name: after.Name, Change: Added, Pair: Pair[*CallSide]{After: sideOf(after)}}
	// The sandbox's own ids lead nowhere.
	report.After.CallID = ""
	if before == nil {
		return report
	}
	report.Before = sideOf(before)
	switch {
	case !isSameCall(before.ToolRequested, after.ToolRequested):
		report.Change = NewArguments
	case before.Verdict() == after.Verdict():
		report.Change = Unchanged
	case after.HasRun && wouldOthersStop(before, terms):
		report.Change = Unchanged
		report.After.Verdict = report.Before.Verdict
		report.After.Reason = report.Before.Reason
	default:
		report.Change = NewVerdict
	}
	return report
}

// wouldOthersStop reports whether other sessions' calls stopped a call, by a rule that the config still has. They may
// not be among those that are replayed.
func wouldOthersStop(call *recording.Call, terms session.Terms) bool {
	if call.Finished.InOtherSession {
		return terms.Dedupe != nil
	}
	return slices.ContainsFunc(terms.Limits, func(limit session.Limit) bool {
		return limit.Asks == (call.Verdict() == recording.Ask) && wasOverLimit(call, limit.Description+",")
	})
}

// wasOverLimit reports whether a call met a limit whose description starts in a certain way.
func wasOverLimit(call *recording.Call, description string) bool {
	return strings.Contains(reasonOf(call), session.PassesLimit+description)
}

func reasonOf(call *recording.Call) string {
	if verdict := call.Verdict(); verdict == recording.Deny || verdict == recording.Invalid {
		return call.Finished.Output
	}
	return call.OverLimit
}

func sideOf(call *recording.Call) *CallSide {
	return &CallSide{CallID: call.CallID, Arguments: call.Arguments, Verdict: call.Verdict(), Reason: reasonOf(call)}
}
