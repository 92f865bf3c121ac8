package turnbook

import (
	"github.com/aws/aws-cdk-go/awscdk/v2/awscloudwatch"

	"github.com/turnbook/turnbook/internal/stackspec"
)

func (b *builder) addDashboard() {
	graph := func(title string, metrics ...awscloudwatch.IMetric) awscloudwatch.IWidget {
		return awscloudwatch.NewGraphWidget(&awscloudwatch.GraphWidgetProps{Title: &title, Left: &metrics, Width: new(8.0)})
	}
	sums := func(title string, metrics ...stackspec.Metric) awscloudwatch.IWidget {
		var lines []awscloudwatch.IMetric
		for _, metric := range metrics {
			lines = append(lines, b.metric(metric, "Sum"))
		}
		return graph(title, lines...)
	}
	labelled := func(label string) *awscloudwatch.MetricOptions { return &awscloudwatch.MetricOptions{Label: &label} }
	var ages, backlogs, concurrency []awscloudwatch.IMetric
	for _, q := range b.allQueues {
		ages = append(ages, q.MetricApproximateAgeOfOldestMessage(labelled(q.name)))
		if q.batch != nil {
			backlogs = append(backlogs, q.batch.MetricApproximateNumberOfMessagesVisible(labelled(q.name)))
		}
	}
	for _, f := range b.functions {
		concurrency = append(
			concurrency,
			f.Metric(new("ConcurrentExecutions"), &awscloudwatch.MetricOptions{Label: &f.name, Statistic: new("Maximum")}),
		)
	}
	awscloudwatch.NewDashboard(
		b.scope,
		new("Dashboard"),
		&awscloudwatch.DashboardProps{Widgets: &[]*[]awscloudwatch.IWidget{
			{
				awscloudwatch.NewAlarmStatusWidget(
					&awscloudwatch.AlarmStatusWidgetProps{Title: new("Alarms"), Alarms: &b.alarms, Width: new(24.0), Height: new(5.0)},
				),
			},
			{
				sums("Turns", stackspec.TurnsCompleted, stackspec.TurnsFailed, stackspec.TurnsCancelled),
				graph(
					"Seconds from acceptance to end",
					b.metric(stackspec.TurnSeconds, "p50"),
					b.metric(stackspec.TurnSeconds, "p99"),
				),
				sums(
					"Trouble",
					stackspec.ProviderErrors,
					stackspec.UnknownOutcomes,
					stackspec.OverdueWork,
					stackspec.UnsettledUsage,
				),
			},
			{
				sums("Cost in USD", stackspec.CostUSD),
				sums("Tokens", stackspec.InputTokens, stackspec.OutputTokens),
				sums("Tool calls", stackspec.ToolCalls),
			},
			{
				graph("Age of the oldest message", ages...),
				graph("Batch work waiting", backlogs...),
				graph("Concurrent invocations", concurrency...),
			},
		}},
	)
}
