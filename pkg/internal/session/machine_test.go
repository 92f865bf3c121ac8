package session

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults, which -rapid.seed and -rapid.checks override.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "100", "rapid.steps": "80", "rapid.nofailfile": "true"} {
		_ = flag.Set(name, value)
	}
	m.Run()
}

// machine is a session in memory. Everything goes through JSON, as it would through a store.
type machine struct {
	head    Head
	now     time.Time
	records map[string][]byte
	events  []Event
	// awake holds the wake-ups that have been sent and not acted on.
	awake map[Wake]bool
	// started holds each attempt as its worker saw it, and conducts each request's by the provider's id.
	started  []Call
	conducts map[string]Conduct
	noticed  []int64
	// unique numbers owners, turns and calls.
	unique int
}

func load[T any](m *machine, id string) (*T, error) {
	var record *T
	if m.records[id] == nil {
		return nil, nil
	}
	err := json.Unmarshal(m.records[id], &record)
	return record, err
}

func (m *machine) Turn(id string) (*Turn, error)   { return load[Turn](m, id) }
func (m *machine) Chore(id string) (*Chore, error) { return load[Chore](m, id) }

func (m *machine) Mark(id string) (*Mark, error) { return load[Mark](m, id) }

func (m *machine) SpentKey(string) (*SpentKey, error) { return nil, nil }

func (m *machine) Story(callID string) (story CallStory, _ error) {
	for _, event := range m.events {
		if err := story.Add(callID, event); err != nil {
			return story, err
		}
	}
	return story, nil
}

func (m *machine) next(prefix string) string {
	m.unique++
	return fmt.Sprint(prefix, m.unique)
}

func (m *machine) decide(input Input) (Decision, error) {
	return Apply(m.head, input, Env{Now: m.now, Lease: 30 * time.Second, Records: m})
}

// apply commits an input, and checks that applying it again, as after a lost reply, would change nothing.
func (m *machine) apply(t *rapid.T, input Input) {
	decision, err := m.decide(input)
	if err != nil {
		return
	}
	save := func(id string, record any) {
		m.records[id], err = json.Marshal(record)
		require.NoError(t, err)
	}
	save("head", decision.Head)
	head, err := load[Head](m, "head")
	require.NoError(t, err)
	m.head, m.events = *head, append(m.events, decision.Events...)
	for _, turn := range decision.Turns {
		save(turn.ID, turn)
	}
	for _, chore := range decision.Chores {
		if save(chore.ID, chore); chore.Done {
			delete(m.records, chore.ID)
		}
	}
	for _, mark := range decision.Marks {
		save(mark.ID, mark)
	}
	for _, notice := range decision.Notices {
		for _, event := range notice.Events {
			m.noticed = append(m.noticed, event.Seq)
		}
	}
	for _, wake := range decision.Wakes {
		m.awake[wake] = true
	}
	// A claim that only cleared the way is followed by one that gets the next job.
	if _, claims := input.(Claim); !claims || m.head.Stream.Lease.held() {
		again, _ := m.decide(input)
		require.False(t, again.Changed, "%T is not idempotent", input)
	}
}

func pick[T any](t *rapid.T, choices ...T) T {
	if len(choices) == 0 {
		t.Skip("nothing to choose from")
	}
	return rapid.SampledFrom(choices).Draw(t, "choice")
}

func (m *machine) ids(prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.records)), func(id string) bool { return !strings.HasPrefix(id, prefix) })
}

func (in Claim) by(m *machine) Claim {
	in.Owner = m.next("owner")
	in.Basis = m.head.Basis()
	return in
}

func reading(t *rapid.T) Reading {
	return pick(t, Reading{}, Reading{Gone: true}, Reading{Tokens: &Tokens{Output: new(rapid.Int64Range(0, 99).Draw(t, "tokens"))}})
}

