package config

import "github.com/turnbook/turnbook/pkg/internal/secret"

// Telemetry is what is logged and traced.
type Telemetry struct {
	// Wire logs outgoing requests and their responses, including their content.
	Wire bool
	// TraceEndpoint is an OTLP/HTTP collector's base URL.
	TraceEndpoint string
	TraceHeaders  map[string]secret.Value
	// TraceShare is the share of turns that are traced, where the caller has not decided.
	TraceShare float64
}

func (c *Config) readLog(f field) {
	f.object(keys{"wire": func(f field) { c.Telemetry.Wire = f.boolean() }})
}

func (c *Config) readTraces(f field) {
	c.Telemetry.TraceShare = 1
	f.object(keys{
		"endpoint": func(f field) { c.Telemetry.TraceEndpoint = f.url() },
		"headers":  func(f field) { c.Telemetry.TraceHeaders = c.readHeaders(f, ForTraces) },
		"sample": func(f field) {
			c.Telemetry.TraceShare = f.decimal("a share; write it").InexactFloat64()
			if c.Telemetry.TraceShare > 1 {
				f.fail("%s is out of range; use 0 to 1", f.node.Value)
			}
		},
	}, "endpoint")
}
