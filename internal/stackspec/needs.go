package stackspec

// Needs is what a config asks of the stack. Each list is sorted.
type Needs struct {
	// Children means that some provider is a child process.
	Children bool
	// Expires means that idle sessions are deleted. The construct has no use for it, but deploy.Check is public.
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
	// Models lets the stream function call the config's models on Bedrock.
	Models []Grant
}

// Grant is an IAM statement that allows something. If it has a ConditionKey, that must equal one of the values.
type Grant struct {
	Actions, Resources []string
	ConditionKey       string
	ConditionValues    []string
}

// In a Grant's resources, these stand for where the stack is deployed.
const (
	OwnPartition = "${AWS::Partition}"
	OwnAccount   = "${AWS::AccountId}"
)

// Queue is an SQS queue. Its Region is empty if its URL names none.
type Queue struct{ Region, Account, Name string }
