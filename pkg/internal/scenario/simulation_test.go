//go:build !aws && !peers

package scenario

import (
	cryptorand "crypto/rand"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// This file is what a simulation does. promises_test.go is what must hold afterwards.

var (
	firstSeed = flag.Uint64("first-seed", 1, "the first simulation's seed")
	seeds     = flag.Uint64("seeds", 10, "how many simulations to run")
	twice     = flag.Bool("twice", false, "run each seed twice, and compare the ledgers")
)

const (
	simulatedSessions = 4
	turnsPerSession   = 5
	simulatedItems    = 4
	// payLimit has room for three payments.
	payLimit, payAmount = 100, 30
	// simulatedTimeout is far more than the retries of any turn take.
	simulatedTimeout = 12 * time.Hour
)

func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			if digest := simulate(t, seed); *twice {
				assert.Equal(t, digest, simulate(t, seed), "the seed gave other ledgers the second time")
			}
		})
	}
}

type simulation struct {
	*world
	seed uint64
	// monthBudget is low enough for most runs to reach it.
	monthBudget string
	// paid has the session and the call of each payment that the shop has not declined.
	paid [][2]string

	draws sync.Mutex
	drawn map[string]uint64
	// accepted has each session's acknowledged turns, and seen the events that a reader got while they ran.
	accepted [simulatedSessions][]string
	seen     [simulatedSessions][]client.Event
	deleted  [simulatedSessions]bool
	erased   [simulatedSessions]bool
}

// simulate returns a digest of the ledgers.
func simulate(t *testing.T, seed uint64) (digest string) {
	defer func() {
		if t.Failed() {
			t.Logf("to repeat it: go test ./pkg/internal/scenario -run TestSimulation -args -first-seed %d -seeds 1 -logs", seed)
		}
	}()
	s := &simulation{seed: seed, monthBudget: "0.04", drawn: map[string]uint64{}}
	defer func(system io.Reader) { cryptorand.Reader = system }(cryptorand.Reader)
	cryptorand.Reader = s
	kind := timedKinds[seed%uint64(len(timedKinds))]
	quirks := strict(paced, s.dice("provider"), kind)
	if slices.Contains(hostedKinds, kind) {
		quirks.RepeatEvents = seed%3 == 0
		quirks.DropStreamsAfter = int(seed%4) * 6
	}
	runOn(t, kind, summarizer(simulatedModel), quirks, func(w *world) {
		s.world = w
		w.store.inOrder.Store(true)
		s.deployRevision(0)
		w.tune(func(k *knobs) {
			k.atStep = s.strike
			k.copies = s.copiesOf
			k.lag = s.lagOf
			k.shop = s.answerTool
		})
		var users sync.WaitGroup
		for i := range simulatedSessions {
			users.Go(func() { s.converse(i) })
		}
		users.Go(s.runBatch)
		s.disturb()
		users.Wait()
		w.tune(func(k *knobs) {
			k.atStep = func(*life, step) {}
			k.copies = func(session.Wake) int { return 1 }
			k.lag = nil
		})
		pass(25 * time.Hour)
		digest = s.checkPromises()
	})
	return digest
}

// strict gives the provider a filter, and for our own loop a small context and some host's habits.
func strict(quirks agentsim.Quirks, dice *rand.Rand, kind string) agentsim.Quirks {
	oneOf := func(choices ...string) string { return choices[dice.IntN(len(choices))] }
	quirks.Filter = banned
	if slices.Contains(loopKinds, kind) {
		quirks.FilterAs = oneOf(filterForms...)
		quirks.BadImage = "YmFk"
		quirks.ContextBytes = 3000
		quirks.OverflowAs = oneOf("", "bare message", "array", "unknown words", "429")
		quirks.ChatHost = oneOf("", "groq", "openrouter", "mistral", "deepseek", "xai", "unknown field")
	}
	return quirks
}

// dice gives each subject a sequence of its own, so that the order in which goroutines draw changes nothing.
func (s *simulation) dice(subject ...any) *rand.Rand { return rand.New(s.source(subject...)) }

// Read stands in for the system's randomness.
func (s *simulation) Read(p []byte) (int, error) {
	return s.source(time.Now().UnixNano(), len(p), whereabouts()).Read(p)
}

func (s *simulation) source(subject ...any) *rand.ChaCha8 {
	s.draws.Lock()
	defer s.draws.Unlock()
	name := fmt.Sprintln(subject...)
	s.drawn[name]++
	return rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, s.seed, name, s.drawn[name])))
}

