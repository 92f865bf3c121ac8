package telemetry

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// ParentHeader names the header, and the SQS message attribute, that carries a trace.
const ParentHeader = "traceparent"

func tracer() trace.Tracer {
	return otel.Tracer("github.com/turnbook/turnbook", trace.WithSchemaURL(semconv.SchemaURL))
}

// Continue returns a context within the span that a traceparent names. If that is empty or malformed, there is none.
func Continue(ctx context.Context, traceparent string) context.Context {
	return propagation.TraceContext{}.Extract(
		trace.ContextWithSpan(ctx, noop.Span{}),
		propagation.MapCarrier{ParentHeader: traceparent},
	)
}

// Propagate lets the receiver of a request continue ctx's trace.
func Propagate(ctx context.Context, header http.Header) {
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(header))
}

func traceparent(ctx context.Context) string {
	header := http.Header{}
	Propagate(ctx, header)
	return header.Get(ParentHeader)
}

// PlanTurnSpan decides whether a new turn is traced, and chooses its span's ids. Whichever process ends the turn
// exports that span.
func PlanTurnSpan(ctx context.Context, agent config.Agent) session.Span {
	planned, span := tracer().Start(ctx, "")
	if !span.IsRecording() {
		return session.Span{}
	}
	return session.Span{
		Own:      traceparent(planned),
		Caller:   traceparent(ctx),
		Provider: providerName(agent),
		Model:    agent.Model,
	}
}

type plannedKey struct{}

// IDs generates trace and span ids. A turn's span gets the ids that PlanTurnSpan chose, and other spans get random
// ones.
type IDs struct{}

// NewIDs is for a span with no parent.
func (ids IDs) NewIDs(ctx context.Context) (id trace.TraceID, _ trace.SpanID) {
	if planned, ok := ctx.Value(plannedKey{}).(trace.SpanContext); ok {
		return planned.TraceID(), planned.SpanID()
	}
	_, _ = rand.Read(id[:])
	return id, ids.NewSpanID(ctx, id)
}

// NewSpanID is for a span with a parent.
func (IDs) NewSpanID(ctx context.Context, _ trace.TraceID) (id trace.SpanID) {
	if planned, ok := ctx.Value(plannedKey{}).(trace.SpanContext); ok {
		return planned.SpanID()
	}
	_, _ = rand.Read(id[:])
	return id
}

func endTurnSpan(ctx context.Context, head session.Head, turn *session.Turn) context.Context {
	own := Continue(ctx, turn.Span.Own)
	if turn.Span.Own == "" {
		return own
	}
	planned := context.WithValue(Continue(ctx, turn.Span.Caller), plannedKey{}, trace.SpanContextFromContext(own))
	_, span := tracer().Start(
		planned,
		"invoke_agent "+head.Agent,
		trace.WithTimestamp(turn.CreatedAt),
		trace.WithAttributes(
			semconv.GenAIOperationNameInvokeAgent,
			semconv.GenAIAgentName(head.Agent),
			semconv.GenAIConversationID(head.Ref.ID),
			semconv.GenAIProviderNameKey.String(turn.Span.Provider),
			semconv.GenAIRequestModel(turn.Span.Model),
			semconv.GenAIResponseFinishReasons(turn.StopReason),
			attribute.String("turnbook.tenant", head.Ref.Tenant),
			attribute.String("turnbook.turn.id", turn.ID),
			attribute.String("turnbook.usage.status", string(turn.Usage().Status)),
		),
	)
	Span{span}.Used(turn.Origin.Model, turn.Spent.Tokens)
	Span{span}.End(cmp.Or(turn.Error, &event.Failure{}).Code)
	return own
}

// Span is one worker's part of a turn. It does nothing if the turn is not traced.
type Span struct{ span trace.Span }

func start(
	ctx context.Context,
	turnSpan, name string,
	kind trace.SpanKind,
	attributes ...attribute.KeyValue,
) (context.Context, Span) {
	if turnSpan == "" {
		return ctx, Span{noop.Span{}}
	}
	ctx, span := tracer().Start(
		Continue(ctx, turnSpan),
		strings.TrimSpace(name),
		trace.WithSpanKind(kind),
		trace.WithAttributes(attributes...),
	)
	return ctx, Span{span}
}

// StartHop starts the span of one model call in our own loop, or of one worker's part of a turn that the provider runs.
func StartHop(ctx context.Context, head *session.Head, agent *config.Agent) (context.Context, Span) {
	operation := semconv.GenAIOperationNameChat
	subject := agent.Model
	if pin := head.Active.Pin; pin.Mode != session.OwnLoop {
		operation = semconv.GenAIOperationNameInvokeAgent
		subject = agent.Name
	}
	return start(
		ctx,
		head.Active.Span,
		operation.Value.AsString()+" "+subject,
		trace.SpanKindClient,
		operation,
		semconv.GenAIProviderNameKey.String(providerName(*agent)),
		semconv.GenAIRequestModel(agent.Model),
		semconv.GenAIConversationID(head.Ref.ID),
	)
}

// StartTool begins an attempt at a call.
func StartTool(ctx context.Context, head session.Head, call session.Call) (context.Context, Span) {
	return start(
		ctx,
		head.Active.Span,
		"execute_tool "+call.Name,
		trace.SpanKindInternal,
		semconv.GenAIOperationNameExecuteTool,
		semconv.GenAIToolName(call.Name),
		semconv.GenAIToolCallID(call.ID),
		semconv.GenAIToolType("function"),
	)
}

// StartFollowUp starts the span of a turn's background work, such as reading late usage or sending a notification.
func StartFollowUp(ctx context.Context, turnSpan, name string) (context.Context, Span) {
	return start(ctx, turnSpan, name, trace.SpanKindClient)
}

// Used records the model that answered, and the token counts that are known. OpenTelemetry's conventions count cached
// tokens as input too.
func (s Span) Used(model string, tokens usage.Tokens) {
	if model != "" {
		s.span.SetAttributes(semconv.GenAIResponseModel(model))
	}
	if tokens.Input != nil {
		tokens.Input = new(tokens.AllInput())
	}
	for key, count := range map[attribute.Key]*int64{
		semconv.GenAIUsageInputTokensKey:              tokens.Input,
		semconv.GenAIUsageOutputTokensKey:             tokens.Output,
		semconv.GenAIUsageCacheReadInputTokensKey:     tokens.CacheRead,
		semconv.GenAIUsageCacheCreationInputTokensKey: tokens.CacheWrite,
		semconv.GenAIUsageReasoningOutputTokensKey:    tokens.Reasoning,
	} {
		if count != nil {
			s.span.SetAttributes(key.Int64(*count))
		}
	}
}

// End ends the span, as a failure if given a code.
func (s Span) End(errorCode string) {
	if errorCode != "" {
		s.span.SetAttributes(semconv.ErrorTypeKey.String(errorCode))
		s.span.SetStatus(codes.Error, errorCode)
	}
	s.span.End()
}

func providerName(agent config.Agent) string {
	if agent.Provider.OnBedrock() {
		return semconv.GenAIProviderNameAWSBedrock.Value.AsString()
	}
	vendor, _, _ := strings.Cut(agent.Provider.Kind, "-")
	return vendor
}
