package main

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/testproc"
	"github.com/turnbook/turnbook/pkg/client"
)

// measured is a compiled server. Its own processor time and memory are reported, apart from the simulator's and the
// callers'.
type measured struct {
	*testing.B
	app      *client.Client
	sim      *agentsim.Server
	pid      int
	sessions atomic.Int64
}

func measure(b *testing.B, kind string, model agentsim.Model) *measured {
	s := newShell(b, "TURNBOOK_API_KEY=key")
	sim := s.configure(model, refunding)
	s.editConfig("openai-agents", kind, "lease: 3s", "lease: 30s",
		"agents: {", "agents: {careful: {provider: main, model: m, tools: [refund], approval: ask}, ")
	if strings.HasPrefix(kind, "anthropic") {
		s.editConfig("/v1", "")
	}
	server, _ := s.serve()
	app := s.client()
	app.Transport = &http.Transport{MaxIdleConnsPerHost: 1000}
	return &measured{B: b, app: app, sim: sim, pid: server.Process.Pid}
}

func (m *measured) newSession() string { return fmt.Sprint("s", m.sessions.Add(1)) }

func (m *measured) turn(sessionID, agent, input string) {
	turn, err := m.app.Run(m.Context(), sessionID, client.TurnRequest{Agent: agent, Input: client.Text(input)})
	if assert.NoError(m, err) {
		assert.Equal(m, map[string]client.Status{"support": client.Completed, "careful": client.Waiting}[agent], turn.Status)
	}
}

func (m *measured) fill(sessions int, agent string) {
	var users errgroup.Group
	users.SetLimit(32)
	for range sessions {
		users.Go(func() error { m.turn(m.newSession(), agent, "Refund it"); return nil })
	}
	_ = users.Wait()
}

// each runs something a fixed number of times, since every run grows what it measures.
func (m *measured) each(times int, do func()) {
	cpu := testproc.CPU(m, m.pid)
	began := time.Now()
	for range times {
		do()
	}
	m.ReportMetric(float64(time.Since(began))/float64(times), "ns/op")
	m.ReportMetric((testproc.CPU(m, m.pid)-cpu).Seconds()*1000/float64(times), "cpu-ms/op")
	m.ReportMetric(testproc.PeakMB(m, m.pid), "peak-MB")
}

func atSizes(b *testing.B, unit string, sizes []int, run func(*testing.B, int)) {
	for _, size := range sizes {
		b.Run(fmt.Sprint(size, " ", unit), func(b *testing.B) { run(b, size) })
	}
}

func BenchmarkATurnAfter(b *testing.B) {
	for _, kind := range []string{"openai-agents", "anthropic-sessions", "openai-chat"} {
		atSizes(b, "events on "+kind, []int{300, 3000}, func(b *testing.B, events int) {
			m := measure(b, kind, refundThenReport)
			for seq := 0; seq < events; {
				m.turn("long", "support", "Refund it")
				session, err := m.app.Session(b.Context(), "long")
				require.NoError(b, err)
				seq = int(session.LastSeq)
			}
			m.each(20, func() { m.turn("long", "support", "Refund it") })
		})
	}
}

func BenchmarkATurnBeside(b *testing.B) {
	for state, agent := range map[string]string{"finished": "support", "waiting": "careful"} {
		atSizes(b, state+" sessions", []int{1000, 10_000}, func(b *testing.B, sessions int) {
			m := measure(b, "openai-chat", refundThenReport)
			m.fill(sessions, agent)
			m.each(500, func() { m.turn(m.newSession(), "support", "Refund it") })
		})
	}
}

// The reconciler runs each second here, and not each minute.
func BenchmarkAnIdleSecondWith(b *testing.B) {
	atSizes(b, "waiting sessions", []int{1000, 10_000}, func(b *testing.B, sessions int) {
		m := measure(b, "openai-chat", refundThenReport)
		m.fill(sessions, "careful")
		time.Sleep(2 * time.Second)
		m.each(10, func() { time.Sleep(time.Second) })
	})
}

func BenchmarkATurnFollowedBy(b *testing.B) {
	atSizes(b, "readers", []int{10, 100, 1000}, func(b *testing.B, readers int) {
		m := measure(b, "openai-chat", refundThenReport)
		m.each(10, func() {
			id := m.newSession()
			require.NoError(
				b,
				m.app.Do(b.Context(), http.MethodPost, "/v1/sessions", map[string]string{"id": id, "agent": "support"}, nil),
			)
			var joined, left sync.WaitGroup
			for range readers {
				joined.Add(1)
				left.Go(func() {
					for update, err := range m.app.Follow(b.Context(), id, 0) {
						if !assert.NoError(b, err) || update.Type == "turn.completed" {
							return
						} else if update.Seq == 1 {
							joined.Done()
						}
					}
				})
			}
			joined.Wait()
			m.turn(id, "support", "Refund it")
			left.Wait()
		})
	})
}

func BenchmarkATurnWith(b *testing.B) {
	atSizes(b, "bytes of input", []int{40_000, 400_000, 4_000_000}, func(b *testing.B, size int) {
		m := measure(b, "openai-chat", refundThenReport)
		input := strings.Repeat("Refund it ", size/10)
		m.each(20, func() { m.turn(m.newSession(), "support", input) })
	})
}

// Every turn has begun its model call before any text comes. Each then gets 20 words in 5 seconds.
func BenchmarkStreaming(b *testing.B) {
	for _, readEvery := range []int{10, 1} {
		atSizes(b, fmt.Sprint("turns with 1 in ", readEvery, " followed"), []int{100, 1000}, func(b *testing.B, turns int) {
			var called, followed sync.WaitGroup
			called.Add(turns)
			m := measure(b, "openai-chat", func(agentsim.Prompt) agentsim.Step {
				called.Done()
				called.Wait()
				return agentsim.Step{Say: []string{strings.Repeat("word ", 20)}}
			})
			m.sim.Adjust(func(quirks *agentsim.Quirks) { quirks.DeltaPause = 250 * time.Millisecond })
			m.each(1, func() {
				sent := make([]client.Turn, turns)
				for n := range sent {
					var err error
					sent[n], err = m.app.Send(
						b.Context(),
						m.newSession(),
						client.TurnRequest{Agent: "support", Input: client.Text("Talk"), Stream: true},
					)
					require.NoError(b, err)
					if n%readEvery == 0 {
						followed.Go(func() { m.follow(sent[n]) })
					}
				}
				followed.Wait()
				for _, turn := range sent {
					turn, err := m.app.Wait(b.Context(), turn)
					require.Equal(b, []any{client.Completed, nil}, []any{turn.Status, err})
				}
			})
		})
	}
}

func (m *measured) follow(turn client.Turn) {
	pieces := 0
	for update, err := range m.app.FollowTurn(m.Context(), turn) {
		if assert.NoError(m, err) && update.Text != "" {
			pieces++
		}
	}
	assert.Greater(m, pieces, 2, "the text did not come as it was written")
}