// upTo is fine-grained, so that no two goroutines wake together, and the clock alone orders them.
func upTo(dice *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(dice.Int64N(int64(limit)))
}

func simulatedModel(prompt agentsim.Prompt) agentsim.Step {
	refund := agentsim.Call{Name: "refund", Arguments: fmt.Sprintf(`{"order_id":%q}`, prompt.Input)}
	// Some sessions ask to pay the same invoice.
	invoice := crc32.ChecksumIEEE([]byte(prompt.Input)) % 6
	pay := func(invoice uint32) agentsim.Call {
		return agentsim.Call{Name: "pay", Arguments: fmt.Sprintf(`{"amount":%d,"invoice":%d}`, payAmount, invoice)}
	}
	model, isInput := map[string]agentsim.Model{
		"1": calling(trackCall),
		"2": calling(refund),
		"3": calling(refund, trackCall, agentsim.Call{Name: "wipe", Arguments: "{}"}),
		"4": inRounds(trackCall, refund),
		"5": calling(agentsim.Call{Name: "several.at_once", Arguments: `{"order_id": "A`}),
		"6": calling(pay(invoice), pay(invoice+1)),
		"7": calling(pay(invoice)),
		"8": calling(delegating(invoice, prompt.Input), delegating(invoice+1, prompt.Input)),
		"9": calling(agentsim.Call{Name: "remind", Arguments: `{"after":"40s"}`}),
	}[prompt.Input[:min(len(prompt.Input), 1)]]
	// A hosted provider passes on no broken call.
	if !isInput || prompt.Request == "" && prompt.Input[0] == '5' {
		model = chat
	}
	step := model(prompt)
	step.Reasoning = "Let me think."
	return step
}

// delegating gives a child one of the inputs that call tools.
func delegating(choice uint32, input string) agentsim.Call {
	return agentsim.Call{Name: "billing", Arguments: fmt.Sprintf(`{"input":"%c for %.16s"}`, "1236347"[choice], input)}
}

// simulatedInput starts with the digit that tells simulatedModel what to do. Some inputs are refused.
func (s *simulation) simulatedInput(dice *rand.Rand, id string, n int) []client.Part {
	text := fmt.Sprint(dice.IntN(10), " of ", id, " turn ", n)
	switch dice.IntN(12) {
	case 0:
		return client.Text(text + " " + banned)
	case 1:
		return append(client.Text(text), client.Part{Type: "image", MediaType: "image/png", Data: []byte("bad")})
	case 2, 3, 4:
		return client.Text(text + " " + strings.Repeat("x", 1400))
	default:
		return client.Text(text)
	}
}

func (s *simulation) strike(l *life, at step) {
	dice := s.dice(l.role, l.session, at.kind, at.after, whereabouts())
	_ = engine.Sleep(s.ctx, upTo(dice, 20*time.Millisecond))
	switch dice.IntN(150) {
	case 0, 1:
		l.kill()
	case 2, 3:
		l.pause(upTo(dice, lease+3*reconcileEvery))
	case 4, 5:
		l.loseReply.Store(true)
	case 6, 7, 8:
		l.loseRace.Store(true)
	case 9, 10, 11:
		l.throttle(throttlingForms[dice.IntN(len(throttlingForms))], upTo(dice, 2*lease))
	}
}

func (s *simulation) copiesOf(wake session.Wake) int {
	return []int{0, 1, 1, 1, 1, 1, 1, 2, 2, 3}[s.dice("copies", wake.ID, wake.Worker).IntN(10)]
}

func (s *simulation) lagOf(wake session.Wake) time.Duration {
	dice := s.dice("lag", wake.ID, wake.Worker)
	if dice.IntN(10) == 0 {
		return upTo(dice, 3*time.Minute)
	}
	return upTo(dice, 30*time.Millisecond)
}

func (s *simulation) answerTool(out http.ResponseWriter, r *http.Request) {
	dice := s.dice("tool", r.Header.Get("Turnbook-Session"))
	if r.URL.Path == "/pay" && dice.IntN(4) == 0 {
		replying(http.StatusPaymentRequired, "declined")(out, r)
		return
	}
	if r.URL.Path == "/pay" {
		s.locked(func() { s.paid = append(s.paid, callOf(r.Header)) })
	}
	_ = engine.Sleep(r.Context(), upTo(dice, 2*time.Second))
	switch dice.IntN(20) {
	case 0:
		hangingUp(out, r)
	case 1:
		replying(http.StatusBadGateway, "try later")(out, r)
	case 2:
		replying(http.StatusOK, banned)(out, r)
	default:
		replying(http.StatusOK, "it worked")(out, r)
	}
}

