// Package agentsim simulates OpenAI's Agents API, for the demo and the tests. It keeps state, refuses what the real
// service is known to refuse, and can be told to misbehave. A script stands in for the model.
//
// It covers sessions with environment none and function tools. Anything else is refused, not ignored.
package agentsim

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Quirks are the simulator's switches. The zero value is a prompt service whose usage is never in a turn's last event.
type Quirks struct {
	// DeltaPause passes between the words of a message, and TurnDelay between input and its turn.
	DeltaPause, TurnDelay time.Duration
	// CancelDelay passes before a cancel takes effect, and IdleDelay between a turn's end and idle.
	// A message that is sent during IdleDelay is accepted and lost.
	CancelDelay, IdleDelay time.Duration
	// UsageDelay passes after a turn's end before it has usage. If it is negative, the last event has it already.
	UsageDelay time.Duration
	// ListLag hides a new session from filtered listings, and IgnoreFilter ignores their filter.
	ListLag      time.Duration
	IgnoreFilter bool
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
	sessions []*agentSession
	requests map[Op]int
}

// New returns a service that takes one API key.
func New(apiKey string, model Model, quirks Quirks) *Server {
	s := &Server{apiKey: apiKey, model: model, quirks: quirks, requests: map[Op]int{}}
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
	Turns            []TurnRecord
}

// TurnRecord is what the service knows of a turn.
type TurnRecord struct {
	ID, Status string
	Prompt     Prompt
	// Usage is the true figure, whether or not it has been shown yet.
	Usage Usage
}

// Sessions returns every session ever created, oldest first.
func (s *Server) Sessions() (records []SessionRecord) {
	s.locked(func() {
		for _, session := range s.sessions {
			record := SessionRecord{ID: session.id, Instructions: session.agent.Instructions, Deleted: session.deleted}
			for _, turn := range session.turns {
				prompt := turn.prompt
				prompt.Results = slices.Clone(prompt.Results)
				record.Turns = append(record.Turns, TurnRecord{turn.id, turn.status, prompt, turn.usage})
			}
			records = append(records, record)
		}
	})
	return records
}

// Turns returns the turns of every session.
func (s *Server) Turns() (turns []TurnRecord) {
	for _, session := range s.Sessions() {
		turns = append(turns, session.Turns...)
	}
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
}

// AnswerCalls gives every open call a result, as another client might.
func (s *Server) AnswerCalls(output string) {
	s.eachTurn(func(session *agentSession, t *turn) {
		for _, call := range t.openCalls() {
			session.answer(t, call, Result{Name: call.Name, Success: true, Text: output})
		}
	})
}

// LoseSessions forgets every session, as if each had been deleted elsewhere.
func (s *Server) LoseSessions() {
	s.locked(func() {
		for _, session := range s.sessions {
			session.remove()
		}
	})
}

// FailSessions puts every session in the failed state, for good.
func (s *Server) FailSessions(reason string) {
	s.locked(func() {
		for _, session := range s.sessions {
			session.failure = reason
			session.setStatus("failed")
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
