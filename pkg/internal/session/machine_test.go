package session

import (
	"cmp"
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

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

func TestMain(m *testing.M) {
	// Defaults, which -rapid.seed and -rapid.checks override.
	for name, value := range map[string]string{
		"rapid.seed": "1", "rapid.checks": "100", "rapid.steps": "80", "rapid.nofailfile": "true",
	} {
		_ = flag.Set(name, value)
	}
	m.Run()
}

// machine is a session in memory. Everything goes through JSON, as it would through a store.
type machine struct {
	head    Head
	now     time.Time
	records map[string][]byte
	events  []event.Event
	// awake holds the wake-ups that have been sent and not acted on.
	awake map[Wake]bool
	// started holds each attempt as its worker saw it, and policies each request's by the provider's id.
	started  []Call
	policies map[string]CallPolicy
	owed     []int64
	// unique numbers owners, turns and calls.
	unique int
}

func newMachine() *machine {
	return &machine{
		now:      time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		records:  map[string][]byte{},
		awake:    map[Wake]bool{},
		policies: map[string]CallPolicy{},
	}
}

func load[T any](m *machine, id string) (*T, error) {
	var record *T
	if m.records[id] == nil {
		return nil, nil
	}
	err := json.Unmarshal(m.records[id], &record)
	return record, err
}

func (m *machine) Turn(id string) (*Turn, error) { return load[Turn](m, id) }
func (m *machine) Job(id string) (*Job, error)   { return load[Job](m, id) }

func (m *machine) Pointer(id string) (*Pointer, error) { return load[Pointer](m, id) }

func (m *machine) SpentKey(string) (*SpentKey, error) { return nil, nil }

func (m *machine) Counter(key CounterKey) (*Counter, error) {
	counter, err := load[Counter](m, key.ID)
	counter = cmp.Or(counter, &Counter{})
	counter.Key = key
	return counter, err
}

func (m *machine) Spending(user string, month time.Time) (*Counter, error) {
	return m.Counter(SpendingKey(user, month))
}

func (m *machine) OtherCall(Holder) (*OtherCall, error) { return nil, nil }

func (m *machine) CallHistory(callID string) (past event.CallHistory, _ error) {
	for _, ev := range m.events {
		if err := past.Add(callID, ev); err != nil {
			return past, err
		}
	}
	return past, nil
}

func (m *machine) next(prefix string) string {
	m.unique++
	return fmt.Sprint(prefix, m.unique)
}

func (m *machine) decide(input Input) (Decision, error) {
	return Apply(m.head, input, Env{Now: m.now, Lease: 30 * time.Second, Records: m})
}

// apply commits an input, and checks that applying it again, as after a lost reply, would change nothing.
func (m *machine) apply(t require.TestingT, input Input) { _, _ = m.commit(t, input) }

func (m *machine) commit(t require.TestingT, input Input) (Decision, error) {
	decision, err := m.decide(input)
	if err != nil {
		return decision, err
	}
	save := func(id string, record any) {
		m.records[id], err = json.Marshal(record)
		require.NoError(t, err)
	}
	save("head", decision.Head)
	head, err := load[Head](m, "head")
	require.NoError(t, err)
	// The embedded server's cache hands out a head without decoding it, so the two must be the same.
	require.Equal(t, withoutEmpties(decision.Head), *head)
	m.head = *head
	m.events = append(m.events, decision.Events...)
	for _, turn := range decision.Turns {
		save(turn.ID, turn)
	}
	for _, job := range decision.Jobs {
		save(job.ID, job)
		if job.Done {
			delete(m.records, job.ID)
		}
	}
	for _, pointer := range decision.Pointers {
		save(pointer.ID, pointer)
	}
	for _, delivery := range decision.Deliveries {
		for _, event := range delivery.Events {
			m.owed = append(m.owed, event.Seq)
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
	return decision, nil
}

func withoutEmpties(head Head) Head {
	head = head.Clone()
	if len(head.Queue) == 0 {
		head.Queue = nil
	}
	if head.Active != nil && len(head.Active.Calls) == 0 {
		head.Active.Calls = nil
	}
	return head
}

func pick[T any](t *rapid.T, choices ...T) T {
	if len(choices) == 0 {
		t.Skip("nothing to choose from")
	}
	return rapid.SampledFrom(choices).Draw(t, "choice")
}

func (m *machine) ids(prefix string) []string {
	return slices.DeleteFunc(
		slices.Sorted(maps.Keys(m.records)),
		func(id string) bool { return !strings.HasPrefix(id, prefix) },
	)
}

func (in Claim) by(m *machine) Claim {
	in.Owner = m.next("owner")
	in.Basis = m.head.Basis()
	return in
}

func reading(t *rapid.T) usage.Reading {
	return pick(
		t,
		usage.Reading{},
		usage.Reading{Gone: true},
		usage.Reading{Tokens: &usage.Tokens{Output: new(rapid.Int64Range(0, 99).Draw(t, "tokens"))}},
	)
}

func (m *machine) report(t *rapid.T) {
	stream := m.head.Stream
	if !stream.Lease.held() {
		t.Skip("no stream worker")
	}
	report := Report{Owner: stream.Lease.Owner, Seq: stream.ReportSeq + 1, Checkpoint: []byte(`{}`)}
	failure := event.Failure{Code: event.CodeProvider, Message: "failed"}
	overflow := event.Failure{Code: event.CodeContextLength}
	switch {
	case m.head.Active == nil:
		report.Exit = pick[Exit](t, Yield{}, Halted{}, StillRunning{}, Abandon{}, Fail{failure}, End{Reading: reading(t)})
	case m.head.Binding.Turn == "" && !m.head.Active.InFlight:
		report.Intent = Sending
	case m.head.Active.Compaction.Running():
		report.Exit = pick[Exit](
			t,
			Summarized{Done: true},
			Summarized{Reading: reading(t)},
			Fail{overflow},
			Fail{failure},
			Yield{},
		)
	default:
		for range pick(t, 0, 1, 2, 2*MaxRunningCalls) {
			id := m.next("p")
			m.policies[id] = CallPolicy{
				Idempotent: pick(
					t,
					false,
					true,
				),
				Async:        pick(t, false, true),
				AskIfUnknown: pick(t, false, true),
				DedupeKey:    pick(t, "", "x", "y"),
			}
			report.Calls = append(report.Calls, CallRequest{
				ToolName:       event.ToolName{Name: pick(t, "a", "b")},
				CallPolicy:     m.policies[id],
				ProviderCallID: id,
				Arguments:      []byte(`{}`),
				Verdict:        pick(t, event.Allow, event.Allow, event.Ask, event.Deny, ""),
				Runner: pick(
					t,
					event.ByTurnbook,
					event.ByTurnbook,
					event.ByClient,
					event.ByProvider,
				),
				Confirm: pick(t, false, true),
			})
		}
		report.Exit = pick[Exit](
			t,
			nil,
			Yield{VerdictsSent: m.head.Active.Verdicts},
			Yield{},
			Yield{},
			Retry{},
			Fail{failure},
			Fail{overflow},
			Abandon{},
			Abandon{Begun: true},
			End{Reading: reading(t)},
		)
	}
	m.apply(t, report)
}

func (m *machine) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"accept": func(t *rapid.T) {
			m.apply(t, Accept{TurnID: m.next("turn"), Notify: []event.Subscription{{Target: "app"}}, Request: TurnRequest{
				Kind: pick(
					t,
					event.MessageTurn,
					event.MessageTurn,
					event.CompactionTurn,
				),
				Agent:  "a",
				Batch:  pick(t, false, true),
				IfBusy: pick(t, Enqueue, Enqueue, Reject, Interrupt),
			}})
		},
		"cancel": func(t *rapid.T) { m.apply(t, Cancel{pick(t, m.ids("turn")...)}) },
		"claim": func(t *rapid.T) {
			start := &Start{
				Pin: Pin{
					Mode:            pick(t, Hosted, Hosted, OwnLoop, Child, ResidentChild),
					MaxSteps:        3,
					ApprovalTimeout: time.Minute,
				},
				TurnTimeout: 5 * time.Minute,
				Fingerprint: pick(t, "a", "b"),
			}
			maps.DeleteFunc(m.awake, func(wake Wake, _ bool) bool {
				return (wake.Worker == StreamWorker || wake.Worker == ChildWorker) && !wake.NotBefore.After(m.now)
			})
			m.apply(
				t,
				pick(
					t,
					Claim{Start: start},
					Claim{Start: start},
					Claim{Start: start},
					Claim{AgentErr: "gone"},
					Claim{LoadFailed: true},
				).by(
					m,
				),
			)
		},
		"report":       m.report,
		"report again": m.report,
		"decide": func(t *rapid.T) {
			m.apply(
				t,
				ResolveApproval{
					CallID:   pick(t, m.head.Calls(AwaitingApproval)...).ID,
					Decision: pick(t, event.Allow, event.Deny),
					Remember: pick(t, false, false, true),
				},
			)
		},
		"post": func(t *rapid.T) {
			m.apply(
				t,
				PostResult{
					CallID: pick(t, append(m.head.Calls(AwaitingResult, AwaitingResolution), m.started...)...).ID,
					Result: event.Result{Outcome: pick(t, event.OutcomeOK, event.OutcomeError)},
				},
			)
		},
		"delete": func(t *rapid.T) {
			if m.unique < 30 {
				t.Skip("too early to be of interest")
			}
			m.apply(t, Delete{})
		},
		"wake":  func(t *rapid.T) { m.apply(t, RetryNow{pick(t, m.ids("turn")...)}) },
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
			m.apply(t, FinishCall{Call: call, Attempt: pick(
				t,
				Attempt{
					Result: event.Result{Outcome: event.OutcomeOK},
				},
				Attempt{Result: event.Result{Outcome: event.OutcomeError}, Retryable: pick(t, false, true)},
				Attempt{Result: event.UnknownResult("lost")},
				Attempt{ResultLater: true},
			)})
		},
		"read usage": func(t *rapid.T) {
			job, err := m.Job(pick(t, m.ids("usage")...))
			require.NoError(t, err)
			m.apply(t, JobTried{JobID: job.ID, Incarnation: m.head.Incarnation, Try: job.Tries, Reading: reading(t)})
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
	require.Equal(
		t,
		head.busy() || head.Halting() || head.Stream.Lease.held(),
		!head.DueAt().IsZero(),
		"unfinished work, and only that, must fall due",
	)
	require.LessOrEqual(t, len(head.Calls(Started, Retrying)), MaxRunningCalls)
	for _, wake := range head.PendingWakes() {
		require.True(t, m.awake[wake], "nobody was woken for %+v", wake)
	}

	ends := map[string]int{}
	open := map[string]bool{}
	allowed := map[string]bool{}
	policies := map[string]CallPolicy{}
	holders := map[string]string{}
	var recorded int64
	var notable []int64
	release := func(callID string, outcome event.Outcome) {
		if key := policies[callID].DedupeKey; holders[key] == callID && outcome != event.OutcomeOK &&
			outcome != event.OutcomeUnknown {
			delete(holders, key)
		}
	}
	for i, ev := range m.events {
		if ev.EndsTurn() || event.Is[event.ApprovalRequested](ev) {
			notable = append(notable, ev.Seq)
		}
		require.EqualValues(t, i+1, ev.Seq)
		data, err := ev.Payload()
		require.NoError(t, err)
		require.True(
			t,
			ends[ev.TurnID] == 0 || event.Is[event.UsageRecorded](ev) || event.Is[event.LateResult](ev),
			"%s follows its turn's end",
			ev.Type,
		)
		switch data := data.(type) {
		case event.ToolRequested:
			open[data.CallID] = true
			allowed[data.CallID] = true
			policies[data.CallID] = m.policies[data.ProviderCallID]
		case event.ToolRetrying:
			allowed[data.CallID] = policies[data.CallID].Idempotent
		case event.LateResult:
			release(data.CallID, data.Outcome)
		case event.ApprovalRequested:
			allowed[data.CallID] = false
		case event.ApprovalResolved:
			allowed[data.CallID] = data.Decision == event.Allow
		case event.ToolStarted:
			require.True(t, allowed[data.CallID] && open[data.CallID], "a call started twice, or unapproved")
			if key := policies[data.CallID].DedupeKey; key != "" {
				require.Contains(t, []string{"", data.CallID}, holders[key], "a repeat started")
				holders[key] = data.CallID
			}
			allowed[data.CallID] = false
		case event.ToolFinished:
			require.True(t, open[data.CallID])
			delete(open, data.CallID)
			release(data.CallID, data.Outcome)
		case event.UsageRecorded:
			recorded += usage.OrZero(data.Change.Output)
		}
		if ev.EndsTurn() {
			ends[ev.TurnID]++
		}
	}
	require.Len(
		t,
		open,
		len(
			head.Calls(
				AwaitingApproval,
				Ready,
				Started,
				AwaitingResult,
				AtProvider,
				Decided,
				Retrying,
				AwaitingOriginal,
				AwaitingResolution,
			),
		),
	)
	require.ElementsMatch(t, notable, m.owed, "each event that a target wants is owed to it once")
	require.True(t, head.Suspended == nil || head.Active != nil, "a binding stays parked")

	var metered int64
	statuses := map[usage.Status]int{}
	for _, id := range m.ids("turn") {
		turn, err := m.Turn(id)
		require.NoError(t, err)
		require.Equal(
			t,
			ends[id] == 0,
			head.IsActive(id) || slices.Contains(head.Queue, id),
			"a turn is live until its one end",
		)
		statuses[turn.countedAs()]++
		for _, meter := range turn.Meters {
			metered += usage.OrZero(meter.Tokens.Output)
			followed := m.records[UsageJobPrefix(meter.Generation)+id] != nil || head.Binding.Turn == id
			require.True(t, meter.Status != usage.Pending || followed, "nothing will settle %s", id)
		}
	}
	require.Equal(t, []int64{metered, metered}, []int64{recorded, usage.OrZero(head.Spent.Tokens.Output)})
	require.Equal(
		t,
		[]int{statuses[usage.Pending], statuses[usage.Unknown]},
		[]int{head.Unsettled.Pending, head.Unsettled.Unknown},
	)
}

func TestAnyOrderOfInputsKeepsThePromises(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		t.Repeat(newMachine().actions())
	})
}
