package session

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// TestScripts runs each file in testdata. A script is a list of inputs, each followed by ---- and the decision that it
// must give. To fill in a new script, or to see what a change does to the old ones, run with -rewrite
// and read the diff.
//
//	accept TURN [batch] [if_busy=…] [looked_up=AGENT]
//	cancel TURN
//	delete
//	claim WORKER [mode=…] [stale] [load_failed]
//	report WORKER [intent] [respond|say] [tokens=N] [call=(VERDICT, OPTION…)]… [exit=yield|end|retry|halted]
//	decide CALL allow|deny [remember]   calls are numbered from 1
//	pick_up CALL
//	start CALL
//	finish CALL ok|error|retryable|unknown|later
//	post CALL ok|error
//	wait DURATION                       time passes, and the reconciler looks
//
// A call's options are idempotent, async, ask_if_unknown and dedupe. A lease lasts 30s, an approval 10m, a turn 1h.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &script{machine: newMachine(), startedAs: map[string]Call{}}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			decision, err := s.commit(t, s.input(t, d))
			if err != nil {
				return "refused: " + err.Error()
			}
			return s.describe(t, decision)
		})
	})
}

type script struct {
	*machine
	callIDs []string
	// startedAs has each call as its last worker started it.
	startedAs map[string]Call
}

func word(d *datadriven.TestData, i int) string {
	if i >= len(d.CmdArgs) {
		return ""
	}
	return d.CmdArgs[i].Key
}

func option(d *datadriven.TestData, name string) string {
	if i := slices.IndexFunc(d.CmdArgs, func(arg datadriven.CmdArg) bool { return arg.Key == name }); i >= 0 {
		return d.CmdArgs[i].Vals[0]
	}
	return ""
}

func (s *script) input(t *testing.T, d *datadriven.TestData) Input {
	subject := word(d, 0)
	switch d.Cmd {
	case "accept":
		return Accept{TurnID: subject, Agent: option(d, "looked_up"), Request: TurnRequest{
			Kind: event.MessageTurn, Agent: "support", Batch: d.HasArg("batch"), IfBusy: IfBusy(option(d, "if_busy")),
		}}
	case "cancel":
		return Cancel{TurnID: subject}
	case "delete":
		return Delete{}
	case "claim":
		return s.claim(d)
	case "report":
		return s.reportOf(d)
	case "wait":
		duration, err := time.ParseDuration(subject)
		require.NoError(t, err)
		s.now = s.now.Add(duration)
		return Tick{}
	}
	number, err := strconv.Atoi(subject)
	require.NoError(t, err, "%s is no command, or needs a call's number", d.Cmd)
	return s.callInput(t, d, s.callIDs[number-1])
}

func (s *script) claim(d *datadriven.TestData) Claim {
	claim := Claim{Owner: word(d, 0), Basis: s.head.Basis(), LoadFailed: d.HasArg("load_failed")}
	if d.HasArg("stale") {
		claim.Basis.Incarnation--
	}
	if !claim.LoadFailed {
		mode := map[string]Mode{"hosted": Hosted, "child": Child, "resident": ResidentChild}[option(d, "mode")]
		claim.Start = &Start{Pin: Pin{Mode: mode, MaxSteps: 10, ApprovalTimeout: 10 * time.Minute}, TurnTimeout: time.Hour}
	}
	return claim
}

func (s *script) reportOf(d *datadriven.TestData) Report {
	report := Report{Owner: word(d, 0), Seq: s.head.Stream.ReportSeq + 1}
	for _, ev := range s.events {
		if event.Is[event.TurnStarted](ev) {
			report.TurnID = ev.TurnID
		}
	}
	if d.HasArg("intent") {
		report.Intent = Sending
	}
	if d.HasArg("say") {
		report.Events = []event.Payload{event.ModelResponded{}, event.Message{Text: "Hello"}}
	} else if d.HasArg("respond") {
		report.Events = []event.Payload{event.ModelResponded{}}
	}
	if tokens, err := strconv.ParseInt(option(d, "tokens"), 10, 64); err == nil {
		report.Reading = &usage.Reading{Tokens: &usage.Tokens{Output: &tokens}}
	}
	for _, arg := range d.CmdArgs {
		if arg.Key == "call" {
			report.Calls = append(report.Calls, callRequest(arg.Vals))
		}
	}
	after, _ := time.ParseDuration(option(d, "after"))
	exits := map[string]Exit{"yield": Yield{}, "end": End{}, "retry": Retry{After: after}, "halted": Halted{}}
	report.Exit = exits[option(d, "exit")]
	return report
}

