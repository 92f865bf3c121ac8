//go:build aws

package localstack

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/internal/collector"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/internal/testproc"
)

const (
	providerKey = "sk-canary-provider-key"
	shopKey     = "Bearer canary-shop-key"
	hookSecret  = "whsec_canary0123456789abcdefghijklmnop"
	lease       = 10 * time.Second
	patience    = 4 * time.Minute
)

const configTemplate = `
providers:
  main: &openai {kind: openai-agents, base_url: "%[1]s/v1", api_key: "secret:%[3]s/provider"}
  openai-responses: {<<: *openai, kind: openai-responses}
  openai-chat: {<<: *openai, kind: openai-chat}
  anthropic-sessions: {<<: *openai, kind: anthropic-sessions, base_url: "%[1]s"}
  anthropic-messages: {<<: *openai, kind: anthropic-messages, base_url: "%[1]s"}
  paced: {<<: *openai, kind: openai-chat, limits: {requests_per_minute: 30}}
  copilot: %[5]s
  acp: %[6]s
tools:
  refund:
    parameters: {type: object, properties: {order_id: {type: string}}, required: [order_id]}
    http: {url: "%[2]s", headers: {Authorization: "secret:%[3]s/shop"}}
    approval: ask
  pay: {http: {url: "%[2]s", headers: {Authorization: "secret:%[3]s/shop"}}}
  limited:
    parameters: {type: object, properties: {amount: {type: number}}}
    http: {url: "%[2]s", headers: {Authorization: "secret:%[3]s/shop"}, secret: "secret:%[3]s/signing"}
    limits: [{sum: amount, max: 500, per: user, period: month}]
  find_order: {go: true}
  in_lambda: {lambda: {function: shop-tool}}
  later: {http: {url: "%[2]s/later"}, async: true}
  helper: {agent: support}
  remind: {timer: true}
schedules:
  tick: {cron: "* * * * *", agent: plain, input: Say tick, tenant: clock}
mcp_servers:
  docs: {url: "%[2]s/mcp", headers: {Authorization: "secret:%[3]s/shop"}}
redact: {patterns: ['\b\d{16}\b']}
notify:
  hook: {webhook: {url: "%[2]s/hook", secret: "secret:%[3]s/hook"}}
  replies: {sqs: {queue_url: "%[4]s"}}
  bus: {eventbridge: {bus: "%[3]s"}}
agents:
  support: {provider: main, model: test-model, tools: [refund]}
  plain: {provider: openai-chat, model: test-model}
  lead: {provider: openai-chat, model: test-model, tools: [helper, remind]}
  bulk: {provider: paced, model: test-model, tools: [refund]}
  paying: {provider: openai-chat, model: test-model, tools: [pay]}
  careful: {provider: openai-chat, model: test-model, tools: [limited], budget: {turn_usd: 1, strict: true}}
  varied: {provider: openai-responses, model: test-model, tools: [find_order, in_lambda, later, docs], ` +
	`notify: [hook, bus]}
prices:
  test-model: {input: 1.25, cache_read: 0.125, output: 10}
runtime: {lease: %[8]s}
retention: 1d
cors: {origins: ["https://app.example.com"]}
tenants: {acme: {budget: {month_usd: 0.002}}}
log: {wire: true}
traces: {endpoint: "%[7]s", headers: {X-Api-Key: "secret:%[3]s/traces"}}
`

// suite is one deployment, with the provider and the shop that it talks to.
type suite struct {
	*cloud
	config string
	sim    *agentsim.Server
	traces *collector.Collector
	counterparts
	outside
}

