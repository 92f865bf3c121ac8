// Package stackspec holds the names and bounds that the CDK stack and the functions must agree on.
package stackspec

import (
	"strings"
	"time"
)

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
	EnvConfig            = "TURNBOOK_CONFIG"
	EnvTable             = "TURNBOOK_TABLE"
	EnvBucket            = "TURNBOOK_BUCKET"
	EnvMetrics           = "TURNBOOK_METRICS_NAMESPACE"
	EnvToolBuild         = "TURNBOOK_TOOL_BUILD"
	EnvOperatorKeySecret = "TURNBOOK_OPERATOR_KEY_SECRET"
)

const (
	// WorkerTimeout is the stream, child and tool functions' time limit, which is Lambda's own.
	WorkerTimeout = 15 * time.Minute
	// MaxToolTimeout leaves the tool function time to record the result.
	MaxToolTimeout = WorkerTimeout - time.Minute
	// MaxWait bounds a wait, or a stream of a whole session, since Lambda keeps billing after the client has left.
	MaxWait = 60 * time.Second
	// MaxTurnStream bounds a stream that ends with its turn.
	MaxTurnStream = IntakeTimeout - time.Minute
	// IntakeTimeout is the time limit of the function behind the API, which is also the longest that API Gateway streams.
	IntakeTimeout = 15 * time.Minute
	// ProducersTimeout is the time limit of the function that reads the producers' queue. It is short because a message
	// that fails holds up its session for a little longer than this.
	ProducersTimeout = 75 * time.Second
	// PollEvery is how often a wait or a stream looks for what other functions have written, while the session is busy.
	PollEvery = 250 * time.Millisecond
	// MaxDelay is the longest that SQS can delay a message.
	MaxDelay = 15 * time.Minute
	// ReconcileEvery is the schedule's period.
	ReconcileEvery = time.Minute
)

// A worker's queue is named after the worker. Its batch queue and its dead-letter queue add these suffixes.
const (
	BatchSuffix       = "Batch"
	DeadLettersSuffix = "DeadLetters"
)

// QueueVariable names the environment variable with a queue's URL.
func QueueVariable(name string) string { return "TURNBOOK_" + strings.ToUpper(name) + "_QUEUE_URL" }