func callRequest(words []string) CallRequest {
	request := CallRequest{
		ToolName:  event.ToolName{Name: "refund"},
		Arguments: []byte("{}"),
		Verdict:   event.Verdict(words[0]),
		Runner:    event.ByTurnbook,
	}
	request.Idempotent = slices.Contains(words, "idempotent")
	request.Async = slices.Contains(words, "async")
	request.AskIfUnknown = slices.Contains(words, "ask_if_unknown")
	if slices.Contains(words, "dedupe") {
		request.DedupeKey = "same"
	}
	return request
}

func (s *script) callInput(t *testing.T, d *datadriven.TestData, callID string) Input {
	how := word(d, 1)
	result := event.Result{Outcome: event.Outcome(how)}
	switch d.Cmd {
	case "decide":
		return ResolveApproval{CallID: callID, Decision: event.Verdict(how), Remember: d.HasArg("remember")}
	case "pick_up":
		return PickUpCall{CallID: callID}
	case "start":
		return StartCall{CallID: callID, Owner: s.next("worker")}
	case "post":
		return PostResult{CallID: callID, Result: result}
	}
	require.Equal(t, "finish", d.Cmd)
	attempt := Attempt{Result: result, Retryable: how == "retryable", ResultLater: how == "later"}
	if attempt.Retryable {
		attempt.Outcome = event.OutcomeError
	}
	return FinishCall{Call: s.startedAs[callID], Attempt: attempt}
}

var stateNames = map[CallState]string{
	AwaitingApproval: "AwaitingApproval", Ready: "Ready", Started: "Started", Retrying: "Retrying",
	AwaitingOriginal: "AwaitingOriginal", AwaitingResult: "AwaitingResult", AwaitingResolution: "AwaitingResolution",
}

func (s *script) callName(id string) string {
	return fmt.Sprint("call ", slices.Index(s.callIDs, id)+1)
}

func (s *script) describe(t *testing.T, decision Decision) string {
	var lines []string
	if !decision.Changed {
		lines = append(lines, "no change")
	}
	for _, ev := range decision.Events {
		lines = append(lines, "event: "+s.describeEvent(t, ev))
	}
	for _, wake := range decision.Wakes {
		line := "wake:  " + string(wake.Worker)
		if wake.Worker == ToolWorker {
			line += " for " + s.callName(wake.Item)
		}
		if wake.Batch {
			line += ", batch"
		}
		if wake.NotBefore.After(s.now) {
			line += ", in " + wake.NotBefore.Sub(s.now).String()
		}
		lines = append(lines, line)
	}
	return strings.Join(append(lines, "now:   "+s.describeHead()), "\n")
}

func (s *script) describeEvent(t *testing.T, ev event.Event) string {
	var data struct {
		CallID      string `json:"call_id"`
		DuplicateOf string `json:"duplicate_of"`
		Decision    string
		Cause       string
		Outcome     string
		Error       event.Failure
		Usage       usage.Usage
	}
	require.NoError(t, json.Unmarshal(ev.Data, &data))
	if event.Is[event.ToolRequested](ev) {
		s.callIDs = append(s.callIDs, data.CallID)
	}
	if event.Is[event.ToolStarted](ev) {
		s.startedAs[data.CallID] = *s.head.Call(data.CallID)
	}
	words := []string{ev.Type, ev.TurnID}
	if data.CallID != "" {
		words[1] = s.callName(data.CallID)
	}
	words = append(words, data.Decision, data.Cause, data.Outcome, data.Error.Code)
	if data.DuplicateOf != "" {
		words = append(words, "as a duplicate of", s.callName(data.DuplicateOf))
	}
	if data.Usage.Status != "" {
		words = append(words, fmt.Sprintf("(%d tokens, %s)", usage.OrZero(data.Usage.Output), data.Usage.Status))
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func (s *script) describeHead() string {
	facts := []string{string(s.head.Status())}
	if lease := s.head.Stream.Lease; lease.held() {
		facts = append(facts, "leased to "+lease.Owner)
	}
	if s.head.Halting() {
		facts = append(facts, "halting")
	}
	if active := s.head.Active; active != nil {
		for _, call := range active.Calls {
			facts = append(facts, s.callName(call.ID)+" "+stateNames[call.State])
		}
		if active.Deadline.IsZero() {
			facts = append(facts, "clock stopped")
		}
	}
	return strings.Join(facts, ", ")
}
