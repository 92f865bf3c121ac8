package config

import "regexp"

// AWS says where a provider's models run on Amazon Bedrock.
type AWS struct {
	Region string `json:"region"`
	// Models are what the stack grants besides the models of the config's agents.
	Models []string `json:"-"`
}

// OnBedrock reports whether the provider's requests go to Amazon Bedrock.
func (p Provider) OnBedrock() bool { return p.AWS.Region != "" }

var awsRegion = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)+-\d+$`)

func readAWS(f field) (aws AWS) {
	f.object(keys{
		"region": func(f field) { aws.Region = f.matching(awsRegion, "a region, such as us-east-1") },
		"models": func(f field) { aws.Models = f.texts() },
	}, "region")
	return aws
}
