// Package stackspec holds the names and bounds that the CDK stack and the functions must agree on.
package stackspec

import "time"

// The table's attributes and indexes.
const (
	PartitionKey = "pk"
	SortKey      = "sk"
	ExpiresAt    = "expires"

	DueIndex = "due"
	DueShard = "due_shard"
	DueAt    = "due_at"

	ListIndex = "list"
	ListKey   = "list_key"
	ListOrder = "list_order"
)

// The functions' environment variables.
const (
	EnvConfig      = "TURNBOOK_CONFIG"
	EnvTable       = "TURNBOOK_TABLE"
	EnvBucket      = "TURNBOOK_BUCKET"
	EnvStreamQueue = "TURNBOOK_STREAM_QUEUE_URL"
	EnvToolQueue   = "TURNBOOK_TOOL_QUEUE_URL"
	EnvUsageQueue  = "TURNBOOK_USAGE_QUEUE_URL"
	EnvNotifyQueue = "TURNBOOK_NOTIFY_QUEUE_URL"
	// EnvChildQueue is set only if the config has a provider that is a child process.
	EnvChildQueue        = "TURNBOOK_CHILD_QUEUE_URL"
	EnvToolBuild         = "TURNBOOK_TOOL_BUILD"
	EnvIntakeDeadLetters = "TURNBOOK_INTAKE_DEAD_LETTER_URL"
	EnvOperatorKeySecret = "TURNBOOK_OPERATOR_KEY_SECRET"
)

// GaveUpMessage is the log message that an alarm counts.
const GaveUpMessage = "a notification was given up"

const (
	// WorkerTimeout is the stream and tool functions' time limit, which is Lambda's own.
	WorkerTimeout = 15 * time.Minute
	// MaxToolTimeout leaves the tool function time to record the result.
	MaxToolTimeout = WorkerTimeout - time.Minute
	// MaxWait bounds a wait or an event stream, since Lambda keeps billing after the client has left.
	MaxWait = 60 * time.Second
	// IntakeTimeout lets the longest wait end by itself.
	IntakeTimeout = MaxWait + 15*time.Second
	// ReconcileEvery is the schedule's period.
	ReconcileEvery = time.Minute
)
