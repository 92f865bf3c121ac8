//go:build aws

package localstack

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/internal/testproc"
	"github.com/turnbook/turnbook/pkg/client"
)

var upgradeFrom = flag.String("upgrade-from", ".", "a checkout to deploy first, named from the repository's top folder")

const (
	stackName  = "Turnbook"
	codeBucket = "turnbook-code"
)

const deployedConfig = `
providers:
  main: {kind: openai-chat, base_url: "%s/v1", api_key: "secret:provider"}
tools:
  refund:
    parameters: {type: object, properties: {order_id: {type: string}}, required: [order_id]}
    http: {url: "%s", headers: {Authorization: "secret:shop"}}
    approval: ask
runtime: {lease: 10s}
agents:
  support: {provider: main, model: test-model, tools: [refund]}
`

// deployment is a stack that LocalStack runs by itself: its queue mappings, its schedule and its API Gateway.
type deployment struct {
	*caller
	counterparts
	config, programs, functionsDir string
	stacks                         *cloudformation.Client
}

func TestTheStackOnLocalStack(t *testing.T) {
	d := &deployment{programs: compile(t, "."), functionsDir: awstest.StartLocalStack(t)}
	d.stacks = cloudformation.NewFromConfig(awstest.Config())
	t.Cleanup(func() { d.showLogs(t) })
	sim := agentsim.New(providerKey, d.model, agentsim.Quirks{DeltaPause: 20 * time.Millisecond})
	provider := httptest.NewServer(sim)
	shop := httptest.NewServer(http.HandlerFunc(d.serveShop))
	t.Cleanup(provider.Close)
	t.Cleanup(shop.Close)
	t.Cleanup(sim.Close)
	createSecret(t, "provider", providerKey)
	createSecret(t, "shop", shopKey)
	d.config = fmt.Sprintf(deployedConfig, provider.URL, shop.URL)
	d.create(t)

	t.Run("a producer's turn", func(t *testing.T) { d.producerGetsAnAnswer(t, "produced") })
	t.Run("an HTTP turn with an approval", func(t *testing.T) {
		d.post(t, "asked", object{"agent": "support", "input": "Refund asked"})
		d.approveAndFinish(t, "asked")
	})
	t.Run("a killed function is recovered by the schedule", d.scheduleRecoversAKill)
	require.True(t, t.Run("an update keeps the data and a waiting turn", d.updateWhileATurnWaits))
	t.Run("one request streams a turn", d.oneRequestStreamsATurn)
	t.Run("the doctor finds only that the gateway buffers", d.doctorFindsTheBuffering)
	t.Run("a delete keeps the data", d.deleteKeepsTheData)
}

// upload does what make template and aws s3 sync do, and returns the template's address.
func (d *deployment) upload(t *testing.T, programs, config string) (templateURL *string) {
	dir := t.TempDir()
	runCDKApp(t, programs, config, "-plain", dir)
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range files {
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		_, err = s3.NewFromConfig(awstest.Config()).PutObject(t.Context(),
			&s3.PutObjectInput{Bucket: new(codeBucket), Key: new(entry.Name()), Body: file})
		require.NoError(t, cmp.Or(err, file.Close()))
	}
	return new(*awstest.Config().BaseEndpoint + "/" + codeBucket + "/template.json")
}

var (
	parameters   = []types.Parameter{{ParameterKey: new("CodeBucket"), ParameterValue: new(codeBucket)}}
	capabilities = []types.Capability{types.CapabilityCapabilityIam}
)

