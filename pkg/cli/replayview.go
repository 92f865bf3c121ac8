package cli

import (
	"cmp"
	"fmt"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/replay"
)

func dollars(amount *decimal.Decimal) string {
	if amount == nil {
		return "unknown"
	}
	return "$" + amount.String()
}

func replayProgress(totals replay.Totals) string {
	line := fmt.Sprintf("%s, %d different", bar(totals.Done(), totals.Turns), totals.Different)
	if totals.Cost.After != nil {
		line += ", " + dollars(totals.Cost.After)
	}
	return line
}

var resultLabels = map[replay.Result]string{
	replay.Same:      "the same calls",
	replay.Different: "DIFFERENT",
	replay.Skipped:   "skipped, since it did not complete at the time",
	replay.OverCap:   "not played, for the cap",
}

func printReplay(report *replay.Report, showsSame bool) {
	ownCalls := 0
	for _, turn := range report.Turns {
		ownCalls += turn.OwnCalls
		if showsSame || turn.Result == replay.Different {
			printReplayedTurn(turn)
		}
	}
	totals := report.Totals
	fmt.Printf("%s: %d the same, %d different, %d not played.\n",
		counted(totals.Turns, "turn"), totals.Same, totals.Different, totals.Skipped+totals.OverCap)
	if totals.Cost.After != nil {
		fmt.Printf("They cost %s at the time, and %s now.\n", dollars(totals.Cost.Before), dollars(totals.Cost.After))
	}
	if len(report.Children) > 0 {
		fmt.Printf("Not checked: %s, such as %s. Name them too, or use a filter.\n",
			counted(len(report.Children), "child session"), oneLine(report.Children[0]))
	}
	if ownCalls > 0 {
		fmt.Printf("Not checked: %s that a provider or an agent ran by itself.\n", counted(ownCalls, "call"))
	}
}

func printField(label, format string, args ...any) {
	fmt.Printf("  %-12s %s\n", label, oneLine(fmt.Sprintf(format, args...)))
}

func printReplayedTurn(turn replay.TurnReport) {
	fmt.Printf("%s %s: %s\n", oneLine(turn.SessionID), oneLine(turn.TurnID), resultLabels[turn.Result])
	printField("input", "%s", shortened(turn.Input))
	for _, call := range turn.Calls {
		printReplayedCall(call)
	}
	switch answer := turn.Answer; {
	case turn.WasStopped:
		printField("stopped", "at a call that the ledger has no answer for")
	case turn.Error != "":
		printField("failed", "%s", turn.Error)
	case answer.Before != answer.After:
		printField("answer was", "%s", shortened(answer.Before))
		printField("answer now", "%s", shortened(answer.After))
	}
	if turn.Cost.After != nil {
		printField("cost", "%s, and now %s", dollars(turn.Cost.Before), dollars(turn.Cost.After))
	}
	fmt.Println()
}

var changeLabels = map[replay.Change]string{
	replay.Unchanged: "same call", replay.Added: "new call", replay.Removed: "not called", replay.Moved: "reordered",
	replay.NotReached: "not reached",
}

func printReplayedCall(call replay.CallReport) {
	show := func(label string, side *replay.CallSide) {
		verdict := string(side.Verdict)
		if side.Approvers > 0 {
			verdict += " " + counted(side.Approvers, "approver")
		}
		printField(label, "%s %s: %s", call.Name, side.Arguments, verdict)
	}
	if label, isOneLine := changeLabels[call.Change]; isOneLine {
		show(label, cmp.Or(call.After, call.Before))
	} else {
		show("call was", call.Before)
		show("call now", call.After)
	}
	if call.Change != replay.Unchanged && call.After != nil && call.After.Reason != "" {
		printField("", "%s", call.After.Reason)
	}
}