// deployRevision has a tool with a limit and a wide dedupe key, an agent and a timer as tools, and a schedule. Every
// other seed of our own loop has a strict budget, and every fifth seed a rate limit.
func (s *simulation) deployRevision(revision int) {
	var outputLimit string
	if s.isStrict() {
		outputLimit = "\n    max_output_tokens: 100"
	}
	edits := []string{
		"You help with orders.", fmt.Sprint("You help with orders, as of revision ", revision),
		"[refund, track, wipe]", "[refund, track, wipe, pay, billing, remind]",
		"  wipe:", fmt.Sprintf(`  pay:
    parameters: {type: object, properties: {invoice: {type: integer}, amount: {type: number}}}
    http: {url: "http://shop.invalid/pay"}
    limits: [{sum: amount, max: %d, per: tenant, period: month}]
    dedupe_by: [invoice]
    dedupe_scope: tenant
  billing: {agent: billing}
  remind: {timer: true}
  wipe:`, payLimit),
		"agents:", `schedules:
  tick: {cron: "1-4 0 1 1 *", agent: support, input: 1 on the minute}
agents:
  billing:
    provider: main
    model: test-model
    tools: [refund, track, wipe, pay]` + outputLimit,
	}
	if s.seed%5 == 0 {
		edits = append(edits, "api_key:", "limits: {requests_per_minute: 20}, api_key:")
	}
	if !s.hosted() && revision > 0 {
		edits = append(edits, "max_steps: 200", "fallback: [{provider: main, model: spare-model}]")
	}
	if s.isStrict() {
		edits = append(edits, "prices:", "budget: {tenant_month_usd: "+s.monthBudget+", strict: true}\nprices:\n"+
			"  spare-model: {input: 1.25, cache_read: 0.125, output: 10}",
			"turn_timeout: 1h", "turn_timeout: 1h"+outputLimit)
	}
	s.deploy(edits...)
}

func (s *simulation) isStrict() bool { return !s.hosted() && s.seed/uint64(len(timedKinds))%2 == 1 }

// disturb changes the config and has the provider throttle, while the turns run.
func (s *simulation) disturb() {
	dice := s.dice("operator")
	for revision := range 3 {
		time.Sleep(upTo(dice, 3*time.Minute))
		s.deployRevision(revision + 1)
		ops := []agentsim.Op{agentsim.CallModel, agentsim.SendMessage, agentsim.SendResult, agentsim.Create, agentsim.Attach}
		s.sim.Inject(
			agentsim.Fault{Op: ops[dice.IntN(len(ops))], Status: http.StatusTooManyRequests, Times: 1 + dice.IntN(3)},
		)
	}
}

// insist repeats a request until it is answered or refused, as an app would.
func insist[T any](s *simulation, request func() (T, error)) (answer T, err error) {
	for range 100 {
		answer, err = request()
		if refusal, refused := errors.AsType[*client.Error](err); err == nil || refused && refusal.Status < 500 {
			return answer, err
		}
	}
	s.Errorf("a request was never answered: %v", err)
	return answer, err
}

func simulatedID(i int) string { return fmt.Sprint("s", i+1) }

func simulatedUser(i int) string { return "user of " + simulatedID(i) }

