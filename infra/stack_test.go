package main

import (
	"archive/zip"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/assertions"
	"github.com/cdklabs/cdk-nag-go/cdknag/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/infra/turnbook"
)

const exampleConfig = "../examples/turnbook.aws.yaml"

type object = map[string]any

func TestMain(m *testing.M) {
	defer closeJSII()
	m.Run()
}

func build(t *testing.T, configFile string, changes ...func(*options)) (awscdk.App, awscdk.Stack, error) {
	functions := t.TempDir()
	for _, name := range []string{"intake", "stream", "tool", "notify", "reconcile", "child"} {
		require.NoError(t, os.WriteFile(filepath.Join(functions, name), []byte(name), 0o600))
	}
	app := awscdk.NewApp(&awscdk.AppProps{Outdir: new(t.TempDir())})
	o := options{
		Props:         turnbook.Props{ConfigFile: configFile, FunctionsDir: functions},
		stackName:     "Test",
		alarmTopicArn: "arn:aws:sns:us-east-1:111111111111:on-call",
	}
	for _, change := range changes {
		change(&o)
	}
	stack, err := newStack(app, o)
	return app, stack, err
}

// resources finds a type's resources by the name that the construct gives them.
type resources map[string]object

func find(template assertions.Template, resourceType string) resources {
	found := resources{}
	for id, resource := range *template.FindResources(&resourceType, nil) {
		found[id] = (*resource)["Properties"].(object)
	}
	return found
}

func (r resources) named(t *testing.T, name string) (string, object) {
	for id, properties := range r {
		if strings.HasPrefix(id, "Turnbook"+name) {
			return id, properties
		}
	}
	require.FailNow(t, "no such resource", name)
	return "", nil
}

