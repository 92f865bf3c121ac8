package main

import (
	"encoding/json"
	"flag"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/assertions"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const certificate = "arn:aws:acm:us-east-1:111111111111:certificate/1234-abcd"

func buildWith(t *testing.T, args ...string) (awscdk.App, awscdk.Stack, error) {
	var given options
	flags := flag.NewFlagSet("infra", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	given.register(flags)
	if err := flags.Parse(args); err != nil {
		return nil, nil, err
	}
	return build(t, exampleConfig, func(o *options) {
		given.ConfigFile = o.ConfigFile
		given.FunctionsDir = o.FunctionsDir
		*o = given
	})
}

func templateWith(t *testing.T, args ...string) assertions.Template {
	_, stack, err := buildWith(t, args...)
	require.NoError(t, err)
	return assertions.Template_FromStack(stack, nil)
}

var functionID = regexp.MustCompile(`^Turnbook(\w+)Function`)

func functionsIn(template assertions.Template) resources {
	byName := resources{}
	for id, function := range find(template, "AWS::Lambda::Function") {
		byName[functionID.FindStringSubmatch(id)[1]] = function
	}
	return byName
}

func functionsWith(t *testing.T, args ...string) resources {
	return functionsIn(templateWith(t, args...))
}

// The file has the data resources of the first release. A change to one's id or to these properties would replace it.
func TestAnUpdateReplacesNoTableBucketOrQueue(t *testing.T) {
	content, err := os.ReadFile("testdata/released.json")
	require.NoError(t, err)
	var released map[string]struct {
		Type       string
		Properties object
	}
	require.NoError(t, json.Unmarshal(content, &released))
	require.NotEmpty(t, released)
	forceReplacement := []string{
		"TableName", "KeySchema", "AttributeDefinitions", "GlobalSecondaryIndexes", "LocalSecondaryIndexes",
		"BucketName", "ObjectLockEnabled", "QueueName", "FifoQueue", "Name", "GenerateSecretString",
	}
	template := templateWith(t)
	for id, was := range released {
		is, exists := find(template, was.Type)[id]
		assert.True(t, exists, id)
		for _, property := range forceReplacement {
			assert.Equal(t, was.Properties[property], is[property], "%s of %s", property, id)
		}
	}
}

func TestMemoryAndConcurrencyAreSettings(t *testing.T) {
	memory := func(functions resources) (all []any) {
		for name := range strings.FieldsSeq("Intake Producers Stream Tool Notify Reconcile") {
			all = append(all, functions[name]["MemorySize"])
		}
		return all
	}
	usual := functionsWith(t)
	assert.Equal(t, []any{256.0, 256.0, 256.0, 256.0, 256.0, 512.0}, memory(usual))
	assert.NotContains(t, usual["Intake"], "ReservedConcurrentExecutions")

	template := templateWith(t, "-memory", "Stream=1024, reconcile=6000", "-intake-concurrency", "300", "-pollers", "3")
	assert.Equal(t, []any{256.0, 256.0, 1024.0, 256.0, 256.0, 6000.0}, memory(functionsIn(template)))
	assert.EqualValues(t, 300, functionsIn(template)["Intake"]["ReservedConcurrentExecutions"])
	for id, mapping := range find(template, "AWS::Lambda::EventSourceMapping") {
		if strings.Contains(id, "StreamQueue") || strings.Contains(id, "ToolQueue") {
			assert.Equal(t, object{"MinimumPollers": 3.0, "MaximumPollers": 200.0}, mapping["ProvisionedPollerConfig"])
		} else {
			assert.NotContains(t, mapping, "ProvisionedPollerConfig", id)
		}
	}
}

func TestOnlyTheWorkersJoinTheVPC(t *testing.T) {
	network := []string{"-vpc", "vpc-0a", "-subnets", "subnet-0b, subnet-0c,subnet-0b"}
	for groups, made := range map[string]int{"": 1, "sg-0d": 0} {
		template := templateWith(t, append(network, "-security-groups", groups)...)
		assert.Len(t, find(template, "AWS::EC2::SecurityGroup"), made)
		for name, function := range functionsIn(template) {
			_, policy := find(template, "AWS::IAM::Policy").named(t, name+"Role")
			if name == "Intake" || name == "Producers" {
				assert.NotContains(t, function, "VpcConfig")
				assert.NotContains(t, text(policy), "ec2:")
				continue
			}
			assert.Regexp(t, groups+`.*"SubnetIds":\["subnet-0b","subnet-0c"\]`, text(function["VpcConfig"]))
			assert.Regexp(t, `ec2:CreateNetworkInterface.*"Allow".*lambda:SourceFunctionArn.*"Deny"`, text(policy))
		}
	}
}

func TestACustomDomainBecomesTheAddress(t *testing.T) {
	domain := []string{"-domain", "Agents.example.com.", "-certificate", certificate}
	for zone, records := range map[string]int{"": 0, "/hostedzone/Z123": 1} {
		template := templateWith(t, append(domain, "-hosted-zone", zone)...)
		template.HasResourceProperties(new("AWS::ApiGateway::DomainName"), object{
			"DomainName": "agents.example.com", "RegionalCertificateArn": certificate, "SecurityPolicy": "TLS_1_2",
		})
		assert.Len(t, find(template, "AWS::ApiGateway::BasePathMapping"), 1)
		template.ResourcePropertiesCountIs(
			new("AWS::Route53::RecordSet"), object{"HostedZoneId": "Z123"}, new(float64(records)),
		)
		template.HasOutput(new("ApiUrl"), object{"Value": "https://agents.example.com/"})
		assert.Contains(t, text(template.FindOutputs(new("DomainTarget"), nil)), "RegionalDomainName")
	}
}

func TestToolFilesAreShippedWithTheToolFunction(t *testing.T) {
	files := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(files, "mcp-server"), nil, 0o700))
	app, _, err := buildWith(t, "-tool-files", files)
	require.NoError(t, err)
	shipped, err := filepath.Glob(filepath.Join(*app.Outdir(), "asset.*", "mcp-server"))
	require.NoError(t, err)
	require.Len(t, shipped, 1)
	program, err := os.ReadFile(filepath.Join(filepath.Dir(shipped[0]), "bootstrap"))
	require.NoError(t, err)
	assert.Equal(t, "tool", string(program))
}

func TestABadOptionNamesItsRemedy(t *testing.T) {
	for args, remedy := range map[string]string{
		"-memory 512":                "write such as stream=512",
		"-memory stream=1GB":         "stream: write the number in digits",
		"-memory stream=128":         "give it from 256 to 10240",
		"-pollers 1":                 "ask for 2 to 200",
		"-intake-concurrency -1":     "or 0 for no cap",
		"-vpc vpc-0a":                "set both VPC and SUBNETS",
		"-subnets subnet-0a":         "set both VPC and SUBNETS",
		"-vpc vpc-0a -subnets sg-0b": "such as subnet-0123abcd",
		"-domain agents.example.com": "CERTIFICATE=arn:aws:acm",
		"-tool-files no-such-folder": "package the tool function's files",
		"-domain https://example.com -certificate " + certificate: "is not a domain name",
	} {
		_, _, err := buildWith(t, strings.Fields(args)...)
		assert.ErrorContains(t, err, remedy, args)
	}
}