func (m *machine) report(t *rapid.T) {
	stream := m.head.Stream
	if !stream.Lease.held() {
		t.Skip("no stream worker")
	}
	report := Report{Owner: stream.Lease.Owner, Step: stream.Step + 1, Checkpoint: []byte(`{}`)}
	failure, overflow := Failure{CodeProvider, "failed"}, Failure{Code: CodeContextLength}
	switch {
	case m.head.Active == nil:
		report.Exit = pick[Exit](t, Yield{}, Halted{}, StillRunning{}, Abandon{}, Fail{failure}, End{Reading: reading(t)})
	case m.head.Binding.Turn == "" && !m.head.Active.InFlight:
		report.Intent = Sending
	case m.head.Active.Compaction.Running():
		report.Exit = pick[Exit](t, Summarized{Done: true}, Summarized{Reading: reading(t)}, Fail{overflow}, Fail{failure}, Yield{})
	default:
		for range pick(t, 0, 1, 2, 2*MaxRunningCalls) {
			id := m.next("p")
			m.conducts[id] = Conduct{
				Idempotent: pick(t, false, true), Async: pick(t, false, true), AskIfUnknown: pick(t, false, true), DedupeKey: pick(t, "", "x", "y"),
			}
			report.Calls = append(report.Calls, CallRequest{
				ToolName: ToolName{Name: pick(t, "a", "b")}, Conduct: m.conducts[id],
				ProviderCallID: id, Arguments: []byte(`{}`), Verdict: pick(t, Allow, Allow, Ask, Deny, ""),
				Runner: pick(t, ByTurnbook, ByTurnbook, ByClient, ByProvider), Confirm: pick(t, false, true),
			})
		}
		report.Exit = pick[Exit](t, nil, Yield{Told: m.head.Active.Verdicts}, Yield{}, Yield{}, Retry{}, Fail{failure}, Fail{overflow}, Abandon{}, Abandon{Begun: true}, End{Reading: reading(t)})
	}
	m.apply(t, report)
}

func (m *machine) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"accept": func(t *rapid.T) {
			m.apply(t, Accept{TurnID: m.next("turn"), Notify: []Subscription{{Target: "app"}}, Request: TurnRequest{
				Kind: pick(t, MessageTurn, MessageTurn, CompactionTurn), Agent: "a", Batch: pick(t, false, true), IfBusy: pick(t, Enqueue, Enqueue, Reject, Interrupt),
			}})
		},
		"cancel": func(t *rapid.T) { m.apply(t, Cancel{pick(t, m.ids("turn")...)}) },
		"claim": func(t *rapid.T) {
			start := &Start{Pin: Pin{Hosted: pick(t, true, false), MaxSteps: 3, ApprovalTimeout: time.Minute}, TurnTimeout: 5 * time.Minute, Fingerprint: pick(t, "a", "b")}
			if !start.Pin.Hosted {
				start.Pin.Child = pick(t, false, true)
				start.Pin.Resident = start.Pin.Child && pick(t, false, true)
			}
			maps.DeleteFunc(m.awake, func(wake Wake, _ bool) bool {
				return (wake.Worker == StreamWorker || wake.Worker == ChildWorker) && !wake.NotBefore.After(m.now)
			})
			m.apply(t, pick(t, Claim{Start: start}, Claim{Start: start}, Claim{Start: start}, Claim{Unfit: "gone"}, Claim{LoadFailed: true}).by(m))
		},
		"report":       m.report,
		"report again": m.report,
		"decide": func(t *rapid.T) {
			m.apply(t, Decide{CallID: pick(t, m.head.Calls(Held)...).ID, Decision: pick(t, Allow, Deny), Remember: pick(t, false, false, true)})
		},
		"post": func(t *rapid.T) {
			m.apply(t, PostResult{CallID: pick(t, append(m.head.Calls(Awaited, Unresolved), m.started...)...).ID, Result: Result{Outcome: pick(t, OutcomeOK, OutcomeError)}})
		},
		"delete": func(t *rapid.T) {
			if m.unique < 30 {
				t.Skip("too early to be of interest")
			}
			m.apply(t, Delete{})
		},
		"wake":  func(t *rapid.T) { m.apply(t, Rouse{pick(t, m.ids("turn")...)}) },
		"clear": func(t *rapid.T) { m.apply(t, EditHistory{Key: m.next("key")}) },
		"start": func(t *rapid.T) {
			waiting := m.head.Calls(Ready, Retrying)
			for _, call := range waiting[:rapid.IntRange(0, len(waiting)).Draw(t, "starts")] {
				if m.head.freeSlots() > 0 && call.Startable(m.now) && !m.head.Active.timedOut(m.now) {
					delete(m.awake, Wake{Worker: ToolWorker, Item: call.ID, NotBefore: call.NotBefore})
				}
				m.apply(t, StartCall{CallID: call.ID, Owner: m.next("owner")})
				if started := m.head.Call(call.ID); started != nil && started.State == Started {
					m.started = append(m.started, *started)
				}
			}
		},
		"pick up": func(t *rapid.T) { m.apply(t, PickUpCall{CallID: pick(t, m.head.Calls(Ready, Retrying)...).ID}) },
		"finish": func(t *rapid.T) {
			call := pick(t, m.started...)
			m.started = slices.DeleteFunc(m.started, func(other Call) bool { return other.Lease.Owner == call.Lease.Owner })
			m.apply(t, FinishCall{Call: call, Attempt: pick(t,
				Attempt{Result: Result{Outcome: OutcomeOK}}, Attempt{Result: Result{Outcome: OutcomeError}, Passing: pick(t, false, true)},
				Attempt{Result: Unknown("lost")}, Attempt{Parked: true})})
		},
		"read usage": func(t *rapid.T) {
			chore, err := m.Chore(pick(t, m.ids("usage")...))
			require.NoError(t, err)
			m.apply(t, ChoreTried{ChoreID: chore.ID, Incarnation: m.head.Incarnation, Try: chore.Tries, Reading: reading(t)})
		},
		"tick": func(t *rapid.T) {
			m.now = m.now.Add(pick(t, time.Second, time.Second, 31*time.Second, 25*time.Hour))
			m.apply(t, Tick{})
		},
		"": m.check,
	}
}