func text(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

func TestTheStack(t *testing.T) {
	app, stack, err := build(t, exampleConfig)
	require.NoError(t, err)
	template := assertions.Template_FromStack(stack, nil)
	functions := find(template, "AWS::Lambda::Function")
	queues := find(template, "AWS::SQS::Queue")
	alarms := find(template, "AWS::CloudWatch::Alarm")
	policies := find(template, "AWS::IAM::Policy")

	t.Run("has exactly the three outputs", func(t *testing.T) {
		assert.ElementsMatch(
			t,
			[]string{"ApiUrl", "IntakeQueueUrl", "OperatorKeySecretArn"},
			slices.Collect(maps.Keys(*template.FindOutputs(new("*"), nil))),
		)
	})

	t.Run("keeps its data", func(*testing.T) {
		retained := func(properties object) object {
			return object{"DeletionPolicy": "RetainExceptOnCreate", "UpdateReplacePolicy": "Retain", "Properties": properties}
		}
		template.HasResource(new("AWS::DynamoDB::Table"), retained(object{
			"PointInTimeRecoverySpecification": object{"PointInTimeRecoveryEnabled": true},
			"TimeToLiveSpecification":          object{"AttributeName": "expires", "Enabled": true},
			"BillingMode":                      "PAY_PER_REQUEST",
		}))
		template.HasResource(new("AWS::S3::Bucket"), retained(object{}))
		template.HasResource(
			new("AWS::SQS::Queue"),
			retained(object{"FifoQueue": true, "ContentBasedDeduplication": assertions.Match_Absent()}),
		)
	})

	t.Run("wires each queue to its function, a dead-letter queue and alarms", func(t *testing.T) {
		require.Len(t, functions, 6)
		mappings := find(template, "AWS::Lambda::EventSourceMapping")
		for queueName, want := range map[string]struct {
			function, recursion string
			batchSize           float64
		}{
			"Intake": {"Producers", "Terminate", 10}, "Stream": {"Stream", "Allow", 10},
			"Tool": {"Tool", "Allow", 1}, "Usage": {"Reconcile", "Allow", 10},
			"Notify": {"Notify", "Allow", 10},
		} {
			queueID, queue := queues.named(t, queueName+"Queue")
			deadLetterID, _ := queues.named(t, queueName+"DeadLetters")
			_, function := functions.named(t, want.function+"Function")
			_, mapping := mappings.named(t, want.function+"FunctionSqsEventSourceTestTurnbook"+queueName+"Queue")
			_, alarm := alarms.named(t, queueName+"DeadLettersAlarm")

			assert.Contains(t, text(mapping["EventSourceArn"]), queueID)
			assert.Equal(t, want.batchSize, mapping["BatchSize"])
			assert.Equal(t, []any{"ReportBatchItemFailures"}, mapping["FunctionResponseTypes"])
			assert.Greater(t, queue["VisibilityTimeout"], function["Timeout"])
			assert.Equal(t, queueName == "Intake", queue["FifoQueue"] == true)
			assert.Contains(t, text(queue["RedrivePolicy"]), deadLetterID)
			assert.Contains(t, text(alarm["Dimensions"]), deadLetterID)
			assert.Equal(t, want.recursion, function["RecursiveLoop"])
			assert.Equal(t, []any{[]any{"arm64"}, "provided.al2023"}, []any{function["Architectures"], function["Runtime"]})
		}
		for id, alarm := range alarms {
			assert.Contains(t, text(alarm["AlarmActions"]), "on-call", id)
		}
	})

	t.Run("holds up a producer's session only briefly, however long a stream may last", func(t *testing.T) {
		_, queue := queues.named(t, "IntakeQueue")
		assert.EqualValues(t, 105, queue["VisibilityTimeout"])
		_, intake := functions.named(t, "IntakeFunction")
		assert.EqualValues(t, 900, intake["Timeout"])
	})

	t.Run("raises no alarm for a delay or a new schedule, and raises one for throttles", func(t *testing.T) {
		for name, seconds := range map[string]int{"Usage": 1260, "Notify": 1260, "Stream": 2100, "Intake": 375} {
			_, alarm := alarms.named(t, name+"Backlog")
			assert.EqualValues(t, seconds, alarm["Threshold"], name)
		}
		_, silent := alarms.named(t, "ScheduleSilent")
		assert.Equal(t, object{"WarmUpPeriodDurationInMinutes": 15.0}, silent["WarmUpConfiguration"])
		for name, metric := range map[string]string{
			"IntakeThrottles": "Throttles", "StreamThrottles": "Throttles", "ServerErrors": "5XXError",
		} {
			_, alarm := alarms.named(t, name)
			assert.Equal(t, metric, alarm["MetricName"])
		}
	})

	t.Run("neither repeats nor keeps a sweep", func(*testing.T) {
		template.HasResourceProperties(
			new("AWS::Lambda::EventInvokeConfig"), object{"MaximumRetryAttempts": 0, "MaximumEventAgeInSeconds": 60},
		)
	})

	t.Run("caps only the batch lanes", func(t *testing.T) {
		capped := 0
		for id, mapping := range find(template, "AWS::Lambda::EventSourceMapping") {
			scaling, isCapped := mapping["ScalingConfig"].(object)
			assert.Equal(t, strings.Contains(id, "BatchQueue"), isCapped, id)
			if isCapped {
				capped++
				assert.Equal(t, 20.0, scaling["MaximumConcurrency"].(float64)*mapping["BatchSize"].(float64), id)
			}
		}
		assert.Equal(t, 2, capped)
	})

	t.Run("has a runbook and a place on the dashboard for each alarm", func(t *testing.T) {
		runbook, err := os.ReadFile("../docs/operating.md")
		require.NoError(t, err)
		_, dashboard := find(template, "AWS::CloudWatch::Dashboard").named(t, "Dashboard")
		for id := range alarms {
			pattern := regexp.MustCompile(`^Turnbook(?:Intake|Producers|Stream|Tool|Usage|Notify|Reconcile)?(\w+)Alarm`)
			kind := pattern.FindStringSubmatch(id)[1]
			assert.Contains(t, string(runbook), "### "+kind+"\n")
			assert.Contains(t, text(dashboard), id)
		}
		_, intake := functions.named(t, "IntakeFunction")
		for _, name := range []string{"OverdueWork", "UnknownOutcomes", "UnsettledUsage", "NotificationsGivenUp"} {
			_, alarm := alarms.named(t, name)
			assert.Equal(t, name, alarm["MetricName"])
			assert.Equal(
				t,
				intake["Environment"].(object)["Variables"].(object)["TURNBOOK_METRICS_NAMESPACE"],
				alarm["Namespace"],
			)
		}
		deploying, err := os.ReadFile("../docs/deploying.md")
		require.NoError(t, err)
		assert.Contains(t, string(deploying), fmt.Sprintf("| %d alarms ", len(alarms)), "the idle cost is out of date")
	})

	t.Run("streams from a regional API and sweeps each minute", func(*testing.T) {
		template.HasResourceProperties(
			new("AWS::ApiGateway::RestApi"),
			object{"EndpointConfiguration": object{"Types": []any{"REGIONAL"}}},
		)
		template.AllResourcesProperties(new("AWS::ApiGateway::Method"), object{
			"Integration": object{"Type": "AWS_PROXY", "ResponseTransferMode": "STREAM", "TimeoutInMillis": 900_000},
		})
		template.HasResourceProperties(
			new("AWS::Events::Rule"),
			object{"ScheduleExpression": "rate(1 minute)", "State": "ENABLED"},
		)
	})

	t.Run("lets each function read only its own secrets", func(t *testing.T) {
		secrets := []string{"OperatorKey", "secret:turnbook/openai-key-??????", "secret:turnbook/shop-auth-??????"}
		for name, own := range map[string]string{
			"Intake": secrets[0], "Stream": secrets[1], "Reconcile": secrets[1], "Tool": secrets[2], "Notify": "",
			"Producers": "",
		} {
			_, policy := policies.named(t, name+"Role")
			for _, secret := range secrets {
				assert.Equal(t, secret == own, strings.Contains(text(policy), secret), "%s and %s", name, secret)
			}
			assert.NotRegexp(t, `"\*"|:\*"|Scan`, text(policy["PolicyDocument"]), name)
		}
		template.AllResourcesProperties(new("AWS::IAM::Role"), object{"ManagedPolicyArns": assertions.Match_Absent()})
	})

	t.Run("ships the config with each function", func(t *testing.T) {
		want, err := os.ReadFile(exampleConfig)
		require.NoError(t, err)
		shipped, err := filepath.Glob(filepath.Join(*app.Outdir(), "asset.*", "turnbook.yaml"))
		require.NoError(t, err)
		require.Len(t, shipped, 5)
		for _, path := range shipped {
			got, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
	})
}

func TestCdkNagFindsOnlyWhatIsAccepted(t *testing.T) {
	app, stack, err := build(t, exampleConfig)
	require.NoError(t, err)
	awscdk.Aspects_Of(app).Add(cdknag.NewAwsSolutionsChecks(nil), nil)

	// Each finding must start with one of these, and each of these must be found.
	accepted := map[string]string{
		"AwsSolutions-APIG1:": "access logs need the account's one API Gateway role, " +
			"which is not ours to set",
		"AwsSolutions-APIG6:":                         "so do execution logs",
		"AwsSolutions-APIG2:":                         "the intake function validates requests",
		"AwsSolutions-APIG3:":                         "a web ACL is the operator's choice, and has a monthly cost",
		"AwsSolutions-APIG4:":                         "the intake function checks keys",
		"AwsSolutions-COG4:":                          "callers have keys, not Cognito users",
		"AwsSolutions-S1:":                            "only the functions use the bucket",
		"AwsSolutions-SMG4:":                          "rotating the operator key by schedule would lock its holders out",
		"AwsSolutions-IAM5[Resource::<TurnbookBucket": "a blob's key is a hash, so the grant covers the bucket's objects",
	}
	annotations := assertions.Annotations_FromStack(stack)
	fromNag := assertions.Match_StringLikeRegexp(new("AwsSolutions"))
	found := map[string]bool{}
	findings := slices.Concat(*annotations.FindError(new("*"), fromNag), *annotations.FindWarning(new("*"), fromNag))
	for _, finding := range findings {
		message := finding.Entry.Data.(string)
		known := false
		for prefix := range accepted {
			if strings.HasPrefix(message, prefix) {
				found[prefix] = true
				known = true
			}
		}
		assert.True(t, known, message)
	}
	assert.ElementsMatch(t, slices.Collect(maps.Keys(accepted)), slices.Collect(maps.Keys(found)))
}

// policiesWith returns the roles' policies for the example config after edits, which are pairs of old and new text.
func policiesWith(t *testing.T, edits ...string) resources {
	_, stack, err := build(t, exampleWith(t, edits...))
	require.NoError(t, err)
	return find(assertions.Template_FromStack(stack, nil), "AWS::IAM::Policy")
}

func exampleWith(t *testing.T, edits ...string) string {
	example, err := os.ReadFile(exampleConfig)
	require.NoError(t, err)
	configFile := filepath.Join(t.TempDir(), "turnbook.yaml")
	require.NoError(t, os.WriteFile(configFile, []byte(strings.NewReplacer(edits...).Replace(string(example))), 0o600))
	return configFile
}

func TestChildProcessesGetAFunctionOfTheirOwn(t *testing.T) {
	configFile := exampleWith(
		t,
		"providers:\n",
		"providers:\n  copilot: {kind: copilot, command: [./copilot-runtime], github_token: \"secret:github\"}\n",
	)
	for file, packageType := range map[string]any{"copilot-runtime": nil, "Dockerfile": "Image"} {
		files := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(files, file), []byte("FROM scratch"), 0o600))
		app, stack, err := build(t, configFile, func(o *options) { o.ChildFiles = files })
		require.NoError(t, err)
		template := assertions.Template_FromStack(stack, nil)
		_, function := find(template, "AWS::Lambda::Function").named(t, "ChildFunction")
		assert.Equal(t, packageType, function["PackageType"])
		shipped, err := filepath.Glob(filepath.Join(*app.Outdir(), "asset.*", file))
		require.NoError(t, err)
		require.Len(t, shipped, 1)
		assert.FileExists(t, filepath.Join(filepath.Dir(shipped[0]), "bootstrap"))

		for id, policy := range find(template, "AWS::IAM::Policy") {
			isChild := strings.HasPrefix(id, "TurnbookChild")
			assert.Equal(t, isChild, strings.Contains(text(policy), "secret:github"), id)
			assert.False(
				t,
				isChild && strings.Contains(text(policy), "secret:turnbook/"),
				"the child function may read others' secrets",
			)
		}
	}
}

