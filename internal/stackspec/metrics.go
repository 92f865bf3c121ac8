package stackspec

// Metric is a CloudWatch metric, as the embedded format declares it.
type Metric struct{ Name, Unit string }

// The metrics. docs/operating.md says what each counts.
var (
	TurnsCompleted       = Metric{"TurnsCompleted", "Count"}
	TurnsFailed          = Metric{"TurnsFailed", "Count"}
	TurnsCancelled       = Metric{"TurnsCancelled", "Count"}
	TurnSeconds          = Metric{"TurnSeconds", "Seconds"}
	ToolCalls            = Metric{"ToolCalls", "Count"}
	InputTokens          = Metric{"InputTokens", "Count"}
	OutputTokens         = Metric{"OutputTokens", "Count"}
	CostUSD              = Metric{"CostUSD", "None"}
	ProviderErrors       = Metric{"ProviderErrors", "Count"}
	OverdueWork          = Metric{"OverdueWork", "Count"}
	UnknownOutcomes      = Metric{"UnknownOutcomes", "Count"}
	UnsettledUsage       = Metric{"UnsettledUsage", "Count"}
	NotificationsGivenUp = Metric{"NotificationsGivenUp", "Count"}
)
