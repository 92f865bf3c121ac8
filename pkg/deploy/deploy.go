// Package deploy checks a config for AWS and says what the stack must grant for it. The CDK construct uses it at synth.
package deploy

import (
	"path"
	"slices"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
)

// Needs is what a config asks of the stack. Each list is sorted.
type Needs struct {
	// Children means that some provider is a child process.
	Children bool
	// Expires means that idle sessions are deleted.
	Expires bool
	// The secrets are Secrets Manager names or ARNs.
	ProviderSecrets, ChildSecrets, ToolSecrets, NotifySecrets, TraceSecrets []string
	// BatchConcurrency caps the workers of each kind that batch turns have at once.
	BatchConcurrency int
	// Functions are the names or ARNs of the Lambda tools.
	Functions []string
	// Queues and Buses are the notification targets. A bus is a name or an ARN.
	Queues []Queue
	Buses  []string
}

// Queue is an SQS queue. Its Region is empty if its URL names none.
type Queue struct{ Region, Account, Name string }

// Check reads a config file. Its error names the file, the line and the remedy of each problem.
func Check(configFile string) (Needs, error) {
	checked, err := config.Load(configFile)
	if err != nil {
		return Needs{}, err
	}
	var problems config.Problems
	secrets := map[config.Reader][]string{}
	for _, use := range checked.Secrets {
		name, inManager := use.Value.SecretName()
		if secrets[use.Reader] = append(secrets[use.Reader], name); !inManager {
			problems = append(problems, use.Problem("a function has no such variable; put the value in Secrets Manager and write secret:NAME"))
		}
	}
	if runtime := checked.Runtime; runtime.ReconcileEvery != stackspec.ReconcileEvery {
		problems = append(problems, runtime.Problem("on AWS the reconciler runs once a minute; remove reconcile_every"))
	}

	var functions, queues, buses []string
	for _, tool := range checked.Tools {
		functions = append(functions, tool.Function)
	}
	for _, target := range checked.Notify {
		queues, buses = append(queues, target.QueueURL), append(buses, target.Bus)
	}
	needs := Needs{
		ProviderSecrets: set(secrets[config.ForProvider]), ToolSecrets: set(secrets[config.ForTool]), NotifySecrets: set(secrets[config.ForNotify]),
		Children: checked.UsesChildren(), ChildSecrets: set(secrets[config.ForChild]), Functions: set(functions), Buses: set(buses),
		TraceSecrets: set(secrets[config.ForTraces]), Expires: checked.Retention > 0, BatchConcurrency: checked.Runtime.BatchConcurrency,
	}
	for _, address := range set(queues) {
		needs.Queues = append(needs.Queues, Queue{outbound.Region(address), path.Base(path.Dir(address)), path.Base(address)})
	}
	return needs, problems.OrNil()
}

func set(names []string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool { return name == "" })
}
