package main

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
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
	shell    *shell
	server   *exec.Cmd
	app      *client.Client
	sim      *agentsim.Server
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
	m := &measured{B: b, shell: s, sim: sim}
	m.start()
	return m
}

func (m *measured) start() {
	m.server, _ = m.shell.serve()
	m.app = m.shell.client()
	m.app.Transport = patientTransport{&http.Transport{MaxIdleConnsPerHost: 1000}}
}

func (m *measured) stop() {
	require.NoError(m, m.server.Process.Signal(syscall.SIGTERM))
	require.NoError(m, m.server.Wait())
}

// restart keeps the set-up out of the peak memory.
func (m *measured) restart() {
	m.stop()
	m.start()
}

func (m *measured) cpu() time.Duration { return testproc.CPU(m, m.server.Process.Pid) }

func (m *measured) peakMB() float64 { return testproc.PeakMB(m, m.server.Process.Pid) }

func (m *measured) newSession() string { return fmt.Sprint("s", m.sessions.Add(1)) }

func (m *measured) turn(sessionID, agent, input string) {
	turn, err := m.app.Run(m.Context(), sessionID, client.TurnRequest{Agent: agent, Input: client.Text(input)})
	if assert.NoError(m, err) {
		assert.Equal(m, map[string]client.Status{"support": client.Completed, "careful": client.Waiting}[agent], turn.Status)
	}
}

// inParallel calls do with each number below count, with up to atOnce calls at a time.
func (m *measured) inParallel(count, atOnce int, do func(n int) error) {
	var users errgroup.Group
	users.SetLimit(atOnce)
	for n := range count {
		users.Go(func() error { return do(n) })
	}
	require.NoError(m, users.Wait())
}

func (m *measured) fill(sessions int, agent string) {
	m.inParallel(sessions, 32, func(int) error {
		m.turn(m.newSession(), agent, "Refund it")
		return nil
	})
}

// each runs something a fixed number of times, since every run grows what it measures. It returns the processor
// time of all the runs.
func (m *measured) each(times int, do func()) time.Duration {
	before := m.cpu()
	began := time.Now()
	for range times {
		do()
	}
	m.ReportMetric(float64(time.Since(began))/float64(times), "ns/op")
	used := m.cpu() - before
	m.ReportMetric(milliseconds(used)/float64(times), "cpu-ms/op")
	m.ReportMetric(m.peakMB(), "peak-MB")
	return used
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func atSizes(b *testing.B, unit string, sizes []int, run func(*testing.B, int)) {
	for _, size := range sizes {
		b.Run(fmt.Sprint(size, " ", unit), func(b *testing.B) { run(b, size) })
	}
}

// A turn makes its session longer, so the turns are spread over several sessions. At either size, each session grows
// by about a tenth.
func BenchmarkATurnAfter(b *testing.B) {
	const eventsInAll, turns = 9000, 90
	for _, kind := range []string{"openai-agents", "anthropic-sessions", "openai-chat"} {
		atSizes(b, "events on "+kind, []int{300, 3000}, func(b *testing.B, events int) {
			m := measure(b, kind, refundThenReport)
			sessions := eventsInAll / events
			m.inParallel(sessions, 8, func(n int) error { return m.grow(fmt.Sprint("long", n), events) })
			sent := 0
			nextTurn := func() {
				m.turn(fmt.Sprint("long", sent%sessions), "support", "Refund it")
				sent++
			}
			// One turn warms each session.
			for range sessions {
				nextTurn()
			}
			m.each(turns, nextTurn)
		})
	}
}

// grow runs turns in a session until it has so many events.
func (m *measured) grow(sessionID string, events int) error {
	for {
		m.turn(sessionID, "support", "Refund it")
		session, err := m.app.Session(m.Context(), sessionID)
		if err != nil || session.LastSeq >= int64(events) {
			return err
		}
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
