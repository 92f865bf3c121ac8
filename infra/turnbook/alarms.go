package turnbook

import (
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslogs"

	"github.com/turnbook/turnbook/internal/stackspec"

	"github.com/aws/aws-cdk-go/awscdk/v2/awscloudwatch"
	"github.com/aws/aws-cdk-go/awscdk/v2/awscloudwatchactions"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsevents"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
)

// alarmPeriod is CloudWatch's default period, which the metrics below use.
const alarmPeriod = 5 * time.Minute

func (b *builder) alarm(id string, props awscloudwatch.AlarmProps) {
	props.EvaluationPeriods = new(1.0)
	if props.TreatMissingData == "" {
		props.TreatMissingData = awscloudwatch.TreatMissingData_NOT_BREACHING
	}
	alarm := awscloudwatch.NewAlarm(b.scope, new(id+"Alarm"), &props)
	if b.AlarmTopic != nil {
		alarm.AddAlarmAction(awscloudwatchactions.NewSnsAction(b.AlarmTopic))
	}
}

func (b *builder) alarmOnQueue(name string, q queue, consumerTimeout time.Duration) {
	b.alarm(name+"DeadLetters", awscloudwatch.AlarmProps{
		Metric: q.deadLetters.MetricApproximateNumberOfMessagesVisible(nil), Threshold: new(1.0),
		AlarmDescription: new("The " + name + " queue has dead letters. The log of the function that reads it says why."),
	})
	// A message ages while it is being handled, too.
	b.alarm(name+"Backlog", awscloudwatch.AlarmProps{
		Metric: q.MetricApproximateAgeOfOldestMessage(nil), Threshold: new((consumerTimeout + alarmPeriod).Seconds()),
		AlarmDescription: new("The " + name + " queue is not being drained. Check its function's errors and throttles."),
	})
}

func (b *builder) alarmOnErrors(name string, function awslambda.IFunction) {
	b.alarm(name+"Errors", awscloudwatch.AlarmProps{
		Metric: function.MetricErrors(nil), Threshold: new(1.0),
		AlarmDescription: new("The " + name + " function crashed, timed out or failed. See its log."),
	})
}

func (b *builder) alarmOnGivingUp(logs awslogs.ILogGroup) {
	givenUp := logs.AddMetricFilter(new("GivenUp"), &awslogs.MetricFilterOptions{
		FilterPattern:   awslogs.FilterPattern_StringValue(new("$.msg"), new("="), new(stackspec.GaveUpMessage)),
		MetricNamespace: new("Turnbook/" + *awscdk.Stack_Of(b.scope).StackName()), MetricName: new("NotificationsGivenUp"),
	})
	b.alarm("NotificationsGivenUp", awscloudwatch.AlarmProps{
		Metric: givenUp.Metric(&awscloudwatch.MetricOptions{Statistic: new("Sum")}), Threshold: new(1.0),
		AlarmDescription: new("A target never took a notification. GET /v1/notifications/undelivered says why, and each can be retried."),
	})
}

func (b *builder) alarmOnSilence(schedule awsevents.IRule) {
	b.alarm("ScheduleSilent", awscloudwatch.AlarmProps{
		Metric: awscloudwatch.NewMetric(&awscloudwatch.MetricProps{
			Namespace: new("AWS/Events"), MetricName: new("Invocations"), Statistic: new("Sum"),
			DimensionsMap: &map[string]*string{"RuleName": schedule.RuleName()},
		}),
		Threshold: new(1.0), ComparisonOperator: awscloudwatch.ComparisonOperator_LESS_THAN_THRESHOLD,
		TreatMissingData: awscloudwatch.TreatMissingData_BREACHING,
		AlarmDescription: new("The reconciler is not being run, so crashed turns and time-outs wait. Check that its rule is enabled."),
	})
}
