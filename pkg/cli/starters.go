package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/config"
)

// starter is a provider that init can write. Its variables are the ones that the vendor's own SDKs read.
type starter struct {
	name, kind                   string
	keyVariable, addressVariable string
	// signs are the other variables that show an account with the vendor.
	signs []string
	model string
}

// starters are in order of preference.
var starters = []starter{
	{
		name: "openai", kind: config.OpenAIResponses, model: "gpt-6-astra",
		keyVariable: "OPENAI_API_KEY", addressVariable: "OPENAI_BASE_URL",
	},
	{
		name: "anthropic", kind: config.AnthropicMessages, model: "claude-sonnet-5-5",
		keyVariable: "ANTHROPIC_API_KEY", addressVariable: "ANTHROPIC_BASE_URL",
	},
	{
		// Amazon's own models need no Marketplace subscription.
		name: "bedrock", kind: config.BedrockConverse, model: "amazon.nova-2-lite-v1:0",
		keyVariable: "AWS_BEARER_TOKEN_BEDROCK", addressVariable: "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
		signs: []string{
			"AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE",
			"AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
		},
	},
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func isSet(name string) bool { return variable(name) != "" }

func (s starter) isInEnvironment() bool {
	return isSet(s.keyVariable) || slices.ContainsFunc(s.signs, isSet)
}

// fill returns the starter's model, and the lines of its provider that follow the kind.
func (s starter) fill() (model string, lines []string) {
	model = s.model
	onBedrock := s.kind == config.BedrockConverse
	if onBedrock {
		region := localRegion()
		model = geographyOf(region) + "." + model
		lines = append(lines, fmt.Sprintf("aws: {region: %q}", region))
	}
	// With no key, requests to Bedrock are signed.
	if !onBedrock || isSet(s.keyVariable) {
		lines = append(lines, "api_key: env:"+s.keyVariable)
	}
	if isSet(s.addressVariable) {
		lines = append(lines, fmt.Sprintf("base_url: %q", variable(s.addressVariable)))
	}
	return model, lines
}

func localRegion() string {
	// A profile that cannot be read is reported when a turn needs it.
	account, _ := awsAccount()
	return cmp.Or(account.Region, variable("AWS_REGION"), "us-east-1")
}

// geographyOf is the prefix of the inference profiles that serve a region.
func geographyOf(region string) string {
	for _, geography := range []string{"us-gov", "us", "eu"} {
		if strings.HasPrefix(region, geography+"-") {
			return geography
		}
	}
	return "global"
}
