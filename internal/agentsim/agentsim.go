// Package agentsim simulates the providers, for the demo and the tests: OpenAI's Agents, Responses and Chat Completions
// APIs, and Anthropic's sessions and Messages APIs. It keeps state, refuses what each real service is known to refuse,
// and can be told to misbehave. One script stands in for the model behind them all.
package agentsim

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Quirks are the simulator's switches. With the zero value it has no delays, and a turn's last event has no usage.
type Quirks struct {
	// DeltaPause is the wait between the words of a message, and TurnDelay the wait between input and its turn.
	DeltaPause, TurnDelay time.Duration
	// CancelDelay is the wait before a cancel takes effect, and IdleDelay the wait between a turn's end and idle.
	// A message that is sent during IdleDelay is accepted and lost.
	CancelDelay, IdleDelay time.Duration
	// UsageDelay is how long after its end a turn gets its usage. If it is negative, the last event has it already.
	UsageDelay time.Duration
	// ListLag hides a new session from filtered listings, and IgnoreFilter ignores their filter.
	ListLag      time.Duration
	IgnoreFilter bool
	// RequestsPerSecond, if set, answers 429 to the model calls past that many in one second of the clock.
	RequestsPerSecond int
	// MaxPageSize shortens every page.
	MaxPageSize int

	// DropStreamsAfter breaks each stream after so many events.
	DropStreamsAfter int
	// Skip leaves the events that it matches out of every stream.
	Skip func(eventType string) bool
	// RepeatEvents sends every event twice.
	RepeatEvents bool
	// RestateItems repeats the running turn's items to a new stream, without the deltas that it missed.
	RestateItems bool
	// Noise adds unknown events, unknown items, subagents, and required actions that are not function calls.
	Noise bool
	// StringArguments gives a call's arguments as a string of JSON.
	StringArguments bool
	// LoseMessages is how many input messages are accepted and then lost.
	LoseMessages int
	// IDPrefix starts each session's id.
	IDPrefix string
	// ServedModel, if set, is the model that sessions report.
	ServedModel string

	// NoSignatures takes a tool call back without the reasoning that came with it.
	NoSignatures bool
	// TextOnly refuses a result that comes with an image or a document.
	TextOnly bool
	// ContextBytes, if set, is the most text that a model takes.
	ContextBytes int
	// NoUsage leaves the usage out of a model call, and NoStreamOptions refuses a request for it.
	NoUsage, NoStreamOptions bool
	// ChatCalls is how a Chat Completions server numbers calls: "", "no index", "index 0", "index from 1", "no ids",
	// "one id" or "repeated names".
	ChatCalls string
	// NoItemIDs refuses ids on the items sent to the Responses API, and BareReasoning leaves out encrypted content.
	NoItemIDs, BareReasoning bool
	// SigningKey is part of each signature, so changing it makes them all invalid.
	SigningKey string

	// Filter, if set, is a word that is refused anywhere in a conversation. FilterAs says how: "" for each vendor's own
	// way, "unknown words", "empty stream", or a status such as "403".
	Filter, FilterAs string
	// BadImage refuses each image whose data: URL holds it.
	BadImage string
	// OverflowAs is how a prompt past ContextBytes is refused: "" for each vendor's own way, "bare message", "array",
	// "unknown words", "429" or "429 in unknown words".
	OverflowAs string
	// NoFormat refuses constrained decoding.
	NoFormat bool
	// ChatHost is whose habits a Chat Completions server has: "groq", "openrouter", "mistral", "deepseek", "xai",
	// "azure", or "unknown field" for one that refuses a field of its own which nobody has heard of.
	ChatHost string

	// HideQueued leaves queued input out of an Anthropic session's history.
	HideQueued bool
	// EndTurnEarly has an Anthropic session say end_turn while it waits for calls.
	EndTurnEarly bool
	// VerdictFirst, if set, is a verdict that someone gives each call that asks, ahead of the call's own event.
	VerdictFirst string
	// HostedUsage may edit the usage that a hosted session shows: Anthropic's for each round, OpenAI's for a whole turn.
	HostedUsage func(round int, wire map[string]any)
}

// Server is the simulated service, for one project.
type Server struct {
	apiKey string
	model  Model
	routes http.Handler

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	quirks   Quirks
	faults   []*Fault
	quota    quota
	sessions []*agentSession
	requests map[Op]int

	managed []*managedSession
	// provisions holds Anthropic's agents and environments.
	provisions []object
	// exchanges holds the turns that the stateless APIs have seen, and issued what they have signed or need back.
	exchanges []*turn
	issued    map[string]string
}

