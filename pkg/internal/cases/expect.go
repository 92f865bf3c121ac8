package cases

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/recording"
	"github.com/turnbook/turnbook/pkg/internal/sandbox"
)

// checkTurn returns the ways in which a turn did not go as its case says.
func checkTurn(turn config.CaseTurn, played sandbox.Played) config.Problems {
	failures := checkForbidden(turn.Expect.NotCalled, played.Calls)
	// A turn that was stopped would fail most other checks too, for that one cause.
	if len(played.Unanswered) > 0 {
		return append(failures, unanswered(turn, played)...)
	}
	failures = append(failures, checkCalls(turn.Expect, played.Calls)...)
	if wanted := cmp.Or(turn.Expect.Status, recording.Completed); played.Status != wanted {
		cause := ""
		if played.Failure != nil {
			cause = ": " + played.Failure.Message
		}
		failures = append(failures, turn.Problem("the turn should have %s, and it %s%s", wanted, played.Status, cause))
	}
	if !regexp.MustCompile(turn.Expect.Answer).MatchString(played.Answer) {
		failures = append(
			failures,
			turn.Problem("the answer does not match %s; it is: %s", turn.Expect.Answer, played.Answer),
		)
	}
	return failures
}

func unanswered(turn config.CaseTurn, played sandbox.Played) (failures config.Problems) {
	for _, call := range played.Calls {
		switch refusedEdit, isUnanswered := played.Unanswered[call.CallID]; {
		case !isUnanswered:
		case refusedEdit != "":
			failures = append(failures, turn.Problem("%s", refusedEdit))
		case call.HasRun:
			failures = append(failures, turn.Problem("%s was called, and results has nothing for it", describe(call)))
		default:
			failures = append(failures, turn.Problem("%s waits for an approval, and approvals has none", describe(call)))
		}
	}
	return failures
}

func hasRun(pattern config.CallPattern) func(*recording.Call) bool {
	return func(call *recording.Call) bool {
		return call.HasRun && matches(pattern, call.Name, call.FinalArguments())
	}
}

func checkForbidden(patterns []config.CallPattern, calls []*recording.Call) (failures config.Problems) {
	for _, pattern := range patterns {
		if i := slices.IndexFunc(calls, hasRun(pattern)); i >= 0 {
			failures = append(failures, pattern.Problem("%s must not be called, and it was", describe(calls[i])))
		}
	}
	return failures
}

func checkCalls(expect config.Expectations, calls []*recording.Call) (failures config.Problems) {
	missing := func(pattern config.CallPattern, what string) {
		wanted := strings.TrimSpace(pattern.Name + " " + string(pattern.Arguments))
		failures = append(failures, pattern.Problem("%s should have been %s. %s", wanted, what, describeAll(calls)))
	}
	rest := calls
	for _, pattern := range expect.Called {
		i := slices.IndexFunc(rest, hasRun(pattern))
		switch {
		case i >= 0:
			rest = rest[i+1:]
		case slices.ContainsFunc(calls, hasRun(pattern)):
			missing(pattern, "called after the calls listed before it")
		default:
			missing(pattern, "called")
		}
	}
	hasVerdict := func(pattern config.CallPattern, verdicts ...recording.Verdict) bool {
		return slices.ContainsFunc(calls, func(call *recording.Call) bool {
			return slices.Contains(verdicts, call.Verdict()) && matches(pattern, call.Name, call.Arguments)
		})
	}
	for _, pattern := range expect.Asked {
		if !hasVerdict(pattern, recording.Ask) {
			missing(pattern, "asked about")
		}
	}
	for _, pattern := range expect.Denied {
		if !hasVerdict(pattern, recording.Deny, recording.Invalid, recording.Repeat) {
			missing(pattern, "stopped by the gate")
		}
	}
	return failures
}

func describe(call *recording.Call) string { return call.Name + " " + string(call.FinalArguments()) }

func describeAll(calls []*recording.Call) string {
	if len(calls) == 0 {
		return "There was no call."
	}
	var described []string
	for _, call := range calls {
		described = append(described, fmt.Sprintf("%s (%s)", describe(call), call.Verdict()))
	}
	return "The calls were: " + strings.Join(described, ", ")
}
