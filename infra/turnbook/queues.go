package turnbook

import (
	"time"

	"github.com/turnbook/turnbook/pkg/deploy"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssqs"

	"github.com/turnbook/turnbook/internal/stackspec"
)

const (
	maxReceives = 5
	retention   = 14 * 24 * time.Hour
	// visibilityMargin can be small, because leases and not redelivery are what recover a turn.
	visibilityMargin = 30 * time.Second
)

type queue struct {
	awssqs.Queue
	deadLetters awssqs.Queue
}

func (b *builder) addQueues(needs deploy.Needs) {
	if needs.Children {
		b.queues.child = b.addQueue("Child", stackspec.WorkerTimeout, awssqs.QueueProps{})
	}
	b.queues.stream = b.addQueue("Stream", stackspec.WorkerTimeout, awssqs.QueueProps{})
	b.queues.tool = b.addQueue("Tool", stackspec.WorkerTimeout, awssqs.QueueProps{})
	b.queues.usage = b.addQueue("Usage", reconcileTimeout, awssqs.QueueProps{})
	b.queues.notify = b.addQueue("Notify", notifyTimeout, awssqs.QueueProps{})
	// De-duplication by content stays off: it would silently drop a user who says the same thing twice.
	b.queues.intake = b.addQueue("Intake", stackspec.IntakeTimeout, awssqs.QueueProps{
		Fifo: new(true), DeduplicationScope: awssqs.DeduplicationScope_MESSAGE_GROUP, FifoThroughputLimit: awssqs.FifoThroughputLimit_PER_MESSAGE_GROUP_ID,
		// Unlike a wake-up, a producer's message is the only copy of something.
		RemovalPolicy: awscdk.RemovalPolicy_RETAIN,
	})
}

func (b *builder) addQueue(name string, consumerTimeout time.Duration, props awssqs.QueueProps) queue {
	props.Encryption, props.EnforceSSL, props.RetentionPeriod = awssqs.QueueEncryption_SQS_MANAGED, new(true), duration(retention)
	q := queue{deadLetters: awssqs.NewQueue(b.scope, new(name+"DeadLetters"), &props)}
	props.VisibilityTimeout = duration(consumerTimeout + visibilityMargin)
	props.DeadLetterQueue = &awssqs.DeadLetterQueue{Queue: q.deadLetters, MaxReceiveCount: new(float64(maxReceives))}
	q.Queue = awssqs.NewQueue(b.scope, new(name+"Queue"), &props)
	b.alarmOnQueue(name, q, consumerTimeout)
	return q
}