func newSuite(t testing.TB) *suite {
	s := &suite{}
	s.sim = agentsim.New(providerKey, s.model, agentsim.Quirks{DeltaPause: 20 * time.Millisecond})
	provider := httptest.NewServer(s.sim)
	shop := httptest.NewServer(s.services(t))
	forPeers := httptest.NewServer(peers.Model(s.sim))
	t.Cleanup(func() {
		s.sim.Close()
		forPeers.Close()
		provider.Close()
		shop.Close()
	})
	folder := awstest.UniqueName()
	for name, value := range map[string]string{
		"/provider": providerKey, "/shop": shopKey + "\n", "/hook": hookSecret, "/traces": "canary-traces-key",
		"/signing": hookSecret,
	} {
		createSecret(t, folder+name, value)
	}
	s.makeTargets(t, folder)
	s.traces = collector.Start(t, "canary-traces-key")
	child := func(peer string) string {
		return peers.Provider(t, peer, forPeers.URL, "secret:"+folder+"/provider", "")
	}
	s.config = fmt.Sprintf(
		configTemplate,
		provider.URL,
		shop.URL,
		folder,
		s.replies,
		child(peers.Copilot),
		child(peers.NodeACP),
		s.traces.URL,
		lease,
	)
	s.cloud = deploy(t, s.config, http.HandlerFunc(serveLambdaTool), slotsPerFunction)
	return s
}