func TestToolsAndTargetsAreGrantedExactly(t *testing.T) {
	const function = "arn:aws:lambda:eu-west-1:222222222222:function:refund:live"
	policies := policiesWith(t, "\ntools:\n", `
notify:
  hook: {webhook: {url: "https://example.com/hook", secret: "secret:hook-key"}}
  queue: {sqs: {queue_url: "https://sqs.eu-west-1.amazonaws.com/222222222222/replies.fifo"}}
  bus: {eventbridge: {bus: orders}}
mcp_servers:
  docs: {url: "https://example.com/mcp", headers: {Authorization: "secret:docs-key"}}
  off: {url: "https://example.com/mcp", headers: {Authorization: "secret:off-key"}, disabled: true}
tools:
  remote: {lambda: {function: "`+function+`"}}
  local: {lambda: {function: track}}
`)
	for grant, holder := range map[string]string{
		`"Action":"lambda:InvokeFunction","Effect":"Allow","Resource":["` + function + `",{"Fn::Join"`: "Tool",
		`:function:track"`: "Tool", "docs-key": "Tool", "off-key": "",
		"hook-key": "Notify", `:sqs:eu-west-1:222222222222:replies.fifo"`: "Notify",
		`:event-bus/orders"`: "Notify", "events:PutEvents": "Notify", "events:DescribeEventBus": "Notify",
	} {
		for _, name := range []string{"Intake", "Stream", "Tool", "Notify", "Reconcile"} {
			_, policy := policies.named(t, name+"Role")
			assert.Equal(t, name == holder, strings.Contains(text(policy), grant), "%s and %s", name, grant)
			assert.NotRegexp(t, `"\*"|:\*"`, text(policy["PolicyDocument"]), name)
		}
	}
}