func (d *deployment) create(t *testing.T) {
	_, err := s3.NewFromConfig(awstest.Config()).CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new(codeBucket)})
	require.NoError(t, err)
	programs := d.programs
	if *upgradeFrom != "." {
		programs = compile(t, *upgradeFrom)
	}
	created, err := d.stacks.CreateStack(t.Context(), &cloudformation.CreateStackInput{
		StackName: new(stackName), TemplateURL: d.upload(t, programs, d.config),
		Parameters: parameters, Capabilities: capabilities,
	})
	require.NoError(t, err)
	outputs := map[string]string{}
	for _, output := range d.awaitStack(t, *created.StackId, types.StackStatusCreateComplete).Outputs {
		outputs[*output.OutputKey] = *output.OutputValue
	}
	d.caller = newCaller(t, outputs["OperatorKeySecretArn"])
	d.queues["intake"] = outputs["IntakeQueueUrl"]
	// ApiUrl's host needs LocalStack's DNS server. This path reaches the same API.
	api, err := url.Parse(outputs["ApiUrl"])
	require.NoError(t, err)
	apiID, _, _ := strings.Cut(api.Host, ".")
	d.apiURL = *awstest.Config().BaseEndpoint + "/_aws/execute-api/" + apiID + strings.TrimSuffix(api.Path, "/")
}

func (d *deployment) awaitStack(t *testing.T, id string, want types.StackStatus) (stack types.Stack) {
	require.EventuallyWithT(t, func(try *assert.CollectT) {
		found, err := d.stacks.DescribeStacks(t.Context(), &cloudformation.DescribeStacksInput{StackName: &id})
		require.NoError(try, err)
		stack = found.Stacks[0]
		assert.NotContains(try, stack.StackStatus, "IN_PROGRESS")
	}, patience, 250*time.Millisecond)
	require.Equal(t, want, stack.StackStatus)
	return stack
}

// dataResources maps the logical ids of the table, the bucket and the queues to their physical ids.
func (d *deployment) dataResources(t *testing.T) map[string]string {
	found, err := d.stacks.DescribeStackResources(t.Context(),
		&cloudformation.DescribeStackResourcesInput{StackName: new(stackName)})
	require.NoError(t, err)
	ids := map[string]string{}
	for _, resource := range found.StackResources {
		if slices.Contains(dataTypes, *resource.ResourceType) {
			ids[shortName(*resource.LogicalResourceId)] = *resource.PhysicalResourceId
		}
	}
	return ids
}

// environments returns the execution environments of the functions whose names match a pattern.
func (d *deployment) environments(pattern string) (all []*slot) {
	folders, _ := filepath.Glob(filepath.Join(d.functionsDir, pattern, "*"))
	for _, folder := range folders {
		all = append(all, &slot{pidFile: filepath.Join(folder, "pid"), logFile: filepath.Join(folder, "log")})
	}
	return all
}

func (d *deployment) showLogs(t *testing.T) {
	for _, environment := range d.environments("*") {
		if t.Failed() {
			t.Logf("%s:\n%s", environment.logFile, strings.Join(environment.ownLog(), "\n"))
		}
	}
}

func (d *deployment) producerGetsAnAnswer(t *testing.T, sessionID string) {
	d.enqueue(t, sessionID, object{"agent": "support", "input": "Say hello"})
	assert.Equal(t, "hello", d.awaitTurn(t, sessionID, "completed").Output)
}

func (d *deployment) approveAndFinish(t *testing.T, sessionID string) turn {
	d.approve(t, sessionID)
	done := d.awaitTurn(t, sessionID, "completed")
	assert.Equal(t, "Refunded.", done.Output)
	assert.Equal(t, 1, d.refundsOf(sessionID))
	return done
}

// scheduleRecoversAKill ends long before the queue would repeat the message, so only the schedule can have done it.
func (d *deployment) scheduleRecoversAKill(t *testing.T) {
	d.hooks.Store("model call 2"+"killed", func() {
		for _, environment := range d.environments("*StreamFunc*") {
			environment.kill()
		}
	})
	d.post(t, "killed", object{"agent": "support", "input": "Refund killed"})
	assert.Equal(t, 1, d.approveAndFinish(t, "killed").Recoveries)
}