// New returns a service that takes one API key.
func New(apiKey string, model Model, quirks Quirks) *Server {
	s := &Server{apiKey: apiKey, model: model, quirks: quirks, requests: map[Op]int{}, issued: map[string]string{}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.routes = s.newRoutes()
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.routes.ServeHTTP(w, r) }

// Close stops every turn and stream.
func (s *Server) Close() {
	s.stop()
	s.running.Wait()
}

func (s *Server) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// Adjust changes the quirks.
func (s *Server) Adjust(change func(*Quirks)) { s.locked(func() { change(&s.quirks) }) }

// Requests counts the requests of one kind, refused ones too.
func (s *Server) Requests(op Op) (count int) {
	s.locked(func() { count = s.requests[op] })
	return count
}

// SessionRecord is what the service knows of a session.
type SessionRecord struct {
	ID, Instructions string
	Deleted          bool
	// Setup is the body that created it.
	Setup string
	Turns []TurnRecord
}

// TurnRecord is what the service knows of a turn.
type TurnRecord struct {
	ID, Status string
	Prompt     Prompt
	// Usage is the true figure, whether or not it has been shown yet.
	Usage Usage
}

func recordTurns(turns []*turn) (records []TurnRecord) {
	for _, turn := range turns {
		prompt := turn.prompt
		prompt.Results = slices.Clone(prompt.Results)
		records = append(records, TurnRecord{turn.id, turn.status, prompt, turn.usage})
	}
	return records
}

// Sessions returns every hosted session ever created, oldest first for each vendor.
func (s *Server) Sessions() (records []SessionRecord) {
	s.locked(func() {
		for _, session := range s.sessions {
			records = append(
				records,
				SessionRecord{session.id, session.agent.Instructions, session.deleted, session.setup, recordTurns(session.turns)},
			)
		}
		for _, session := range s.managed {
			records = append(
				records,
				SessionRecord{session.id, session.system, session.deleted, session.setup, recordTurns(session.turns)},
			)
		}
	})
	return records
}

// Turns returns the turns of every session, and then those of the stateless APIs.
func (s *Server) Turns() (turns []TurnRecord) {
	for _, session := range s.Sessions() {
		turns = append(turns, session.Turns...)
	}
	s.locked(func() { turns = append(turns, recordTurns(s.exchanges)...) })
	return turns
}

func (s *Server) eachTurn(do func(*agentSession, *turn)) {
	s.locked(func() {
		for _, session := range s.sessions {
			for _, turn := range session.turns {
				do(session, turn)
			}
		}
	})
}

// ReviseUsage changes the usage of every turn so far.
func (s *Server) ReviseUsage(revise func(*Usage)) {
	s.eachTurn(func(_ *agentSession, t *turn) { revise(&t.usage) })
}

// ChangeArguments makes every open call offer other arguments from now on.
func (s *Server) ChangeArguments(arguments string) {
	s.eachTurn(func(_ *agentSession, t *turn) {
		for _, call := range t.calls {
			call.Arguments = arguments
		}
	})
	s.eachManagedCall(func(_ *managedSession, c *managedCall) { c.event["input"] = json.RawMessage(arguments) })
}

// AnswerCalls gives every open call a result, as another client might.
func (s *Server) AnswerCalls(output string) {
	s.eachTurn(func(session *agentSession, t *turn) {
		for _, call := range t.openCalls() {
			session.answer(t, call, Result{Name: call.Name, Success: true, Text: output})
		}
	})
	s.eachManagedCall(func(session *managedSession, c *managedCall) {
		_, _ = session.receive(object{
			"type":               "user.custom_tool_result",
			"custom_tool_use_id": c.id,
			"content":            []any{object{"type": "text", "text": output}},
		})
	})
}

// LoseSessions forgets every session, as if each had been deleted elsewhere.
func (s *Server) LoseSessions() {
	s.locked(func() {
		for _, session := range s.sessions {
			session.remove()
		}
		for _, session := range s.managed {
			session.remove()
		}
	})
}

// FailSessions puts every session in the failed or terminated state, for good.
func (s *Server) FailSessions(reason string) {
	s.locked(func() {
		for _, session := range s.sessions {
			session.failure = reason
			session.setStatus("failed")
		}
		for _, session := range s.managed {
			session.terminate()
		}
	})
}

func newID(prefix string) string { return prefix + strings.ToLower(rand.Text()) }

// object is a JSON object on the wire.
type object = map[string]any

func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

func pick(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}
