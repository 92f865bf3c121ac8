package stackspec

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
