//go:build aws

package localstack

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/internal/collector"
	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/internal/testproc"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/client/producer"
)

func (s *suite) text(t *testing.T, wantStatus int, method, path string, headers ...string) string {
	status, content, err := s.request(method, path, nil, headers...)
	require.NoError(t, err)
	require.Equal(t, wantStatus, status, "%s", content)
	return string(content)
}

func (s *suite) tenantHasKeysABudgetAndABill(t *testing.T) {
	var key struct{ ID, Key, Token string }
	s.call(t, "POST", "/v1/keys", object{"tenant": "acme", "scopes": []string{"read", "turns", "results", "usage"}}, &key)
	asAcme := []string{"Authorization", "Bearer " + key.Key}
	var done turn
	s.call(
		t,
		"POST",
		"/v1/sessions/chat/turns?wait=60",
		object{"agent": "plain", "user": "ann", "input": "Say one"},
		&done,
		asAcme...)
	s.call(t, "POST", "/v1/sessions/chat/tokens", nil, &key, asAcme...)
	inBrowser := []string{"Authorization", "Bearer " + key.Token, "Origin", "https://app.example.com"}
	for _, want := range []string{"completed", "failed"} {
		s.call(t, "POST", "/v1/sessions/chat/turns?wait=60", object{"input": "Say more"}, &done, inBrowser...)
		assert.Equal(t, want, done.Status)
	}
	assert.Contains(t, s.text(t, http.StatusOK, "GET", "/v1/turns?status=failed", asAcme...), "budget_exceeded")
	s.text(
		t,
		http.StatusNoContent,
		"OPTIONS",
		"/v1/sessions/chat/turns",
		"Authorization",
		"",
		"Origin",
		"https://app.example.com",
		"Access-Control-Request-Method",
		"POST",
	)
	s.text(t, http.StatusNotFound, "GET", "/v1/sessions/watched", asAcme...)

	assert.Contains(
		t,
		s.text(t, http.StatusOK, "GET", "/v1/usage?group_by=user&format=csv", asAcme...),
		"\nann,1200,100,800,,20,0.0026,final,3,0,0\n",
	)
	assert.Regexp(
		t,
		`(?s)\nacme,1200,.*\ndefault,`,
		s.text(t, http.StatusOK, "GET", "/v1/usage?group_by=tenant&format=csv"),
	)
	assert.Equal(t, 3, strings.Count(s.text(t, http.StatusOK, "GET", "/v1/usage/records?format=csv", asAcme...), "\n"))
	assert.Regexp(
		t,
		`(?s)^\{"seq":1,.*"type":"turn.failed".*\}\n$`,
		s.text(t, http.StatusOK, "GET", "/v1/sessions/chat/export", asAcme...),
	)

	s.text(t, http.StatusOK, "DELETE", "/v1/keys/"+key.ID)
	s.text(t, http.StatusUnauthorized, "GET", "/v1/sessions/chat", inBrowser...)
}

func (s *suite) reconcilerTotalsTheBill(t *testing.T) {
	asGlobex := []string{"Turnbook-Tenant", "globex"}
	for _, user := range []string{"ann", "bob", "bob"} {
		s.call(
			t,
			"POST",
			"/v1/sessions/"+user+"/turns?wait=60",
			object{"agent": "plain", "user": user, "input": "Say one"},
			&turn{},
			asGlobex...)
	}
	report := func() string {
		return s.text(t, http.StatusOK, "GET", "/v1/usage?group_by=user&format=csv", asGlobex...)
	}
	before := report()
	require.Regexp(t, `\nann,600,.*\nbob,1200,`, before)

	s.ageRows(t, "globex")
	s.awaitSweeps(t, 2)
	assert.Len(t, s.items(t, "bill#globex#u"), 2)
	assert.Equal(t, before, report())
	for _, row := range s.items(t, "u#globex#") {
		s.transact(t, s.removal(t, row))
	}
	assert.Equal(t, before, report(), "the report needed the rows")
}