func (m *machine) check(t *rapid.T) {
	head := m.head
	require.Equal(t, head.busy() || head.Halting() || head.Stream.Lease.held(), !head.DueAt().IsZero(), "unfinished work, and only that, must fall due")
	require.LessOrEqual(t, len(head.Calls(Started, Retrying)), MaxRunningCalls)
	for _, wake := range head.Wants() {
		require.True(t, m.awake[wake], "nobody was woken for %+v", wake)
	}

	ends, open, allowed := map[string]int{}, map[string]bool{}, map[string]bool{}
	conducts, holders := map[string]Conduct{}, map[string]string{}
	var recorded int64
	var notable []int64
	release := func(callID string, outcome Outcome) {
		if key := conducts[callID].DedupeKey; holders[key] == callID && outcome != OutcomeOK && outcome != OutcomeUnknown {
			delete(holders, key)
		}
	}
	for i, event := range m.events {
		if event.EndsTurn() || Is[ApprovalRequested](event) {
			notable = append(notable, event.Seq)
		}
		require.EqualValues(t, i+1, event.Seq)
		data, err := event.Payload()
		require.NoError(t, err)
		require.True(t, ends[event.TurnID] == 0 || Is[UsageRecorded](event) || Is[LateResult](event), "%s follows its turn's end", event.Type)
		switch data := data.(type) {
		case ToolRequested:
			open[data.CallID], allowed[data.CallID] = true, true
			conducts[data.CallID] = m.conducts[data.ProviderCallID]
		case ToolRetrying:
			allowed[data.CallID] = conducts[data.CallID].Idempotent
		case LateResult:
			release(data.CallID, data.Outcome)
		case ApprovalRequested:
			allowed[data.CallID] = false
		case ApprovalResolved:
			allowed[data.CallID] = data.Decision == Allow
		case ToolStarted:
			require.True(t, allowed[data.CallID] && open[data.CallID], "a call started twice, or unapproved")
			if key := conducts[data.CallID].DedupeKey; key != "" {
				require.Contains(t, []string{"", data.CallID}, holders[key], "a repeat started")
				holders[key] = data.CallID
			}
			allowed[data.CallID] = false
		case ToolFinished:
			require.True(t, open[data.CallID])
			delete(open, data.CallID)
			release(data.CallID, data.Outcome)
		case UsageRecorded:
			recorded += orZero(data.Change.Output)
		}
		if event.EndsTurn() {
			ends[event.TurnID]++
		}
	}
	require.Len(t, open, len(head.Calls(Held, Ready, Started, Awaited, Remote, Decided, Retrying, Behind, Unresolved)))
	require.ElementsMatch(t, notable, m.noticed, "each event that a target wants is owed to it once")
	require.True(t, head.Parked == nil || head.Active != nil, "a binding stays parked")

	var metered int64
	statuses := map[UsageStatus]int{}
	for _, id := range m.ids("turn") {
		turn, err := m.Turn(id)
		require.NoError(t, err)
		require.Equal(t, ends[id] == 0, head.IsActive(id) || slices.Contains(head.Queue, id), "a turn is live until its one end")
		statuses[turn.countedAs()]++
		for _, meter := range turn.Meters {
			metered += orZero(meter.Tokens.Output)
			followed := m.records[UsageChorePrefix(meter.Generation)+id] != nil || head.Binding.Turn == id
			require.True(t, meter.Status != UsagePending || followed, "nothing will settle %s", id)
		}
	}
	require.Equal(t, []int64{metered, metered}, []int64{recorded, orZero(head.Spent.Tokens.Output)})
	require.Equal(t, []int{statuses[UsagePending], statuses[UsageUnknown]}, []int{head.Unsettled.Pending, head.Unsettled.Unknown})
}

func TestAnyOrderOfInputsKeepsThePromises(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), records: map[string][]byte{}, awake: map[Wake]bool{}, conducts: map[string]Conduct{}}
		t.Repeat(m.actions())
	})
}
