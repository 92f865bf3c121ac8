// Package deploy checks a config for AWS and says what the stack must grant for it. The CDK construct uses it at synth.
package deploy

import (
	"slices"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/config"
)

// Needs is what a config asks of the stack.
type Needs struct {
	// ProviderSecrets and ToolSecrets are Secrets Manager names or ARNs, sorted.
	ProviderSecrets, ToolSecrets []string
}

// Check reads a config file. Its error names the file, the line and the remedy of each problem.
func Check(configFile string) (Needs, error) {
	checked, err := config.Load(configFile)
	if err != nil {
		return Needs{}, err
	}
	var needs Needs
	var problems config.Problems
	for _, use := range checked.Secrets {
		name, inManager := use.Value.SecretName()
		switch {
		case !inManager:
			problems = append(problems, use.Problem("a function has no such variable; put the value in Secrets Manager and write secret:NAME"))
		case use.ForTool:
			needs.ToolSecrets = append(needs.ToolSecrets, name)
		default:
			needs.ProviderSecrets = append(needs.ProviderSecrets, name)
		}
	}
	if runtime := checked.Runtime; runtime.ReconcileEvery != stackspec.ReconcileEvery {
		problems = append(problems, runtime.Problem("on AWS the reconciler runs once a minute; remove reconcile_every"))
	}
	slices.Sort(needs.ProviderSecrets)
	slices.Sort(needs.ToolSecrets)
	return Needs{slices.Compact(needs.ProviderSecrets), slices.Compact(needs.ToolSecrets)}, problems.OrNil()
}