// converse is one session's user, who sends some turns twice, and races cancels, answers and a delete with them.
func (s *simulation) converse(i int) {
	id := simulatedID(i)
	app := s.client()
	dice := s.dice("user", i)
	var racing sync.WaitGroup
	defer racing.Wait()
	race := func(limit time.Duration, act func()) {
		delay := upTo(dice, limit)
		racing.Go(func() { time.Sleep(delay); act() })
	}
	for n := range turnsPerSession {
		time.Sleep(upTo(dice, 10*time.Second))
		request := client.TurnRequest{
			Agent:          "support",
			User:           simulatedUser(i),
			Input:          s.simulatedInput(dice, id, n),
			IdempotencyKey: fmt.Sprint("key", n),
			IfBusy:         []string{"queue", "queue", "interrupt"}[dice.IntN(3)],
		}
		if dice.IntN(3) == 0 {
			request.Priority = "batch"
		}
		if request.IfBusy == "queue" && dice.IntN(4) == 0 {
			request.RunAt = time.Now().Add(upTo(dice, 2*time.Minute))
		}
		send := func() (client.Turn, error) { return app.Send(s.ctx, id, request) }
		turn, err := insist(s, send)
		if !assert.NoError(s, err, "promise 8: a turn was refused") {
			return
		}
		s.accepted[i] = append(s.accepted[i], turn.ID)
		if dice.IntN(3) == 0 {
			race(5*time.Second, func() {
				again, err := insist(s, send)
				assert.Equal(s, []any{turn.ID, nil}, []any{again.ID, err}, "promise 2: one key gave two turns")
			})
		}
		patch := client.SessionPatch{Metadata: map[string]any{"turn": turn.ID}}
		_, err = insist(s, func() (client.Session, error) { return app.UpdateSession(s.ctx, id, patch) })
		assert.NoError(s, err)
		if dice.IntN(6) == 0 {
			race(3*time.Second, func() { _, _ = app.Cancel(s.ctx, id, turn.ID) })
		}
		if n == turnsPerSession-1 && dice.IntN(4) == 0 {
			racing.Wait()
			time.Sleep(upTo(dice, 3*time.Second))
			s.delete(i, dice.IntN(2) == 0)
		} else if n == turnsPerSession-1 || dice.IntN(4) > 0 {
			s.attend(i, dice, race)
		}
	}
}

// delete deletes a session, either by itself or by erasing its user.
func (s *simulation) delete(i int, byErasure bool) {
	s.deleted[i] = true
	s.erased[i] = byErasure
	_, err := insist(s, func() (any, error) {
		if byErasure {
			return s.client().EraseUser(s.ctx, simulatedUser(i))
		}
		return s.client().DeleteSession(s.ctx, simulatedID(i))
	})
	refusal, refused := errors.AsType[*client.Error](err)
	if err != nil && (!refused || refusal.Status != http.StatusNotFound) {
		s.Errorf("a delete was refused: %v", err)
	}
}

// attend answers approvals, in both ways at once, until the session's turns have ended.
func (s *simulation) attend(i int, dice *rand.Rand, race func(time.Duration, func())) {
	id := simulatedID(i)
	app := s.client()
	deadline := time.Now().Add(simulatedTimeout)
	for open := slices.Clone(s.accepted[i]); len(open) > 0; time.Sleep(upTo(dice, 30*time.Second)) {
		if !assert.True(s, time.Now().Before(deadline), "promise 1: %s of %s never ended", open, id) {
			return
		}
		open = slices.DeleteFunc(open, func(turnID string) bool {
			turn, err := insist(s, func() (client.Turn, error) { return app.Turn(s.ctx, id, turnID) })
			for _, call := range slices.Repeat(turn.Pending, 2) {
				answer := client.Answer{Decision: client.Allow}
				if dice.IntN(4) == 0 {
					answer.Decision = client.Deny
				}
				race(100*time.Millisecond, func() { _, _ = app.Answer(s.ctx, id, call.ID, answer) })
			}
			return !assert.NoError(s, err) || turn.Status.Ended()
		})
		for event, err := range app.Events(s.ctx, id, int64(len(s.seen[i]))) {
			if err == nil {
				s.seen[i] = append(s.seen[i], event)
			}
		}
	}
}

// runBatch sends a batch in two requests that overlap, may cancel it, and then retries what has failed.
func (s *simulation) runBatch() {
	app := s.client()
	dice := s.dice("batch")
	var inputs []string
	for n := range simulatedItems {
		inputs = append(inputs, fmt.Sprint([]string{"0", "1", "7", "1 " + banned}[dice.IntN(4)], " of item ", n))
	}
	insisting := func(request func() (client.Batch, error)) client.Batch {
		batch, err := insist(s, request)
		assert.NoError(s, err)
		time.Sleep(upTo(dice, 5*time.Second))
		return batch
	}
	for _, count := range []int{simulatedItems / 2, simulatedItems} {
		insisting(func() (client.Batch, error) { return app.SendBatch(s.ctx, batchOf(inputs[:count]...)) })
	}
	if dice.IntN(4) == 0 {
		insisting(func() (client.Batch, error) { return app.CancelBatch(s.ctx, batchID) })
		return
	}
	time.Sleep(upTo(dice, 2*time.Minute))
	insisting(func() (client.Batch, error) { return app.RetryBatch(s.ctx, batchID) })
}
