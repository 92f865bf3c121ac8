package turnbook

import (
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsapigateway"
	"github.com/aws/aws-cdk-go/awscdk/v2/awscloudwatch"
	"github.com/aws/aws-cdk-go/awscdk/v2/awscloudwatchactions"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsevents"

	"github.com/turnbook/turnbook/internal/stackspec"
)

// alarmPeriod is CloudWatch's default period.
const alarmPeriod = 5 * time.Minute

const maxBatchAge = 12 * time.Hour

// minServerErrors is more than one, because API Gateway and Lambda fail a rare request by themselves.
const minServerErrors = 5

func (b *builder) alarm(id string, props awscloudwatch.AlarmProps) awscloudwatch.Alarm {
	props.EvaluationPeriods = new(1.0)
	props.AlarmDescription = new(*props.AlarmDescription + " See the runbook in docs/operating.md.")
	if props.TreatMissingData == "" {
		props.TreatMissingData = awscloudwatch.TreatMissingData_NOT_BREACHING
	}
	alarm := awscloudwatch.NewAlarm(b.scope, new(id+"Alarm"), &props)
	b.alarms = append(b.alarms, alarm)
	if b.AlarmTopic != nil {
		alarm.AddAlarmAction(awscloudwatchactions.NewSnsAction(b.AlarmTopic))
	}
	return alarm
}

func (b *builder) alarmOnQueue(q queue, consumerTimeout time.Duration) {
	name := q.name
	b.alarm(name+"DeadLetters", awscloudwatch.AlarmProps{
		Metric:    q.deadLetters.MetricApproximateNumberOfMessagesVisible(nil),
		Threshold: new(1.0),
		AlarmDescription: new(
			"The " + name + " queue has dead letters. The log of the function that reads it says why. " +
				"Once that is mended, redrive them.",
		),
	})
	// A message ages while it is being handled too, and so does a wake-up while it is delayed.
	maxAge := consumerTimeout + alarmPeriod
	if !*q.Fifo() {
		maxAge += stackspec.MaxDelay
	}
	b.alarm(name+"Backlog", awscloudwatch.AlarmProps{
		Metric: q.MetricApproximateAgeOfOldestMessage(nil), Threshold: new(maxAge.Seconds()),
		AlarmDescription: new("The " + name + " queue is not being drained. Check its function's errors and throttles."),
	})
	if q.batch != nil {
		b.alarm(name+"BatchBacklog", awscloudwatch.AlarmProps{
			Metric: q.batch.MetricApproximateAgeOfOldestMessage(nil), Threshold: new(maxBatchAge.Seconds()),
			AlarmDescription: new("Batch work has waited half a day for the " + name + " function."),
		})
	}
}

func (b *builder) alarmOnFunction(f *function) {
	b.alarm(f.name+"Errors", awscloudwatch.AlarmProps{
		Metric: f.MetricErrors(nil), Threshold: new(1.0),
		AlarmDescription: new("The " + f.name + " function crashed, timed out or failed. See its log."),
	})
	b.alarm(f.name+"Throttles", awscloudwatch.AlarmProps{
		Metric: f.MetricThrottles(nil), Threshold: new(1.0),
		AlarmDescription: new("Lambda refused to run the " + f.name + " function, for lack of concurrency."),
	})
}

func (b *builder) alarmOnServerErrors(api awsapigateway.RestApi) {
	b.alarm("ServerErrors", awscloudwatch.AlarmProps{
		Metric: api.MetricServerError(nil), Threshold: new(float64(minServerErrors)),
		AlarmDescription: new("The API is answering with 5xx. Check the intake function's throttles and log."),
	})
}

func (b *builder) metric(metric stackspec.Metric, statistic string) awscloudwatch.Metric {
	return awscloudwatch.NewMetric(
		&awscloudwatch.MetricProps{Namespace: b.namespace(), MetricName: &metric.Name, Statistic: &statistic},
	)
}

func (b *builder) namespace() *string {
	return new("Turnbook/" + *awscdk.Stack_Of(b.scope).StackName() + "/" + *b.scope.Node().Id())
}

func (b *builder) alarmOnMetrics() {
	for _, alarm := range []struct {
		metric      stackspec.Metric
		description string
	}{
		{stackspec.OverdueWork, "Work has waited for a worker for minutes."},
		{stackspec.UnknownOutcomes, "Nobody can say whether a tool took effect."},
		{stackspec.UnsettledUsage, "A provider has given no figure for a turn that ended over an hour ago."},
		{stackspec.NotificationsGivenUp, "A target never took a notification."},
	} {
		// Overdue wake-ups are repeated within this period, so that alarm stays on for as long as the trouble lasts.
		period := &awscloudwatch.MetricOptions{Period: duration(4 * alarmPeriod)}
		b.alarm(alarm.metric.Name, awscloudwatch.AlarmProps{
			Metric:           b.metric(alarm.metric, "Sum").With(period),
			Threshold:        new(1.0),
			AlarmDescription: &alarm.description,
		})
	}
}

func (b *builder) alarmOnSilence(schedule awsevents.IRule) {
	alarm := b.alarm("ScheduleSilent", awscloudwatch.AlarmProps{
		Metric: awscloudwatch.NewMetric(&awscloudwatch.MetricProps{
			Namespace: new("AWS/Events"), MetricName: new("Invocations"), Statistic: new("Sum"),
			DimensionsMap: &map[string]*string{"RuleName": schedule.RuleName()},
		}),
		Threshold:          new(1.0),
		ComparisonOperator: awscloudwatch.ComparisonOperator_LESS_THAN_THRESHOLD,
		TreatMissingData:   awscloudwatch.TreatMissingData_BREACHING,
		AlarmDescription: new(
			"The reconciler is not being run, so crashed turns and time-outs wait. Check that its rule is enabled.",
		),
	})
	// A new schedule has no runs to show yet, which must not count as silence.
	alarm.Node().DefaultChild().(awscloudwatch.CfnAlarm).SetWarmUpConfiguration(
		&awscloudwatch.CfnAlarm_WarmUpConfigurationProperty{WarmUpPeriodDurationInMinutes: new(3 * alarmPeriod.Minutes())},
	)
}
