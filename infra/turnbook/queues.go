package turnbook

import (
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2/awssqs"

	"github.com/turnbook/turnbook/internal/stackspec"
)

const (
	maxReceives = 5
	retention   = 14 * 24 * time.Hour
	// visibilityMargin can be small, because a turn is recovered when its lease expires, and not when SQS repeats a
	// message.
	visibilityMargin = 30 * time.Second
)

type queue struct {
	awssqs.Queue
	name        string
	deadLetters awssqs.Queue
	// batch, if set, is a second queue for batch turns. It has the same dead-letter queue.
	batch awssqs.Queue
}

// lanes returns the ARNs of a worker's queues.
func (q queue) lanes() []*string {
	if q.batch == nil {
		return []*string{q.QueueArn()}
	}
	return []*string{q.QueueArn(), q.batch.QueueArn()}
}

func (b *builder) addQueues() {
	if b.needs.Children {
		b.queues.child = b.addQueue("Child", stackspec.WorkerTimeout, true, awssqs.QueueProps{})
	}
	b.queues.stream = b.addQueue("Stream", stackspec.WorkerTimeout, true, awssqs.QueueProps{})
	b.queues.tool = b.addQueue("Tool", stackspec.WorkerTimeout, true, awssqs.QueueProps{})
	b.queues.usage = b.addQueue("Usage", reconcileTimeout, false, awssqs.QueueProps{})
	b.queues.notify = b.addQueue("Notify", notifyTimeout, false, awssqs.QueueProps{})
	// De-duplication by content stays off: it would silently drop a user who says the same thing twice.
	b.queues.intake = b.addQueue("Intake", stackspec.ProducersTimeout, false, awssqs.QueueProps{
		Fifo:                new(true),
		DeduplicationScope:  awssqs.DeduplicationScope_MESSAGE_GROUP,
		FifoThroughputLimit: awssqs.FifoThroughputLimit_PER_MESSAGE_GROUP_ID,
		// Unlike a wake-up, a producer's message is the only copy of something.
		RemovalPolicy: keepData,
	})
}

func (b *builder) addQueue(name string, consumerTimeout time.Duration, withBatch bool, props awssqs.QueueProps) queue {
	props.Encryption = awssqs.QueueEncryption_SQS_MANAGED
	props.EnforceSSL = new(true)
	props.RetentionPeriod = duration(retention)
	if b.EncryptionKey != nil {
		props.Encryption = awssqs.QueueEncryption_KMS
		props.EncryptionMasterKey = b.EncryptionKey
	}
	q := queue{name: name, deadLetters: awssqs.NewQueue(b.scope, new(name+stackspec.DeadLettersSuffix), &props)}
	props.VisibilityTimeout = duration(consumerTimeout + visibilityMargin)
	props.DeadLetterQueue = &awssqs.DeadLetterQueue{Queue: q.deadLetters, MaxReceiveCount: new(float64(maxReceives))}
	q.Queue = awssqs.NewQueue(b.scope, new(name+"Queue"), &props)
	if withBatch {
		q.batch = awssqs.NewQueue(b.scope, new(name+stackspec.BatchSuffix+"Queue"), &props)
	}
	b.alarmOnQueue(q, consumerTimeout)
	b.allQueues = append(b.allQueues, q)
	return q
}