func (d *deployment) updateWhileATurnWaits(t *testing.T) {
	// A large input goes to the bucket.
	request := object{"agent": "support", "input": "Refund " + strings.Repeat("x", 100_000) + " updated"}
	accepted := d.post(t, "updated", request)
	d.awaitTurn(t, "updated", "waiting")
	before := d.dataResources(t)

	config := d.config + "  added: {provider: main, model: test-model}\n"
	updated, err := d.stacks.UpdateStack(t.Context(), &cloudformation.UpdateStackInput{
		StackName: new(stackName), TemplateURL: d.upload(t, d.programs, config),
		Parameters: parameters, Capabilities: capabilities,
	})
	require.NoError(t, err)
	d.awaitStack(t, *updated.StackId, types.StackStatusUpdateComplete)
	require.EventuallyWithT(t, func(try *assert.CollectT) {
		d.call(try, "GET", "/v1/agents/added", nil, &object{})
	}, time.Minute, 250*time.Millisecond)

	assert.Equal(t, before, d.dataResources(t))
	assert.Equal(t, accepted.ID, d.post(t, "updated", request).ID)
	d.approveAndFinish(t, "updated")
	d.producerGetsAnAnswer(t, "produced-later")
}

func (d *deployment) oneRequestStreamsATurn(t *testing.T) {
	app := &client.Client{URL: d.apiURL, Key: d.operatorKey}
	request := client.TurnRequest{Agent: "support", Input: client.Text("Say one two three")}
	text := ""
	for update, err := range app.Stream(t.Context(), "streamed", request) {
		require.NoError(t, err)
		text += update.Text
	}
	assert.Equal(t, "onetwothree", strings.Join(strings.Fields(text), ""))
}

func (d *deployment) doctorFindsTheBuffering(t *testing.T) {
	require.NoError(t, testproc.Build(t.Context(), ".", d.programs, "./cmd/turnbook"))
	var checks []client.Check
	// After an upgrade, the new reconciler's first run may be a minute away.
	require.EventuallyWithT(t, func(try *assert.CollectT) {
		doctor := exec.CommandContext(t.Context(), filepath.Join(d.programs, "turnbook"), "doctor", "--json")
		doctor.Env = []string{"TURNBOOK_URL=" + d.apiURL, "TURNBOOK_API_KEY=" + d.operatorKey}
		output, _ := doctor.Output()
		require.NoError(try, json.Unmarshal(output, &checks))
		assert.Equal(try, 1, doctor.ProcessState.ExitCode())
		assert.Equal(try, "ok", checks[len(checks)-1].Status)
	}, patience, time.Second)
	var lines []string
	for _, check := range checks {
		lines = append(lines, check.Status+" "+check.Name)
	}
	assert.Equal(t, []string{
		"ok server", "ok key", "failed streaming", "ok stream queue", "ok secret:provider", "ok provider main",
		"ok tool queue", "ok secret:shop", "ok notify queue", "ok usage queue", "ok reconciler",
	}, lines)
}

func (d *deployment) deleteKeepsTheData(t *testing.T) {
	ids := d.dataResources(t)
	stack := d.awaitStack(t, stackName, types.StackStatusUpdateComplete)
	_, err := d.stacks.DeleteStack(t.Context(), &cloudformation.DeleteStackInput{StackName: stack.StackId})
	require.NoError(t, err)
	d.awaitStack(t, *stack.StackId, types.StackStatusDeleteComplete)

	items, err := dynamodb.NewFromConfig(
		awstest.Config(),
	).Scan(
		t.Context(),
		&dynamodb.ScanInput{TableName: new(ids["table"])},
	)
	require.NoError(t, err)
	assert.Contains(t, jsonText(items.Items), "s#default#updated")
	blobs, err := s3.NewFromConfig(awstest.Config()).ListObjectsV2(t.Context(),
		&s3.ListObjectsV2Input{Bucket: new(ids["bucket"])})
	require.NoError(t, err)
	assert.NotEmpty(t, blobs.Contents)
	queues, err := d.sqs.ListQueues(t.Context(), &sqs.ListQueuesInput{})
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{ids["intake"], ids["intakedeadletters"]}, queues.QueueUrls)
}
