// Package prometheus counts the embedded server's measures. They are those that CloudWatch gets on AWS.
package prometheus

import (
	"io"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/ids"
)

const tenantLabel = "tenant"

var counted = map[stackspec.Metric]prometheus.CounterOpts{
	stackspec.TurnsCompleted:       {Name: "turns_completed_total", Help: "Turns that completed."},
	stackspec.TurnsFailed:          {Name: "turns_failed_total", Help: "Turns that failed."},
	stackspec.TurnsCancelled:       {Name: "turns_cancelled_total", Help: "Turns that were cancelled."},
	stackspec.ToolCalls:            {Name: "tool_calls_total", Help: "Tool calls that ended."},
	stackspec.InputTokens:          {Name: "input_tokens_total", Help: "Input tokens, cached ones included."},
	stackspec.OutputTokens:         {Name: "output_tokens_total", Help: "Output tokens."},
	stackspec.CostUSD:              {Name: "cost_usd_total", Help: "The cost of the tokens that have a price."},
	stackspec.ProviderErrors:       {Name: "provider_errors_total", Help: "Errors from providers."},
	stackspec.OverdueWork:          {Name: "overdue_work_total", Help: "Times that work was found minutes overdue."},
	stackspec.UnknownOutcomes:      {Name: "unknown_outcomes_total", Help: "Tool calls whose outcome is unknown."},
	stackspec.UnsettledUsage:       {Name: "unsettled_usage_total", Help: "Reads that found usage an hour late."},
	stackspec.NotificationsGivenUp: {Name: "notifications_given_up_total", Help: "Notifications no longer tried."},
}

// Metrics is a process's counts.
type Metrics struct {
	registry    *prometheus.Registry
	counters    map[stackspec.Metric]*prometheus.CounterVec
	turnSeconds *prometheus.HistogramVec
	// tenants is the set of those whose series exist.
	tenants sync.Map
}

// New returns metrics that are all at zero.
func New(version string) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry(), counters: map[stackspec.Metric]*prometheus.CounterVec{}}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	own := prometheus.WrapRegistererWithPrefix("turnbook_", m.registry)
	for metric, options := range counted {
		m.counters[metric] = prometheus.NewCounterVec(options, []string{tenantLabel})
		own.MustRegister(m.counters[metric])
	}
	m.turnSeconds = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "turn_duration_seconds", Help: "From a turn's acceptance to its end, waits included.",
		Buckets: []float64{0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600, 86400},
	}, []string{tenantLabel})
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version},
	})
	build.Set(1)
	own.MustRegister(m.turnSeconds, build)
	m.addTenant(ids.DefaultTenant)
	return m
}

// addTenant starts all of a tenant's series at zero. An alert would miss a series that first appears at one.
func (m *Metrics) addTenant(tenant string) {
	if _, isKnown := m.tenants.LoadOrStore(tenant, true); isKnown {
		return
	}
	for _, counter := range m.counters {
		counter.WithLabelValues(tenant)
	}
	m.turnSeconds.WithLabelValues(tenant)
}

// Observe counts a measure. A counter cannot go down, so it leaves out a provider's downward correction.
func (m *Metrics) Observe(tenant string, metric stackspec.Metric, value float64) {
	m.addTenant(tenant)
	if metric == stackspec.TurnSeconds {
		m.turnSeconds.WithLabelValues(tenant).Observe(value)
	} else {
		m.counters[metric].WithLabelValues(tenant).Add(max(value, 0))
	}
}

// Write writes one tenant's metrics, or with "" all that there are.
func (m *Metrics) Write(out io.Writer, tenant string) error {
	if tenant != "" {
		m.addTenant(tenant)
	}
	families, err := m.registry.Gather()
	if err != nil {
		return err
	}
	for _, family := range families {
		if tenant != "" {
			family.Metric = slices.DeleteFunc(family.Metric, func(series *dto.Metric) bool { return !isOf(series, tenant) })
		}
		if len(family.Metric) == 0 {
			continue
		}
		if _, err := expfmt.MetricFamilyToText(out, family); err != nil {
			return err
		}
	}
	return nil
}

func isOf(series *dto.Metric, tenant string) bool {
	return slices.ContainsFunc(series.GetLabel(), func(label *dto.LabelPair) bool {
		return label.GetName() == tenantLabel && label.GetValue() == tenant
	})
}