// retentionExpires sweeps with a reconciler whose config keeps only what has happened since a time.
func (s *suite) retentionExpires(t *testing.T, sessionID string, idleSince time.Time) {
	config := filepath.Join(t.TempDir(), "turnbook.yaml")
	shorter := strings.Replace(
		s.config,
		"retention: 1d",
		fmt.Sprintf("retention: %ds", int(time.Since(idleSince).Seconds())),
		1,
	)
	require.NoError(t, os.WriteFile(config, []byte(shorter), 0o600))
	redeployed := startFunction(
		t,
		s.template,
		"reconcile",
		s.functions["reconcile"].properties,
		nil,
		slotsPerFunction,
		stackspec.EnvConfig+"="+config,
	)
	_, err := redeployed.invoke(t.Context(), readSample(t, "reconcile-schedule.json"), nil)
	require.NoError(t, err)

	s.text(t, http.StatusNotFound, "GET", sessionPath(sessionID))
	s.awaitPurge(t, sessionID)
	s.text(t, http.StatusOK, "GET", sessionPath("cancelled"))
	assert.Contains(t, s.text(t, http.StatusOK, "GET", "/v1/usage/records?format=csv"), sessionID)
}

// scheduledTurnIsTraced does what the sample's schedule would, twice, as after a retry.
func (s *suite) scheduledTurnIsTraced(t *testing.T) {
	sample, err := os.ReadFile(filepath.Join(testproc.Root(), "examples", "schedule.yaml"))
	require.NoError(t, err)
	var template struct {
		Resources map[string]struct {
			Properties struct {
				Target struct {
					Input map[string]string `yaml:"Input"`
				} `yaml:"Target"`
			} `yaml:"Properties"`
		} `yaml:"Resources"`
	}
	require.NoError(t, yaml.Unmarshal(sample, &template))
	const night, caller = "2030-01-01T02:00:00Z", "00f067aa0ba902b7"
	for range 2 {
		var message sqs.SendMessageInput
		require.NoError(t, json.Unmarshal([]byte(strings.NewReplacer(
			"${IntakeQueueUrl}",
			s.queues["intake"],
			"<aws.scheduler.scheduled-time>",
			night,
			"<aws.scheduler.execution-id>",
			rand.Text(),
			"Say which",
			"Refund which",
		).Replace(template.Resources["Schedule"].Properties.Target.Input["Fn::Sub"])), &message))
		message.MessageAttributes = map[string]types.MessageAttributeValue{
			"traceparent": {DataType: new("String"), StringValue: new("00-4bf92f3577b34da6a3ce929d0e0e4736-" + caller + "-01")},
		}
		_, err := s.sqs.SendMessage(t.Context(), &message)
		require.NoError(t, err)
	}
	const id = "nightly-" + night
	s.approve(t, id)
	s.awaitTurn(t, id, "completed")
	s.awaitUsage(t, id)
	assert.Len(t, s.turns(t, id), 1)
	assert.Len(t, s.delivered(id, "streambatch", "toolbatch"), 3)
	assert.Empty(t, s.delivered(id, "stream", "tool"))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		whole := s.traces.Below(caller)
		require.Equal(c, []string{"invoke_agent support"}, collector.Names(whole))
		assert.Subset(
			c,
			collector.Names(s.traces.Below(whole[0].ID)),
			[]string{"invoke_agent support", "execute_tool refund", "read_usage"},
		)
	}, patience, 100*time.Millisecond)
}

func (s *suite) clientAndFrontEndsWork(t *testing.T) {
	id, err := producer.Producer{
		SQS:      s.sqs,
		QueueURL: s.queues["intake"],
	}.Send(
		t.Context(),
		"produced",
		client.TurnRequest{Agent: "plain", Input: client.Text("Say hi")},
	)
	require.NoError(t, err)
	s.awaitTurn(t, "produced", "completed")
	turn, err := (&client.Client{URL: s.apiURL, Key: s.operatorKey}).Turn(t.Context(), "produced", id)
	require.NoError(t, err)
	assert.Equal(t, "hi", turn.Output)

	assert.Contains(t, s.text(t, http.StatusOK, "GET", "/", "Authorization", ""), "<title>Turnbook</title>")
	_, run, err := s.request("POST", "/v1/agents/plain/ag-ui", object{
		"threadId": "thread",
		"runId":    "1",
		"messages": []object{{"id": "1", "role": "user", "content": "Use locate"}},
		"tools":    []object{{"name": "locate"}},
	})
	require.NoError(t, err)
	assert.Regexp(t, `(?s)RUN_STARTED.*"toolCallName":"locate".*pendingToolCallIds.*RUN_FINISHED"\}\n\n$`, string(run))
}

