package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/bedrockmodel"
)

// AWS says where a provider's models run on Amazon Bedrock.
type AWS struct {
	Region string `json:"region"`
	// Models are what the stack grants besides the models of the config's agents.
	Models []string `json:"-"`
}

// OnBedrock reports whether the provider's requests go to Amazon Bedrock.
func (p Provider) OnBedrock() bool { return p.AWS.Region != "" }

// SignsForBedrock reports whether the provider's requests are signed with AWS credentials.
func (p Provider) SignsForBedrock() bool { return p.OnBedrock() && p.APIKey == "" }

var mantleHost = regexp.MustCompile(`(?i)(^|\.)bedrock-mantle[.-]`)

// IsMantle reports whether a host is one of Bedrock's Mantle endpoints, which IAM treats as a service of their own.
func IsMantle(host string) bool { return mantleHost.MatchString(host) }

var awsRegion = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)+-\d+$`)

func readAWS(f field) (aws AWS) {
	f.object(keys{
		"region": func(f field) { aws.Region = f.matching(awsRegion, "a region, such as us-east-1") },
		"models": func(f field) { aws.Models = f.texts() },
	}, "region")
	return aws
}

// checkConverseEffort refuses a reasoning_effort that the model's family cannot take.
func checkConverseEffort(agent Agent, f field) {
	switch levels := bedrockmodel.FamilyOf(agent.Model).Effort.Levels; {
	case levels == nil:
		f.fail(
			"the model %q has no reasoning_effort on Bedrock; remove this key, "+
				"and give any setting of its own under params.additionalModelRequestFields",
			agent.Model,
		)
	case !slices.Contains(levels, agent.ReasoningEffort):
		f.fail(
			"the model %q has no reasoning_effort %q on Bedrock; use one of: %s",
			agent.Model,
			agent.ReasoningEffort,
			strings.Join(levels, ", "),
		)
	}
}
