// Package otlp exports the process's traces to a collector.
package otlp

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

// exportTimeout limits the time that a collector which is down can add to an invocation.
const exportTimeout = 2 * time.Second

const tracesPath = "/v1/traces"

// Start begins to trace, if the config or OpenTelemetry's own variables name a collector. flush sends what has ended.
func Start(ctx context.Context, settings config.Telemetry, secrets *secret.Resolver) (flush func(), _ error) {
	exporting := []otlptracehttp.Option{
		otlptracehttp.WithRetry(otlptracehttp.RetryConfig{}),
		otlptracehttp.WithTimeout(exportTimeout),
	}
	tracing := []trace.TracerProviderOption{trace.WithIDGenerator(telemetry.IDs{})}
	switch endpoint := strings.TrimSuffix(settings.TraceEndpoint, "/"); {
	case endpoint != "":
		client := &http.Client{
			Transport:     headerTransport{settings.TraceHeaders, secrets, outbound.NewTransport()},
			Timeout:       exportTimeout,
			CheckRedirect: outbound.NoRedirects,
		}
		exporting = append(
			exporting,
			otlptracehttp.WithEndpointURL(strings.TrimSuffix(endpoint, tracesPath)+tracesPath),
			otlptracehttp.WithHTTPClient(client),
		)
		tracing = append(tracing, trace.WithSampler(trace.ParentBased(trace.TraceIDRatioBased(settings.TraceShare))))
	case cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT"), os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")) == "",
		os.Getenv("OTEL_SDK_DISABLED") == "true":
		return func() {}, nil
	}
	exporter, err := otlptracehttp.New(ctx, exporting...)
	if err != nil {
		return nil, err
	}
	service, err := resource.New(
		ctx,
		resource.WithAttributes(attribute.String("service.name", "turnbook")),
		resource.WithFromEnv(),
	)
	if err != nil {
		return nil, err
	}
	provider := trace.NewTracerProvider(append(tracing, trace.WithBatcher(exporter), trace.WithResource(service))...)
	dropped := func(err error) { slog.Warn("traces were not exported", "error", err) }
	otel.SetErrorHandler(otel.ErrorHandlerFunc(dropped))
	otel.SetTracerProvider(provider)
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), exportTimeout)
		defer cancel()
		if err := provider.ForceFlush(ctx); err != nil {
			dropped(err)
		}
	}, nil
}

// headerTransport adds the configured headers. It resolves their secrets for each request, so that they can be rotated
// and never delay startup.
type headerTransport struct {
	headers map[string]secret.Value
	secrets *secret.Resolver
	next    http.RoundTripper
}

func (t headerTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	headers, _, err := t.secrets.ResolveAll(request.Context(), t.headers)
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	for name, value := range headers {
		request.Header.Set(name, value)
	}
	return t.next.RoundTrip(request)
}