func (s *suite) deadLettersAreRedriven(t *testing.T) {
	for _, id := range []string{"early", "earlier"} {
		s.enqueue(t, id, object{"agent": id, "input": "Say hello"})
	}
	_, err := s.sqs.SendMessage(t.Context(), &sqs.SendMessageInput{
		QueueUrl: new(
			s.queues["tooldeadletters"],
		),
		MessageBody: new(`{"worker": "tool", "tenant": "default", "session_id": "redriven", "item": "call_1"}`),
	})
	require.NoError(t, err)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var counts object
		s.call(c, "GET", "/v1/dead-letters", nil, &counts)
		assert.Regexp(c, `"messages":2,"queue":"intake".*"messages":1,"queue":"tool"`, jsonText(counts))
	}, patience, 200*time.Millisecond)

	s.call(t, "POST", "/v1/agents", object{"name": "early", "provider": "openai-chat", "model": "test-model"}, &object{})
	assert.JSONEq(
		t,
		`{"queue": "intake", "redriven": 1, "kept": 1, "more": false}`,
		s.text(t, http.StatusOK, "POST", "/v1/dead-letters/intake/redrive"),
	)
	s.call(t, "POST", "/v1/agents", object{"name": "earlier", "provider": "openai-chat", "model": "test-model"}, &object{})
	assert.JSONEq(
		t,
		`{"queue": "intake", "redriven": 1, "kept": 0, "more": false}`,
		s.text(t, http.StatusOK, "POST", "/v1/dead-letters/intake/redrive"),
	)
	assert.JSONEq(
		t,
		`{"queue": "tool", "redriven": 1, "kept": 0, "more": false}`,
		s.text(t, http.StatusOK, "POST", "/v1/dead-letters/tool/redrive"),
	)
	done := s.awaitTurn(t, "early", "completed")
	s.text(t, http.StatusOK, "POST", "/v1/sessions/early/turns/"+done.ID+"/wake")
	require.Eventually(t, func() bool { return len(s.delivered("redriven", "tool")) == 1 }, patience, 100*time.Millisecond)
}

func (s *suite) metricsAreInTheNamespace(t *testing.T) {
	measured := map[string]bool{}
	for _, f := range s.functions {
		for _, slot := range f.slots {
			for _, text := range slot.ownLog() {
				var line struct {
					Tenant string
					AWS    struct {
						CloudWatchMetrics []struct {
							Namespace string
							Metrics   []struct{ Name string }
						}
					} `json:"_aws"`
				}
				// A line may have been cut short by a kill, or be still on its way.
				_ = json.Unmarshal([]byte(text), &line)
				for _, directive := range line.AWS.CloudWatchMetrics {
					assert.Equal(t, "Turnbook/Turnbook/Turnbook", directive.Namespace)
					assert.NotEmpty(t, line.Tenant)
					for _, metric := range directive.Metrics {
						measured[metric.Name] = true
					}
				}
			}
		}
	}
	for _, name := range []string{
		"TurnsCompleted", "TurnsFailed", "TurnSeconds", "ToolCalls", "UnknownOutcomes", "CostUSD", "InputTokens",
	} {
		assert.True(t, measured[name], name)
	}
}

func (s *suite) checkupReachesEveryFunction(t *testing.T) {
	statuses := map[string]string{}
	for _, check := range (&client.Client{URL: s.apiURL, Key: s.operatorKey}).Checkup(t.Context()) {
		statuses[check.Name] = check.Status
		// The emulator buffers each response.
		assert.Equal(t, check.Name != "streaming", check.Status == "ok", "%+v", check)
	}
	for _, name := range []string{"child queue", "notify queue", "provider copilot", "MCP server docs", "reconciler"} {
		assert.Contains(t, statuses, name)
	}
}