func TestTheCompiledFunctions(t *testing.T) {
	t.Cleanup(awstest.Start())
	s := newSuite(t)
	t.Run("the sample events make a whole turn", s.sampleEventsMakeAWholeTurn)
	s.startTriggers(t)
	s.call(t, "POST", "/v1/sessions/stale/turns?wait=60", object{"agent": "plain", "input": "Say hello"}, &turn{})
	staleSince := time.Now()
	finishErasure := s.startErasure(t)

	// The emulator holds a stream back until it ends, after a minute, so this one runs beside the other tests.
	watched := s.post(t, "watched", object{"agent": "support", "input": "Say hello", "stream": true})
	stream := make(chan string, 1)
	go func() {
		_, body, err := s.request("GET", "/v1/sessions/watched/events", nil, "Accept", "text/event-stream")
		stream <- fmt.Sprint(string(body), err)
	}()

	for _, entry := range []struct {
		name string
		send func(testing.TB, string, object)
	}{{"api", func(t testing.TB, id string, request object) { s.post(t, id, request) }}, {"queue", s.enqueue}} {
		refund := func(t *testing.T, id string) { entry.send(t, id, object{"agent": "support", "input": "Refund " + id}) }
		t.Run(entry.name+"/three hops, and none while waiting", func(t *testing.T) {
			id := entry.name + "@plain"
			refund(t, id)
			s.awaitTurn(t, id, "waiting")
			s.awaitSweeps(t, 3)
			assert.Len(t, s.delivered(id, "stream", "tool", "usage"), 1)
			s.finish(t, id, "ok")
			assert.Len(t, s.delivered(id, "stream", "tool"), 3)
		})
		t.Run(entry.name+"/every message twice", func(t *testing.T) {
			id := entry.name + "-twice"
			s.deliverTwice.Store(true)
			defer s.deliverTwice.Store(false)
			refund(t, id)
			if entry.name == "api" {
				refund(t, id)
			}
			s.finish(t, id, "ok")
			assert.GreaterOrEqual(t, len(s.delivered(id, "stream", "tool")), 6)
		})
		// Each crash waits for a lease to run out, so they are staged one by one and recover together.
		crashes := []struct{ moment, queue, outcome string }{
			{"model call 1", "stream", "ok"},
			{"refund", "tool", "unknown"},
			{"model call 2", "stream", "ok"},
		}
		idOf := func(moment string) string { return entry.name + "-" + strings.ReplaceAll(moment, " ", "-") }
		for _, crash := range crashes {
			id := idOf(crash.moment)
			killed := make(chan struct{})
			s.hooks.Store(crash.moment+id, func() {
				s.working(crash.queue, id).kill()
				close(killed)
			})
			refund(t, id)
			if crash.moment != "model call 1" {
				s.approve(t, id)
			}
			<-killed
		}
		for _, crash := range crashes {
			t.Run(fmt.Sprintf("%s/%s killed at %s", entry.name, crash.queue, crash.moment), func(t *testing.T) {
				id := idOf(crash.moment)
				if crash.moment == "model call 1" {
					s.approve(t, id)
				}
				s.conclude(t, id, crash.outcome)
				if crash.queue == "stream" {
					assert.Greater(t, len(s.delivered(id, "stream")), 2, "the kill cost no attempt")
				}
			})
		}
	}

	for _, kind := range []string{
		"anthropic-sessions", "openai-responses", "openai-chat", "anthropic-messages", peers.Copilot, peers.NodeACP,
	} {
		t.Run("the same agent on "+kind, func(t *testing.T) { s.sameAgentOn(t, kind) })
	}
	t.Run("a refused message holds nothing up", s.refusedMessageHoldsNothingUp)
	t.Run("every kind of tool and target", s.everyKindOfToolAndTarget)
	t.Run("fifty turns sent twice give fifty outcomes", s.fiftyTurnsSentTwice)
	t.Run("forty sessions that race for refunds of 30 under 500 run 16", s.racingSessionsKeepToALimit)
	t.Run("a child, a timer and a batch wait for free", s.deferredWorkWaitsForFree)
	t.Run("a cancel reaches a child", s.cancelReachesAChild)
	t.Run("large values go through the bucket", s.largeValuesGoThroughTheBucket)
	t.Run("a deleted session is purged", s.deletedSessionIsPurged)
	t.Run("a tenant has keys, a budget and a bill", s.tenantHasKeysABudgetAndABill)
	t.Run("the reconciler totals the bill", s.reconcilerTotalsTheBill)
	t.Run("a scheduled batch turn is traced across its queues", s.scheduledTurnIsTraced)
	t.Run("the client, the producer and the front ends work", s.clientAndFrontEndsWork)
	t.Run("dead letters are redriven", s.deadLettersAreRedriven)
	t.Run("metrics are in the stack's namespace", s.metricsAreInTheNamespace)
	t.Run("a checkup reaches every function", s.checkupReachesEveryFunction)
	t.Run("a cancel reaches the provider", s.cancelReachesTheProvider)

	t.Run("events and deltas are streamed", func(t *testing.T) {
		assert.Regexp(
			t,
			`(?s)id: 3\nevent: turn.started\n.*event: delta\n.*"text":"hello".*id: 5\nevent: turn.completed\n.*`+watched.ID,
			<-stream,
		)
	})
	t.Run("a schedule fires once a minute", s.scheduleFires)
	t.Run("kills and pauses under load pay nothing twice", s.killsAndPausesPayNothingTwice)
	t.Run("a user is erased, and the bill keeps its total", finishErasure)
	t.Run(
		"a shorter retention expires an idle session and keeps its bill",
		func(t *testing.T) { s.retentionExpires(t, "stale", staleSince) },
	)
	t.Run("each role allows what its function did, and little else", func(t *testing.T) {
		// CDK grants these to whatever reads a queue.
		forLambda := []string{"sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes", "sqs:GetQueueUrl"}
		// These runs never have the reconciler end a turn whose records are large.
		// Nor does a tool end a wait for a person, a notification fail, or one have large data. No child leaves a job.
		// A producer sends nothing large, and ends no turn, so it exports no trace.
		rarelyNeeded := map[string][]string{
			"reconcile": {
				"s3:GetObject",
				"s3:PutObject",
			},
			"producers": {
				"dynamodb:DeleteItem", "dynamodb:Query", "s3:GetObject", "s3:PutObject", "secretsmanager:GetSecretValue",
			},
			"child":  {"dynamodb:DeleteItem", "sqs:SendMessage"},
			"stream": {"dynamodb:DeleteItem"},
			"tool":   {"dynamodb:DeleteItem"},
			"notify": {"dynamodb:PutItem", "s3:GetObject", "s3:PutObject"},
		}
		for name, f := range s.functions {
			denied, unused := f.role.record()
			assert.Empty(t, denied, name)
			assert.Subset(t, append(rarelyNeeded[name], forLambda...), unused, name)
			for _, slot := range f.slots {
				assert.NotRegexp(t, "canary|"+s.operatorKey, strings.Join(slot.ownLog(), "\n"), "%s logged a secret", name)
			}
		}
		assert.NotContains(t, jsonText(s.template.Resources), "canary")
		assert.NotContains(t, fmt.Sprint(s.traces.Spans()), "canary")
	})
}