// bedrockGrants lists the template's statements about Bedrock, a line for each resource.
func bedrockGrants(t *testing.T, stack awscdk.Stack) (lines []string) {
	plain := strings.NewReplacer(
		`{"Fn::Join":["",[`, "", `]]}`, "", `",{"Ref":"AWS::Partition"},"`, "aws", `",{"Ref":"AWS::AccountId"},"`, "OWN",
		`"`, "",
	)
	for id, policy := range find(assertions.Template_FromStack(stack, nil), "AWS::IAM::Policy") {
		for _, each := range policy["PolicyDocument"].(object)["Statement"].([]any) {
			statement := each.(object)
			if !strings.Contains(text(statement), "bedrock") {
				continue
			}
			assert.Contains(t, id, "StreamRole")
			resources, isList := statement["Resource"].([]any)
			if !isList {
				resources = []any{statement["Resource"]}
			}
			for _, resource := range resources {
				line := plain.Replace(text(statement["Action"]) + " " + text(resource) + " " + text(statement["Condition"]))
				lines = append(lines, strings.TrimSuffix(line, " null"))
			}
		}
	}
	return lines
}

func TestOnlyTheBedrockModelsThatTheConfigNamesAreGranted(t *testing.T) {
	const ownProfile = "arn:aws:bedrock:us-east-1:222222222222:application-inference-profile/abc123"
	configFile := exampleWith(t, "providers:\n", `providers:
  converse: {kind: bedrock-converse, aws: {region: us-east-1, models: ["deepseek.v3.2", "`+ownProfile+`"]}}
  claude: {kind: anthropic-messages, aws: {region: eu-west-1}}
  gpt: {kind: openai-responses, aws: {region: us-east-2, models: [openai.gpt-oss-120b-1:0]}}
  mantle:
    kind: openai-chat
    base_url: https://bedrock-mantle.us-west-2.api.aws/v1
    aws: {region: us-west-2, models: [qwen.qwen3-32b]}
  keyed: {kind: bedrock-converse, api_key: "secret:key", aws: {region: us-east-1, models: [amazon.other]}}
  unused: {kind: openai-responses, aws: {region: us-east-1}}
`, "agents:\n", `agents:
  onaws:
    provider: converse
    model: us.amazon.nova-pro-v1:0
    fallback: [{provider: claude, model: global.anthropic.claude-sonnet-5}]
`)
	const streaming = "bedrock:InvokeModelWithResponseStream arn:aws:bedrock:"
	const both = "[bedrock:InvokeModel,bedrock:InvokeModelWithResponseStream] arn:aws:bedrock:"
	for _, plainDir := range []string{"", t.TempDir()} {
		_, stack, err := build(t, configFile, func(o *options) { o.plainDir = plainDir })
		require.NoError(t, err)
		assert.ElementsMatch(t, []string{
			streaming + "us-east-1:OWN:inference-profile/us.amazon.nova-pro-v1:0",
			streaming + "*::foundation-model/amazon.nova-pro-v1:0",
			streaming + "us-east-1::foundation-model/deepseek.v3.2",
			streaming + "us-east-1:222222222222:application-inference-profile/abc123",
			streaming + "*::foundation-model/* {StringEquals:{bedrock:InferenceProfileArn:[" + ownProfile + "]}}",
			both + "eu-west-1:OWN:inference-profile/global.anthropic.claude-sonnet-5",
			both + "*::foundation-model/anthropic.claude-sonnet-5",
			both + "::foundation-model/anthropic.claude-sonnet-5",
			both + "us-east-2::foundation-model/openai.gpt-oss-120b-1:0",
			both + "us-east-2:OWN:project/default",
			"bedrock-mantle:CreateInference arn:aws:bedrock-mantle:us-west-2:OWN:project/* " +
				"{StringEquals:{bedrock-mantle:Model:[qwen.qwen3-32b]}}",
		}, bedrockGrants(t, stack))
	}

	_, stack, err := build(t, exampleConfig)
	require.NoError(t, err)
	assert.Empty(t, bedrockGrants(t, stack))
}

