package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// Provider is an account with a service that runs agents, or a program that does.
type Provider struct {
	Kind string `json:"kind"`
	// BaseURL is an address, or a reference to one.
	BaseURL secret.Value `json:"base_url,omitzero"`
	APIKey  secret.Value `json:"api_key"`
	// OmitItemIDs is for Responses hosts that refuse the ids of replayed items.
	OmitItemIDs bool                    `json:"omit_item_ids,omitzero"`
	Child       Child                   `json:"child,omitzero"`
	Headers     map[string]secret.Value `json:"headers,omitempty"`
	// AWS is set for Bedrock.
	AWS AWS `json:"aws,omitzero"`
	// IdleTimeout is how long a model call may be silent. It is 0 for the default.
	IdleTimeout time.Duration `json:"idle_timeout,omitzero"`
	// Script is set for the kind script.
	Script []ScriptedReply `json:"script,omitempty"`
	// LimitedAs is its name if it has limits, so that a turn can find the present ones.
	LimitedAs string `json:"limited_as,omitzero"`

	// The rest is not part of what a turn pins.
	Name      string    `json:"-"`
	MayBypass []string  `json:"-"`
	RateLimit RateLimit `json:"-"`
	// AllowParams are the params that an agent made through the API may set.
	AllowParams []string `json:"-"`
	// SessionServers are the MCP servers that a session may add, and Settable the config options that it may set.
	SessionServers, Settable []string `json:"-"`
	Place                    `json:"-"`
}

// Child is how a provider's program is run.
type Child struct {
	Command      []string                `json:"command"`
	Env          map[string]secret.Value `json:"env,omitempty"`
	StartTimeout time.Duration           `json:"start_timeout"`
	IdleTimeout  time.Duration           `json:"idle_timeout"`

	// For Copilot: GitHubToken, or else the kind of API at BaseURL.
	GitHubToken     secret.Value `json:"github_token,omitzero"`
	API             string       `json:"api,omitzero"`
	MaxPromptTokens int          `json:"max_prompt_tokens,omitzero"`

	// For ACP: Directories are where a session may work. SlashCommands are the agent's commands that input may use.
	Directories   []string `json:"directories,omitempty"`
	SlashCommands []string `json:"slash_commands,omitempty"`
	// Usage is what an ACP agent's token counts cover: UsagePerTurn or UsageCumulative. It is empty unless declared.
	Usage string `json:"usage,omitzero"`
}

// What an ACP agent's token counts may cover.
const (
	UsagePerTurn    = "per_turn"
	UsageCumulative = "cumulative"
)

// identity is the provider without the keys that change nothing about who answers.
func (p Provider) identity() Provider {
	p.IdleTimeout = 0
	p.LimitedAs = ""
	return p
}

// Source is the name under which the provider's health is stored.
func (p Provider) Source() string {
	hash, _ := ids.HashJSON(p.identity())
	return ProviderSource + hash
}

// CheckSource is the name under which the last check of a provider that is a service is stored.
func (p Provider) CheckSource() string { return ServiceSource + p.Source() }

// What those names start with.
const (
	ProviderSource = "provider."
	ServiceSource  = "service."
)

func (c *Config) readProvider(name string, f field) {
	provider := Provider{Name: name, Place: f.Place}
	reader := ForProvider
	// The allowed keys depend on the kind, so find that first. Problems are reported by the second pass.
	kind, hasKind := f.key("kind")
	if hasKind {
		provider.Kind = kind.node.Value
	}
	known := keys{
		"kind":    func(f field) { f.oneOf("provider kind", names(kinds)...) },
		"tenants": c.restrict("provider", name),
		"limits": func(f field) {
			provider.RateLimit = readRateLimit(f)
			provider.LimitedAs = name
		},
	}
	if _, exists := kinds[provider.Kind]; !exists && provider.Kind != "" {
		known["kind"](kind)
		c.Providers[name] = provider
		return
	}
	if provider.Kind == Script {
		known["replies"] = func(f field) { provider.Script = f.replies() }
		f.object(known, "kind", "replies")
		c.Providers[name] = provider
		return
	}
	if provider.Capabilities().Child {
		reader = ForChild
		maps.Copy(known, c.childKeys(&provider))
	} else {
		known["omit_item_ids"] = func(f field) { provider.OmitItemIDs = f.boolean() }
	}
	if provider.Kind != ACP {
		known["base_url"] = func(f field) { provider.BaseURL = c.readAddress(f, reader) }
		known["headers"] = func(f field) { provider.Headers = c.readHeaders(f, reader) }
		known["api_key"] = func(f field) { provider.APIKey = c.readSecret(f, reader) }
		known["bypass_gate"] = func(f field) {
			f.items(func(f field) {
				provider.MayBypass = append(provider.MayBypass, f.oneOf("bypass", builtinTools, directMCP, environment, subagents))
			})
		}
	}
	if !provider.runsItsOwnLoop() {
		known["aws"] = func(f field) { provider.AWS = readAWS(f) }
		known["idle_timeout"] = func(f field) { provider.IdleTimeout = f.duration(100*time.Millisecond, day) }
		known["allow_params"] = func(f field) { provider.AllowParams = f.texts() }
	}
	f.object(known, "kind")
	if f.node.Kind == yaml.MappingNode {
		if err := provider.complete(); err != nil {
			f.fail("%s", err)
		}
	}
	c.warnAbout(provider)
	c.Providers[name] = provider
}

