// Package deploy checks a config for AWS and says what the stack must grant for it. It is exported only
// because the CDK construct is in a module of its own.
package deploy

import (
	"path"
	"slices"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/outbound/awsaccount"
)

// Check reads a config file. Its error names the file, the line and the remedy of each problem.
func Check(configFile string) (stackspec.Needs, error) {
	checked, err := config.Load(configFile)
	if err != nil {
		return stackspec.Needs{}, err
	}
	var problems config.Problems
	secrets := map[config.Reader][]string{}
	for _, use := range checked.Secrets {
		name, inManager := use.Value.SecretName()
		secrets[use.Reader] = append(secrets[use.Reader], name)
		if !inManager {
			problems = append(
				problems,
				use.Problem("a function has no such variable; put the value in Secrets Manager and write secret:NAME"),
			)
		}
	}
	if runtime := checked.Runtime; runtime.ReconcileEvery != stackspec.ReconcileEvery {
		problems = append(problems, runtime.Problem("on AWS the reconciler runs once a minute; remove reconcile_every"))
	}

	models, ungrantable := modelGrants(checked)
	problems = append(problems, ungrantable...)

	var functions, queues, buses []string
	for _, tool := range checked.Tools {
		functions = append(functions, tool.Function)
	}
	for _, target := range checked.Notify {
		queues = append(queues, target.QueueURL)
		buses = append(buses, target.Bus)
	}
	needs := stackspec.Needs{
		ProviderSecrets:  sortedSet(secrets[config.ForProvider]),
		ToolSecrets:      sortedSet(secrets[config.ForTool]),
		NotifySecrets:    sortedSet(secrets[config.ForNotify]),
		Children:         checked.UsesChildren(),
		ChildSecrets:     sortedSet(secrets[config.ForChild]),
		Functions:        sortedSet(functions),
		Buses:            sortedSet(buses),
		TraceSecrets:     sortedSet(secrets[config.ForTraces]),
		Models:           models,
		Expires:          checked.Retention > 0,
		BatchConcurrency: checked.Runtime.BatchConcurrency,
	}
	for _, address := range sortedSet(queues) {
		needs.Queues = append(
			needs.Queues,
			stackspec.Queue{Region: awsaccount.Region(address), Account: path.Base(path.Dir(address)), Name: path.Base(address)},
		)
	}
	return needs, problems.OrNil()
}

// sortedSet sorts names, and drops repeats and empty ones.
func sortedSet(names []string) []string {
	return slices.DeleteFunc(
		slices.Compact(slices.Sorted(slices.Values(names))),
		func(name string) bool { return name == "" },
	)
}