func TestARetiredSecretStaysReadable(t *testing.T) {
	policies := policiesWith(t, "\ntools:\n", "\nretired_secrets: {providers: [secret:old-key]}\ntools:\n")
	for name, reads := range map[string]bool{"Stream": true, "Reconcile": true, "Tool": false, "Intake": false} {
		_, policy := policies.named(t, name+"Role")
		assert.Equal(t, reads, strings.Contains(text(policy), "old-key"), name)
	}
}

func TestAConfigThatCannotDeployFailsTheSynth(t *testing.T) {
	_, _, err := build(t, "../examples/turnbook.yaml")
	assert.EqualError(t, err, "../examples/turnbook.yaml:5: providers.openai.api_key: "+
		"a function has no such variable; put the value in Secrets Manager and write secret:NAME")
}

func TestAKeyOfOnesOwnCoversTheTableTheBucketAndTheQueues(t *testing.T) {
	const key = "arn:aws:kms:us-east-1:111111111111:key/1234abcd"
	_, stack, err := build(t, exampleConfig, func(o *options) { o.keyArn = key })
	require.NoError(t, err)
	template := assertions.Template_FromStack(stack, nil)
	for _, resourceType := range []string{"AWS::DynamoDB::Table", "AWS::S3::Bucket", "AWS::SQS::Queue"} {
		for id, properties := range find(template, resourceType) {
			assert.Contains(t, text(properties), key, id)
		}
	}
	for id, policy := range find(template, "AWS::IAM::Policy") {
		assert.Contains(t, text(policy), `["kms:Decrypt","kms:GenerateDataKey"],"Effect":"Allow","Resource":"`+key, id)
	}

	_, _, err = build(t, exampleConfig, func(o *options) { o.keyArn = "alias/turnbook" })
	assert.ErrorContains(t, err, "write arn:aws:kms:")
}

