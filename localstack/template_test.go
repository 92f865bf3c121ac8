//go:build aws

package localstack

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/internal/testproc"
)

type object = map[string]any

type resource struct {
	Type       string
	Properties json.RawMessage
}

// template is the synthesized stack, with its data resources created.
type template struct {
	Resources map[string]resource
	Outputs   map[string]struct{ Value any }

	assembly string
	// resolved maps an expression, as JSON, to what the emulator's CloudFormation made of it.
	resolved map[string]string
}

type functionProperties struct {
	Code        struct{ S3Key string }
	Environment struct{ Variables object }
	Handler     string
	MemorySize  int
	Timeout     int
	Role        struct {
		GetAtt []string `json:"Fn::GetAtt"`
	}
}

type policyProperties struct {
	Roles          []struct{ Ref string }
	PolicyDocument struct {
		Statement []struct {
			Effect           string
			Action, Resource any
		}
	}
}

type mappingProperties struct {
	BatchSize      int32
	FunctionName   struct{ Ref string }
	EventSourceArn struct {
		GetAtt []string `json:"Fn::GetAtt"`
	}
}

func propertiesOf[P any](t testing.TB, tmpl *template, resourceType string) map[string]P {
	found := map[string]P{}
	for id, r := range tmpl.Resources {
		if r.Type == resourceType {
			var properties P
			require.NoError(t, json.Unmarshal(r.Properties, &properties))
			found[id] = properties
		}
	}
	return found
}

// compile builds a checkout's CDK app, and its functions for this machine. The tool function is the example's.
func compile(t testing.TB, checkout string) (programs string) {
	programs = t.TempDir()
	require.NoError(t, testproc.Build(t.Context(), checkout, programs, "./functions/..."))
	require.NoError(t, testproc.Build(t.Context(), checkout, programs, "./examples/support/lambda/tool"))
	require.NoError(t, testproc.Build(t.Context(), filepath.Join(checkout, "infra"), programs, "."))
	return programs
}

// runCDKApp returns the cloud assembly's folder.
func runCDKApp(t testing.TB, programs, config string, args ...string) (assembly string) {
	dir := t.TempDir()
	configFile := filepath.Join(dir, "config.yaml")
	require.NoError(t, os.WriteFile(configFile, []byte(config), 0o600))
	assembly = filepath.Join(dir, "cdk.out")
	args = append(args, "-config", configFile, "-functions", programs)
	app := exec.CommandContext(t.Context(), filepath.Join(programs, "infra"), args...)
	app.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "CDK_OUTDIR=" + assembly, "AWS_EC2_METADATA_DISABLED=true",
	}
	output, err := app.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return assembly
}

func synthesize(t testing.TB, config string) *template {
	tmpl := &template{assembly: runCDKApp(t, compile(t, "."), config), resolved: map[string]string{}}
	content, err := os.ReadFile(filepath.Join(tmpl.assembly, "Turnbook.template.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(content, tmpl))
	return tmpl
}

var dataTypes = []string{"AWS::DynamoDB::Table", "AWS::S3::Bucket", "AWS::SQS::Queue"}

// create makes a stack of the data resources. Each expression that the tests need becomes an output of it, so that the
// emulator's CloudFormation evaluates them and not this code.
func (tmpl *template) create(t testing.TB) {
	name := awstest.UniqueName()
	tmpl.createSecrets(t, name)
	resources := object{}
	wanted := []any{tmpl.Outputs["IntakeQueueUrl"].Value}
	for id, r := range tmpl.Resources {
		if !slices.Contains(dataTypes, r.Type) {
			continue
		}
		var properties object
		require.NoError(t, json.Unmarshal(r.Properties, &properties))
		if r.Type == "AWS::SQS::Queue" {
			wanted = append(wanted, ref(id))
			// moto cannot make up a FIFO queue's name.
			if properties["FifoQueue"] == true {
				properties["QueueName"] = name + "-" + id + ".fifo"
			}
		}
		resources[id] = object{"Type": r.Type, "Properties": properties}
	}
	for _, function := range propertiesOf[functionProperties](t, tmpl, "AWS::Lambda::Function") {
		wanted = slices.AppendSeq(wanted, maps.Values(function.Environment.Variables))
	}
	for _, policy := range propertiesOf[policyProperties](t, tmpl, "AWS::IAM::Policy") {
		for _, statement := range policy.PolicyDocument.Statement {
			if !isLogging(statement.Action) {
				wanted = append(wanted, asList(statement.Resource)...)
			}
		}
	}
	outputs := object{}
	for i, expression := range wanted {
		if _, known := tmpl.resolved[jsonText(expression)]; !known {
			outputs[fmt.Sprint("Value", i)] = object{"Value": expression}
		}
	}

	client := cloudformation.NewFromConfig(awstest.Config())
	_, err := client.CreateStack(t.Context(), &cloudformation.CreateStackInput{
		StackName: &name, TemplateBody: new(jsonText(object{"Resources": resources, "Outputs": outputs})),
	})
	require.NoError(t, err)
	created, err := cloudformation.NewStackCreateCompleteWaiter(
		client,
		func(o *cloudformation.StackCreateCompleteWaiterOptions) {
			o.MinDelay = time.Second
		},
	).WaitForOutput(
		t.Context(),
		&cloudformation.DescribeStacksInput{StackName: &name},
		3*time.Minute,
	)
	require.NoError(t, err)
	for _, output := range created.Stacks[0].Outputs {
		tmpl.resolved[jsonText(outputs[*output.OutputKey].(object)["Value"])] = *output.OutputValue
	}
}

// createSecrets goes round CloudFormation, because moto's cannot make a secret.
func (tmpl *template) createSecrets(t testing.TB, stackName string) {
	for id := range propertiesOf[object](t, tmpl, "AWS::SecretsManager::Secret") {
		created, err := secretsmanager.NewFromConfig(awstest.Config()).CreateSecret(t.Context(),
			&secretsmanager.CreateSecretInput{Name: new(stackName + "-" + id), SecretString: new(rand.Text())})
		require.NoError(t, err)
		tmpl.resolved[jsonText(ref(id))] = *created.ARN
	}
}

func (tmpl *template) value(t testing.TB, expression any) string {
	value, ok := tmpl.resolved[jsonText(expression)]
	require.True(t, ok, "%s was not resolved", jsonText(expression))
	return value
}

var logicalID = regexp.MustCompile(`^Turnbook(.+?)(Function|Queue)?[0-9A-F]{8}$`)

// shortName gives, say, stream for the stream function's or queue's logical id.
func shortName(id string) string { return strings.ToLower(logicalID.FindStringSubmatch(id)[1]) }

func ref(id string) object { return object{"Ref": id} }

func isLogging(action any) bool { return strings.Contains(jsonText(action), "logs:") }

func asList(value any) []any {
	if list, ok := value.([]any); ok {
		return list
	}
	return []any{value}
}

func jsonText(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}
