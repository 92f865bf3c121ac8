// Package telemetry is the logs, metrics and traces. None of them holds content, unless wire logging is on.
package telemetry

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"regexp"
	"strings"

	"go.opentelemetry.io/otel/trace"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// maxContentBytes keeps a line with a request and its answer well under CloudWatch's limit.
const maxContentBytes = 32 << 10

// Subject is what a piece of work is about.
type Subject struct {
	session.Ref
	TurnID, CallID string
}

type subjectKey struct{}

// About returns a context whose log lines carry a subject's ids, in addition to those that ctx has.
func About(ctx context.Context, s Subject) context.Context {
	known, _ := ctx.Value(subjectKey{}).(Subject)
	s.Ref = cmp.Or(s.Ref, known.Ref)
	s.TurnID = cmp.Or(s.TurnID, known.TurnID)
	s.CallID = cmp.Or(s.CallID, known.CallID)
	return context.WithValue(ctx, subjectKey{}, s)
}

// AboutWake is About for what a wake-up names.
func AboutWake(ctx context.Context, wake session.Wake) context.Context {
	subject := Subject{Ref: wake.Ref}
	if wake.Worker == session.ToolWorker {
		subject.CallID = wake.Item
	} else if strings.HasPrefix(wake.Item, "turn_") {
		subject.TurnID = wake.Item
	}
	return About(ctx, subject)
}

type content string

// Content is an attribute that may hold what a user, a model or a tool said. It is logged only with wire logging.
func Content(key, text string) slog.Attr { return slog.Any(key, content(text)) }

type measure struct {
	metric stackspec.Metric
	value  float64
}

// Measure is an attribute that is also a metric.
func Measure(metric stackspec.Metric, value float64) slog.Attr {
	return slog.Any(metric.Name, measure{metric, value})
}

// LogOptions says what a log holds.
type LogOptions struct {
	Level slog.Level
	Wire  bool
	// Secrets returns the secrets that this process has read.
	Secrets func() []string
	// Namespace, if set, puts measures in CloudWatch's embedded metric format.
	Namespace string
	// Observe, if set, is given every measure, even of a line that is below the level.
	Observe func(tenant string, metric stackspec.Metric, value float64)
}

// NewLogger returns a logger that writes a JSON object on each line.
func NewLogger(out io.Writer, options LogOptions) *slog.Logger {
	return slog.New(
		handler{
			slog.NewJSONHandler(out, &slog.HandlerOptions{Level: options.Level, ReplaceAttr: options.replace}),
			options,
		},
	)
}

var ownCredential = regexp.MustCompile(`tb[kcs]_[a-z0-9]{20,}`)

func (o LogOptions) scrub(text string) string {
	if o.Secrets != nil {
		text = secret.Scrub(text, o.Secrets())
	}
	return ownCredential.ReplaceAllString(text, secret.Redacted)
}

func (o LogOptions) replace(_ []string, attr slog.Attr) slog.Attr {
	if attr.Value.Kind() != slog.KindAny {
		return attr
	}
	switch value := attr.Value.Any().(type) {
	case measure:
		return slog.Float64(attr.Key, value.value)
	case error:
		return slog.String(attr.Key, o.scrub(value.Error()))
	case content:
		if !o.Wire || value == "" {
			return slog.Attr{}
		}
		// Scrub before cutting, since half of a secret would not be recognised.
		text := o.scrub(string(value))
		return slog.String(attr.Key, text[:min(len(text), maxContentBytes)])
	}
	return attr
}

type handler struct {
	slog.Handler
	options LogOptions
}

func (h handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.options.Observe != nil && level >= slog.LevelInfo || h.Handler.Enabled(ctx, level)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.options}
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	subject, _ := ctx.Value(subjectKey{}).(Subject)
	if h.options.Observe != nil {
		for _, m := range measuresOf(&record) {
			h.options.Observe(cmp.Or(subject.Tenant, ids.DefaultTenant), m.metric, m.value)
		}
	}
	if !h.Handler.Enabled(ctx, record.Level) {
		return nil
	}
	record = record.Clone()
	for _, id := range [][2]string{
		{"tenant", subject.Tenant},
		{"session_id", subject.ID},
		{"turn_id", subject.TurnID},
		{"call_id", subject.CallID},
	} {
		if id[1] != "" {
			record.AddAttrs(slog.String(id[0], id[1]))
		}
	}
	if span := trace.SpanContextFromContext(ctx); span.IsValid() {
		record.AddAttrs(slog.String("trace_id", span.TraceID().String()))
	}
	if h.options.Namespace != "" {
		h.declareMetrics(&record)
	}
	return h.Handler.Handle(ctx, record)
}

func measuresOf(record *slog.Record) (measures []measure) {
	for attr := range record.Attrs {
		if m, isMeasure := attr.Value.Any().(measure); isMeasure {
			measures = append(measures, m)
		}
	}
	return measures
}

// declareMetrics marks a line's measures as CloudWatch metrics. They have no dimensions, because CloudWatch charges for
// each combination. The ids are in the line itself.
func (h handler) declareMetrics(record *slog.Record) {
	var metrics []stackspec.Metric
	for _, m := range measuresOf(record) {
		metrics = append(metrics, m.metric)
	}
	if metrics != nil {
		directive := map[string]any{"Namespace": h.options.Namespace, "Dimensions": [][]string{{}}, "Metrics": metrics}
		record.AddAttrs(
			slog.Any("_aws", map[string]any{"Timestamp": record.Time.UnixMilli(), "CloudWatchMetrics": []any{directive}}),
		)
	}
}
