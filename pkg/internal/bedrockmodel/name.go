// Package bedrockmodel says what the name of a model on Amazon Bedrock stands for, and how its family differs from the
// others. The config, the driver and the stack all go by it.
package bedrockmodel

import (
	"cmp"
	"regexp"
	"strings"
)

// The types of resource that a name may stand for, among others.
const (
	FoundationModel    = "foundation-model"
	InferenceProfile   = "inference-profile"
	ApplicationProfile = "application-inference-profile"
)

// Name is a model's name, taken apart.
type Name struct {
	// ARN is set if the name is one.
	ARN          string
	ResourceType string
	ID           string
	// Foundation is the foundation model's id. It is empty if the name does not show it.
	Foundation string
}

// idPattern has no character that IAM or CloudFormation would read as a wildcard or a variable.
const idPattern = `[A-Za-z0-9][A-Za-z0-9._:-]*`

var (
	plainID  = regexp.MustCompile(`^` + idPattern + `$`)
	modelARN = regexp.MustCompile(`^arn:aws[a-z-]*:bedrock:[a-z0-9-]*:(?:\d{12})?:(` +
		`foundation-model|(?:application-)?inference-profile|provisioned-model|imported-model|custom-model-deployment|` +
		`(?:default-)?prompt-router)/(` + idPattern + `)$`)
	// profileID matches a geography and then a foundation model. No vendor's name is as short as a country's code.
	profileID = regexp.MustCompile(`^(?:[a-z]{2}|apac|us-gov|global)\.([^.]+\..+)$`)
)

// Parse reads a model's id, an inference profile's id, or an ARN. It reports whether the name is exactly one of those.
func Parse(written string) (name Name, ok bool) {
	switch match := modelARN.FindStringSubmatch(written); {
	case match != nil:
		name = Name{ARN: written, ResourceType: match[1], ID: match[2]}
	case strings.HasPrefix(written, "arn:"), !plainID.MatchString(written):
		return Name{}, false
	case profileID.MatchString(written):
		name = Name{ResourceType: InferenceProfile, ID: written}
	default:
		name = Name{ResourceType: FoundationModel, ID: written}
	}
	if name.ResourceType == FoundationModel {
		name.Foundation = name.ID
	}
	if match := profileID.FindStringSubmatch(name.ID); match != nil && name.ResourceType == InferenceProfile {
		name.Foundation = match[1]
	}
	return name, true
}

// String is the name as it was written.
func (n Name) String() string { return cmp.Or(n.ARN, n.ID) }

// IsGlobal reports whether the name is of a profile that may send a request to any region.
func (n Name) IsGlobal() bool {
	return n.ResourceType == InferenceProfile && strings.HasPrefix(n.ID, "global.")
}