func (c *Config) childKeys(provider *Provider) keys {
	child := &provider.Child
	child.StartTimeout = 30 * time.Second
	child.IdleTimeout = 5 * time.Minute
	known := keys{
		"command":       func(f field) { child.Command = f.texts() },
		"env":           func(f field) { child.Env = c.readEnv(f, ForChild) },
		"start_timeout": func(f field) { child.StartTimeout = f.duration(time.Second, 5*time.Minute) },
		"idle_timeout":  func(f field) { child.IdleTimeout = f.duration(0, day) },
	}
	if provider.Kind == Copilot {
		child.Command = []string{"copilot-runtime"}
		known["github_token"] = func(f field) { child.GitHubToken = c.readSecret(f, ForChild) }
		known["api"] = func(f field) { child.API = f.oneOf("api", OpenAIChat, OpenAIResponses, AnthropicMessages) }
		known["max_prompt_tokens"] = func(f field) { child.MaxPromptTokens = f.count(1000, 100_000_000) }
		return known
	}
	known["mcp_servers"] = func(f field) { provider.SessionServers = f.texts() }
	known["slash_commands"] = func(f field) {
		f.items(func(f field) { child.SlashCommands = append(child.SlashCommands, strings.TrimPrefix(f.text(), "/")) })
	}
	known["usage"] = func(f field) { child.Usage = f.oneOf("usage", UsagePerTurn, UsageCumulative) }
	known["settable_options"] = func(f field) { provider.Settable = f.texts() }
	known["directories"] = func(f field) {
		f.items(func(f field) {
			child.Directories = append(child.Directories, filepath.Clean(f.text()))
			if !filepath.IsAbs(f.node.Value) {
				f.fail("this is not an absolute path; write it in full, without ~")
			}
		})
	}
	return known
}

// complete adds the defaults that depend on other keys, and refuses keys that do not go together.
func (p *Provider) complete() error {
	child := &p.Child
	switch onGitHub := child.GitHubToken != ""; {
	case p.Capabilities().Child && (len(child.Command) == 0 || child.Command[0] == ""):
		return errors.New("command is missing; add it, as in [program, argument]")
	case p.Kind == ACP:
	case p.Kind == Copilot && onGitHub == (p.BaseURL != ""):
		return errors.New("give it either a github_token for GitHub's models, or the base_url of your own endpoint")
	case onGitHub && (p.APIKey != "" || child.API != "" || child.MaxPromptTokens > 0 || len(p.Headers) > 0):
		return errors.New(
			"api, api_key and max_prompt_tokens are for an endpoint of your own, and so are headers; " +
				"remove them, or use base_url",
		)
	case p.Kind == Copilot && !onGitHub:
		child.API = cmp.Or(child.API, OpenAIChat)
	case p.Kind == BedrockConverse && !p.OnBedrock():
		return errors.New("aws is missing; add it, as in aws: {region: us-east-1}")
	case p.OnBedrock():
	// A server of one's own, such as Ollama, may need no key.
	case !onGitHub && p.APIKey == "" && p.BaseURL == "" && len(p.Headers) == 0:
		return errors.New("api_key is missing; add it")
	}
	return nil
}

func (c *Config) checkSessionServers() (problems Problems) {
	for _, provider := range c.Providers {
		for _, name := range provider.SessionServers {
			if _, declared := c.MCPServers[name]; !declared {
				problems = append(problems, provider.Problem("there is no MCP server %q; declare it under mcp_servers", name))
			}
		}
	}
	return problems
}

// CheckCommands reports the providers' programs that this machine does not have.
func (c *Config) CheckCommands() error {
	var problems Problems
	for _, provider := range c.Providers {
		if command := provider.Child.Command; command != nil {
			if _, err := exec.LookPath(command[0]); err != nil {
				problems = append(problems, provider.Problem("%s", MissingCommand(command[0])))
			}
		}
	}
	return problems.OrNil()
}

// MissingCommand says what to do about a program that cannot be started.
func MissingCommand(program string) string {
	return fmt.Sprintf(
		"the program %q was not found, or may not be run; install it, or give its path as the first item of command",
		program,
	)
}

// UsesChildren reports whether any provider is a child process.
func (c *Config) UsesChildren() bool {
	return slices.ContainsFunc(
		names(c.Providers),
		func(name string) bool { return c.Providers[name].Capabilities().Child },
	)
}