func (s *suite) sampleEventsMakeAWholeTurn(t *testing.T) {
	steps := []string{
		"intake-api-turn",
		"stream",
		"intake-api-approval",
		"tool",
		"stream",
		"reconcile-usage",
		"reconcile-schedule",
		"intake-queue",
		"notify",
	}
	samples, err := filepath.Glob(filepath.Join(testproc.Root(), "events", "*.json"))
	require.NoError(t, err)
	for _, sample := range samples {
		require.Contains(t, steps, strings.TrimSuffix(filepath.Base(sample), ".json"))
	}
	for _, step := range steps {
		if step == "reconcile-usage" {
			time.Sleep(2 * time.Second) // The first read of late usage is due then.
		}
		name, _, _ := strings.Cut(strings.Replace(step, "intake-queue", "producers", 1), "-")
		payload := strings.ReplaceAll(string(readSample(t, step+".json")), "OPERATOR_KEY", s.operatorKey)
		answer, err := s.functions[name].invoke(t.Context(), []byte(payload), nil)
		require.NoError(t, err, step)
		require.Regexp(t, `^\{"(statusCode":20[02]|batchItemFailures":\[\]|due":\d+,"failed":0)`, string(answer), step)
	}
	assert.Equal(t, "final", s.turns(t, "order-1042")[0].Usage["status"])
	s.checkTurn(t, "order-1042", "ok")
	assert.Equal(t, "queued", s.turns(t, "order-1043")[0].Status)
}

func (s *suite) sameAgentOn(t *testing.T, provider string) {
	var agent object
	s.call(t, "GET", "/v1/agents/support", nil, &agent)
	agent["name"] = provider
	agent["provider"] = provider
	delete(agent, "source")
	delete(agent, "revision")
	s.call(t, "POST", "/v1/agents", agent, &agent)

	s.sim.Adjust(func(quirks *agentsim.Quirks) {
		quirks.NoSignatures = provider == peers.Copilot || provider == peers.NodeACP
	})
	defer s.sim.Adjust(func(quirks *agentsim.Quirks) { quirks.NoSignatures = false })
	s.post(t, provider, object{"agent": provider, "input": "Refund " + provider})
	waiting := s.awaitTurn(t, provider, "waiting")
	s.call(
		t,
		"POST",
		sessionPath(provider)+"/calls/"+waiting.Pending[0].CallID+"/approval",
		object{"decision": "allow"},
		&object{},
	)
	done := s.awaitTurn(t, provider, "completed")
	assert.Equal(
		t,
		[]any{"Refunded.", "final", "0.0026"},
		[]any{done.Output, done.Usage["status"], done.Usage["cost_usd"]},
	)
	assert.Equal(t, "ok", s.eventsOf(t, provider, "tool.finished")[0].Data["outcome"])
	// An ACP agent's worker stays for the whole turn.
	assert.Len(
		t,
		s.delivered(provider, "stream", "child", "tool", "usage"),
		map[bool]int{false: 3, true: 2}[provider == peers.NodeACP],
	)
}

func (s *suite) refusedMessageHoldsNothingUp(t *testing.T) {
	s.enqueue(t, "ordered", object{"agent": "support", "input": "Say one", "idempotency_key": "1"})
	s.enqueue(t, "ordered", object{"inptu": "Say what"})
	s.enqueue(t, "ordered", object{"agent": "support", "input": "Say one", "idempotency_key": "1"})
	s.enqueue(t, "ordered", object{"input": "Say two"})
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var outputs []string
		for _, turn := range s.turns(c, "ordered") {
			outputs = append(outputs, turn.Output)
		}
		assert.Equal(c, []string{"one", "two"}, outputs)
	}, patience, 200*time.Millisecond)

	letters, err := s.sqs.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{
		QueueUrl: new(s.queues["intakedeadletters"]), MaxNumberOfMessages: 10, MessageAttributeNames: []string{"All"},
	})
	require.NoError(t, err)
	require.Len(t, letters.Messages, 1)
	assert.Contains(t, *letters.Messages[0].Body, "Say what")
	assert.Contains(
		t,
		*letters.Messages[0].MessageAttributes["turnbook_refusal"].StringValue,
		"inptu: there is no such field",
	)
	_, err = s.sqs.DeleteMessage(
		t.Context(),
		&sqs.DeleteMessageInput{
			QueueUrl:      new(s.queues["intakedeadletters"]),
			ReceiptHandle: letters.Messages[0].ReceiptHandle,
		},
	)
	require.NoError(t, err)
}