func TestAHighPeakWarmsTheTableWithinItsDefaultQuota(t *testing.T) {
	_, stack, err := build(t, exampleConfig, func(o *options) { o.PeakTurnsPerSecond = 1000 })
	require.NoError(t, err)
	template := assertions.Template_FromStack(stack, nil)
	_, table := find(template, "AWS::DynamoDB::Table").named(t, "Table")
	assert.Equal(t, object{"ReadUnitsPerSecond": 30_000.0, "WriteUnitsPerSecond": 32_000.0}, table["WarmThroughput"])
	assert.Regexp(
		t,
		`"IndexName":"due".*"WriteUnitsPerSecond":4000.*"IndexName":"list".*"WriteUnitsPerSecond":6000`,
		text(table["GlobalSecondaryIndexes"]),
	)
	_, reconcile := find(template, "AWS::Lambda::Function").named(t, "Reconcile")
	assert.EqualValues(t, 3000, reconcile["MemorySize"])

	assert.EqualValues(t, 3008, functionsWith(t, "-peak", "2000")["Reconcile"]["MemorySize"])

	_, _, err = build(t, exampleConfig, func(o *options) { o.PeakTurnsPerSecond = 10_000 })
	assert.ErrorContains(t, err, "not from 0 to 2000")
}

func TestThePlainTemplateNeedsOnlyABucket(t *testing.T) {
	dir := t.TempDir()
	app, stack, err := build(t, exampleConfig, func(o *options) { o.plainDir = dir })
	require.NoError(t, err)
	app.Synth(nil)
	require.NoError(t, writePlain(*app.Outdir(), *stack.TemplateFile(), dir))

	content, err := os.ReadFile(filepath.Join(dir, "template.json"))
	require.NoError(t, err)
	assert.NotRegexp(t, `cdk-hnb659fds|BootstrapVersion|Custom::`, string(content))
	template := assertions.Template_FromString(new(string(content)), nil)
	assert.Equal(t, []string{"CodeBucket"}, slices.Collect(maps.Keys(*template.FindParameters(new("*"), nil))))
	for id, function := range find(template, "AWS::Lambda::Function") {
		code := function["Code"].(object)
		assert.Contains(t, text(code["S3Bucket"]), "CodeBucket")
		archive, err := zip.OpenReader(filepath.Join(dir, code["S3Key"].(string)))
		require.NoError(t, err, id)
		require.Len(t, archive.File, 2)
		assert.Equal(
			t,
			[]any{"bootstrap", os.FileMode(0o755), "turnbook.yaml"},
			[]any{archive.File[0].Name, archive.File[0].Mode(), archive.File[1].Name},
		)
		require.NoError(t, archive.Close())
	}
}
