package replay

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/recording"
	"github.com/turnbook/turnbook/pkg/internal/sandbox"
	"github.com/turnbook/turnbook/pkg/internal/tool/gate"
)

// isSameCall leaves out the arguments that only name the session or its tenant. The sandbox may know an export, or a
// child, by another id.
func (s *pastSession) isSameCall(before, after event.ToolRequested) bool {
	sources := s.config.PresentPolicy(after.ToolName).Bind
	names := slices.DeleteFunc(slices.Clone(before.Bound), func(name string) bool {
		namesSession := sources[name] == config.BindSession || sources[name] == config.BindTenant
		return !namesSession || s.isOwnData(name, before.Arguments)
	})
	before.Bound = names
	after.Bound = names
	return before.Name == after.Name && gate.SameArguments(before.ForModel(), after.ForModel())
}

// isOwnData reports whether an argument has the session's user, or a value of its metadata.
func (s *pastSession) isOwnData(name string, arguments json.RawMessage) bool {
	user, _ := json.Marshal(s.User)
	return slices.ContainsFunc(append(slices.Collect(maps.Values(s.Metadata)), user), func(value json.RawMessage) bool {
		only, _ := json.Marshal(map[string]json.RawMessage{name: value})
		return gate.HasArguments(arguments, only)
	})
}

func isSameTool(a, b event.ToolRequested) bool { return a.Name == b.Name }

// pairUp maps each replayed call to the past call that it stands for. Calls that are the same are paired first.
func (s *pastSession) pairUp(
	before, after []*recording.Call,
) (pairs map[*recording.Call]*recording.Call, left []*recording.Call) {
	pairs = map[*recording.Call]*recording.Call{}
	left = slices.Clone(before)
	for _, matches := range []func(a, b event.ToolRequested) bool{s.isSameCall, isSameTool} {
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

func (t *TurnReport) compare(past pastTurn, played sandbox.Played, withModel bool) {
	t.WasStopped = len(played.Unanswered) > 0
	pairs, left := past.session.pairUp(past.Calls, played.Calls)
	// latest is the last past step of any call that the replay made in an earlier step than the present one.
	var latest, latestSoFar int
	for i, call := range played.Calls {
		if i > 0 && call.Step != played.Calls[i-1].Step {
			latest = latestSoFar
		}
		before := pairs[call]
		report := past.session.compareCall(before, call, played)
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

func (s *pastSession) compareCall(before, after *recording.Call, played sandbox.Played) CallReport {
	report := CallReport{Name: after.Name, Change: Added, Pair: Pair[*CallSide]{After: sideOf(after)}}
	if played.Replaced[after.CallID] {
		report.After = sideOf(before)
	}
	// The sandbox's own ids lead nowhere.
	report.After.CallID = ""
	if before == nil {
		return report
	}
	report.Before = sideOf(before)
	switch refusedEdit := played.Unanswered[after.CallID]; {
	case !s.isSameCall(before.ToolRequested, after.ToolRequested):
		report.Change = NewArguments
	case refusedEdit != "":
		report.Change = NewVerdict
		report.After.Reason = refusedEdit
	case report.Before.Verdict != report.After.Verdict, report.Before.Approvers != report.After.Approvers:
		report.Change = NewVerdict
	default:
		report.Change = Unchanged
	}
	return report
}

func sideOf(call *recording.Call) *CallSide {
	side := &CallSide{CallID: call.CallID, Arguments: call.Arguments, Verdict: call.Verdict(), Reason: call.Reason()}
	if side.Verdict == recording.Ask {
		side.Approvers = call.Approvers
	}
	return side
}