func (s *suite) largeValuesGoThroughTheBucket(t *testing.T) {
	s.post(t, "large", object{"agent": "support", "input": "Large " + strings.Repeat("y", 3<<20) + " large"})
	s.finish(t, "large", "ok")
	results := s.eventsOf(t, "large", "tool.finished")
	assert.True(t, results[0].Data["output"] == jsonText(object{"order_id": strings.Repeat("x", 500_000)}))
}

func (s *suite) deletedSessionIsPurged(t *testing.T) {
	s.post(t, "deleted", object{"agent": "plain", "input": "Say " + strings.Repeat("y", 100_000)})
	s.awaitTurn(t, "deleted", "completed")
	s.awaitPurge(t, "deleted")
}

func (s *suite) cancelReachesTheProvider(t *testing.T) {
	s.post(t, "cancelled", object{"agent": "support", "input": "Refund cancelled"})
	waiting := s.awaitTurn(t, "cancelled", "waiting")
	s.call(t, "POST", "/v1/sessions/cancelled/turns/"+waiting.ID+"/cancel", nil, &waiting)
	assert.Equal(t, "cancelled", waiting.Status)
	s.awaitUsage(t, "cancelled")
	assert.Equal(t, "cancelled", s.providerTurns("cancelled")[0].Status)
}

// conclude waits for the answer and then for its usage.
func (s *suite) conclude(t *testing.T, sessionID, outcome string) {
	s.awaitTurn(t, sessionID, "completed")
	s.awaitUsage(t, sessionID)
	s.checkTurn(t, sessionID, outcome)
}

func (s *suite) finish(t *testing.T, sessionID, outcome string) {
	s.approve(t, sessionID)
	s.conclude(t, sessionID, outcome)
}

func (s *suite) checkTurn(t *testing.T, sessionID, outcome string) {
	turns := s.turns(t, sessionID)
	require.Len(t, turns, 1)
	assert.Equal(t, "Refunded.", turns[0].Output)
	assert.JSONEq(t, `{"status": "final", "input_tokens": 1200, "cache_read_tokens": 800, "cache_write_tokens": null,
		"output_tokens": 100, "reasoning_tokens": 20, "cost_usd": "0.0026"}`, jsonText(turns[0].Usage))
	var types []string
	for i, event := range s.eventsOf(t, sessionID, "") {
		assert.Equal(t, i+1, event.Seq)
		types = append(types, event.Type)
	}
	// A worker that recovers a turn late finds its usage already there, and records it ahead of the end.
	if last := len(types) - 1; types[last] == "turn.completed" {
		types[last-1], types[last] = types[last], types[last-1]
	}
	assert.Equal(t, []string{
		"session.opened",
		"turn.accepted",
		"turn.started",
		"message",
		"tool.requested",
		"approval.requested",
		"approval.resolved",
		"tool.started",
		"tool.finished",
		"message",
		"turn.completed",
		"usage.recorded",
	}, types)
	assert.Equal(t, outcome, s.eventsOf(t, sessionID, "tool.finished")[0].Data["outcome"])
	assert.Len(t, s.providerTurns(sessionID), 1)
	assert.Equal(t, 1, s.refundsOf(sessionID))
}

func (s *suite) providerTurns(sessionID string) []agentsim.TurnRecord {
	return slices.DeleteFunc(
		s.sim.Turns(),
		func(turn agentsim.TurnRecord) bool { return !strings.HasSuffix(turn.Prompt.Input, " "+sessionID) },
	)
}
