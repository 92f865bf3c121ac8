// Package config reads turnbook.yaml. docs/config.md describes the file.
package config

import (
	"time"

	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Config is a checked config file.
type Config struct {
	Providers  map[string]Provider
	Tools      map[string]Tool
	MCPServers map[string]MCPServer
	Agents     map[string]Agent
	Prices     map[string]usage.Price
	Notify     map[string]Target
	Schedules  map[string]Schedule
	Redact     Redaction
	Runtime    Runtime
	// Retention is how long an idle session is kept. 0 is for ever.
	Retention time.Duration
	// Origins are the web pages that may call the API.
	Origins   []string
	Telemetry Telemetry
	tenancy
	budgets budgets
	// Secrets lists every reference to a secret.
	Secrets []SecretUse
	// Warnings are about what is valid, but probably not what was meant.
	Warnings Problems
}

// MaxLease bounds Runtime.Lease.
const MaxLease = 5 * time.Minute

// Reader says which Lambda functions may read a secret.
type Reader string

// The readers.
const (
	ForProvider Reader = "providers"
	ForChild    Reader = "children"
	ForTool     Reader = "tools"
	ForNotify   Reader = "notify"
	ForTraces   Reader = "traces"
)

// SecretUse is one reference to a secret.
type SecretUse struct {
	Place
	Value  secret.Value
	Reader Reader
	// IsAddress means that the value must be a URL.
	IsAddress bool
	// Signs means that the value must be a Standard Webhooks secret.
	Signs bool
}

// AgentNames lists the agents in order.
func (c *Config) AgentNames() []string { return names(c.Agents) }
