package deploy

import (
	"maps"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/bedrockmodel"
	"github.com/turnbook/turnbook/pkg/internal/config"
)

const (
	invoke          = "bedrock:InvokeModel"
	invokeStreaming = "bedrock:InvokeModelWithResponseStream"
)

// modelGrants returns what the providers that sign need, to call the models that the config names and no others.
func modelGrants(checked *config.Config) (grants []stackspec.Grant, problems config.Problems) {
	for _, name := range slices.Sorted(maps.Keys(checked.Providers)) {
		provider := checked.Providers[name]
		if !provider.SignsForBedrock() {
			continue
		}
		var models []bedrockmodel.Name
		for _, written := range modelsOn(checked, provider) {
			model, ok := bedrockmodel.Parse(written)
			if !ok {
				problems = append(problems, provider.Problem(
					"the stack cannot grant the model %q; write a Bedrock model's id, an inference profile's id, "+
						"or an ARN, in full and with no wildcard",
					written,
				))
				continue
			}
			models = append(models, model)
		}
		grants = append(grants, providerGrants(provider, models)...)
	}
	return grants, problems
}

func modelsOn(checked *config.Config, provider config.Provider) []string {
	models := slices.Clone(provider.AWS.Models)
	for _, agent := range checked.Agents {
		for _, on := range agent.OnEachModel() {
			if on.Provider.Name == provider.Name {
				models = append(models, on.Model)
			}
		}
	}
	return sortedSet(models)
}

func providerGrants(provider config.Provider, models []bedrockmodel.Name) (grants []stackspec.Grant) {
	if len(models) == 0 {
		return nil
	}
	// An address that is a secret could be either service's.
	_, isSecret := provider.BaseURL.SecretName()
	address, err := config.ParseAddress(string(provider.BaseURL))
	isMantle := err == nil && config.IsMantle(address.Hostname())
	if isMantle || isSecret && provider.Kind != config.BedrockConverse {
		grants = append(grants, mantleGrant(provider.AWS.Region, models))
	}
	if !isMantle {
		grants = append(grants, runtimeGrants(provider, models)...)
	}
	return grants
}

// mantleGrant names the models in a condition, because Mantle's resources are projects.
func mantleGrant(region string, models []bedrockmodel.Name) stackspec.Grant {
	grant := stackspec.Grant{
		Actions:      []string{"bedrock-mantle:CreateInference"},
		Resources:    []string{arn("bedrock-mantle", region, stackspec.OwnAccount, "project/*")},
		ConditionKey: "bedrock-mantle:Model",
	}
	for _, model := range models {
		grant.ConditionValues = append(grant.ConditionValues, model.String())
	}
	return grant
}

func runtimeGrants(provider config.Provider, models []bedrockmodel.Name) []stackspec.Grant {
	region := provider.AWS.Region
	named := stackspec.Grant{Actions: []string{invoke, invokeStreaming}}
	if provider.Kind == config.BedrockConverse {
		named.Actions = []string{invokeStreaming}
	}
	// An application profile's ARN does not show its model. So any model is granted, but only through that profile.
	behindProfiles := stackspec.Grant{
		Actions:      named.Actions,
		Resources:    []string{foundationModel("*", "*")},
		ConditionKey: "bedrock:InferenceProfileArn",
	}
	for _, model := range models {
		named.Resources = append(named.Resources, resourcesOf(model, region)...)
		if model.ResourceType == bedrockmodel.ApplicationProfile {
			behindProfiles.ConditionValues = append(behindProfiles.ConditionValues, model.ARN)
		}
	}
	if provider.Kind == config.OpenAIResponses {
		named.Resources = append(named.Resources, arn("bedrock", region, stackspec.OwnAccount, "project/default"))
	}
	named.Resources = sortedSet(named.Resources)
	if behindProfiles.ConditionValues == nil {
		return []stackspec.Grant{named}
	}
	return []stackspec.Grant{named, behindProfiles}
}

func resourcesOf(model bedrockmodel.Name, region string) []string {
	own := model.ARN
	isProfile := model.ResourceType == bedrockmodel.InferenceProfile
	if own == "" && isProfile {
		own = arn("bedrock", region, stackspec.OwnAccount, model.ResourceType+"/"+model.ID)
	} else if own == "" {
		own = foundationModel(region, model.ID)
	}
	resources := []string{own}
	if !isProfile || model.Foundation == "" {
		return resources
	}
	// A profile's request is checked again in whichever region serves it, and a global one's with no region.
	resources = append(resources, foundationModel("*", model.Foundation))
	if model.IsGlobal() {
		resources = append(resources, foundationModel("", model.Foundation))
	}
	return resources
}

func foundationModel(region, id string) string {
	return arn("bedrock", region, "", bedrockmodel.FoundationModel+"/"+id)
}

func arn(service, region, account, resource string) string {
	return strings.Join([]string{"arn", stackspec.OwnPartition, service, region, account, resource}, ":")
}
