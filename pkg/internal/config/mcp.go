package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// The ways to reach an MCP server.
const (
	StreamableHTTP = "http"
	LegacySSE      = "sse"
	Stdio          = "stdio"
)

// MCPStartTimeout is how long a server that is a child process gets to start. npx and uvx may first download it.
const MCPStartTimeout = time.Minute

// mcpSeparator joins a server's name to its tool's.
const mcpSeparator = "__"

// MCPServer is a source of tools.
type MCPServer struct {
	Name string `json:"name"`
	Connection
	// Allow lists the tools to offer. Nil means all.
	Allow      []string `json:"allow,omitzero"`
	Disabled   bool     `json:"disabled,omitzero"`
	TrustHints bool     `json:"trust_hints,omitzero"`
	// ToolPolicy is for the tools that Tools does not name.
	ToolPolicy
	Tools map[string]ToolPolicy `json:"tools,omitempty"`
}

// Connection holds every setting that decides which server is reached.
type Connection struct {
	// Transport is empty if the server is tried as streamable HTTP, and then as legacy SSE.
	Transport string                  `json:"transport,omitzero"`
	URL       string                  `json:"url,omitzero"`
	Headers   map[string]secret.Value `json:"headers,omitempty"`
	Command   []string                `json:"command,omitempty"`
	Env       map[string]secret.Value `json:"env,omitempty"`
}

// Source is the name under which the server's tool list is stored. It depends only on the connection, so other changes
// to the config keep the list.
func (c Connection) Source() string {
	hash, _ := ids.HashJSON(c)
	return "mcp." + hash
}

var serverName = regexp.MustCompile(`^[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*$`)

func (c *Config) readMCPServer(name string, f field) {
	if !serverName.MatchString(name) || len(name) > 40 {
		f.fail("this name cannot start its tools' names; use 1 to 40 letters, digits, - or single _ between them")
	}
	server := MCPServer{Name: name, ToolPolicy: defaultToolPolicy}
	var overrides *field
	known := server.sharedKeys()
	maps.Copy(known, keys{
		"tenants":     c.restrict("mcp server", name),
		"url":         func(f field) { server.URL = f.url() },
		"transport":   func(f field) { server.Transport = f.oneOf("transport", StreamableHTTP, LegacySSE, Stdio) },
		"headers":     func(f field) { server.Headers = c.readHeaders(f, ForTool) },
		"command":     func(f field) { server.Command = f.texts() },
		"env":         func(f field) { server.Env = c.readEnv(f, ForTool) },
		"allow":       func(f field) { server.Allow = f.texts() },
		"disabled":    func(f field) { server.Disabled = f.boolean() },
		"trust_hints": func(f field) { server.TrustHints = f.boolean() },
		"tools":       func(f field) { overrides = &f },
	})
	problemsBefore := len(*f.problems)
	secretsBefore := len(c.Secrets)
	f.object(known)
	if len(*f.problems) == problemsBefore {
		server.checkConnection(f)
	}
	if server.Approval.Editable != nil {
		f.keyOrSelf("approval").fail("editable names one tool's arguments; move it under tools")
	}
	// A server that is switched off needs none of its secrets.
	if server.Disabled {
		c.Secrets = c.Secrets[:secretsBefore]
	}
	if overrides != nil {
		server.Tools = map[string]ToolPolicy{}
		overrides.entries(func(tool string, f field) {
			if bare, prefixed := strings.CutPrefix(tool, name+mcpSeparator); prefixed {
				f.fail("use the tool's name on its server, %q", bare)
			} else if server.Allow != nil && !slices.Contains(server.Allow, tool) {
				f.fail("allow leaves this tool out; add it there, or correct its name")
			}
			policy := server.ToolPolicy
			f.object(policy.keys())
			policy.Approval.Default = cmp.Or(policy.Approval.Default, server.Approval.Default)
			// A tool that sets allow for itself does not mean the server's approvers to apply.
			c.warnOfUnusedApprovers(policy, f)
			policy.Approval.Approvers = cmp.Or(policy.Approval.Approvers, server.Approval.Approvers)
			if err := policy.checkKeysAgree(); err != nil {
				f.fail("%s", err)
			}
			server.Tools[tool] = policy
		})
	}
	c.MCPServers[name] = server
}

func (c *Connection) checkConnection(f field) {
	switch isChild := len(c.Command) > 0; {
	case isChild == (c.URL != ""):
		f.fail("a server needs one way to be reached; give it either url: ... or command: [program, argument, ...]")
	case isChild && (c.Headers != nil || cmp.Or(c.Transport, Stdio) != Stdio):
		f.fail("a command is reached over stdio; remove headers and transport, and pass settings in env")
	case !isChild && (c.Env != nil || c.Transport == Stdio):
		f.fail("a URL is reached over HTTP; remove env and transport: stdio, and pass settings in headers")
	case isChild:
		c.Transport = Stdio
	}
}

// checkMCPNames refuses a tool whose name could be mistaken for an MCP server or one of its tools. It also
// refuses an agent with too many tools.
func (c *Config) checkMCPNames() (problems Problems) {
	for name, tool := range c.Tools {
		prefix, _, _ := strings.Cut(name, mcpSeparator)
		if _, taken := c.MCPServers[prefix]; taken {
			problems = append(
				problems,
				tool.Problem("the name %q belongs to an MCP server and its tools; rename this tool", prefix),
			)
		}
	}
	return problems
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// offeredName is what the model calls a tool. MCP allows names that model APIs do not.
func (s MCPServer) offeredName(remote string) string {
	name := s.Name + mcpSeparator + remote
	if toolName.MatchString(name) {
		return name
	}
	name = unsafeInName.ReplaceAllString(name, "_")
	return name[:min(len(name), 57)] + "_" + ids.Digest(remote)[:6]
}

// Tool applies the config's policy to a tool that the server lists. fallback is the agent's default verdict. It reports
// false if the server is disabled, or Allow leaves the tool out.
func (s MCPServer) Tool(listing Listing, fallback event.Verdict) (Tool, bool) {
	tool := Tool{ToolSpec: listing.ToolSpec, Kind: MCPTool, Server: s.Name, Remote: listing.Name, ToolPolicy: s.ToolPolicy}
	tool.Name = s.offeredName(listing.Name)
	if written, ok := s.Tools[listing.Name]; ok {
		tool.ToolPolicy = written
	} else if s.TrustHints {
		tool.Idempotent = tool.Idempotent || listing.Idempotent || listing.ReadOnly
		if listing.ReadOnly && cmp.Or(tool.Approval.Default, fallback) == event.Ask && s.Approval.Approvers <= 1 {
			tool.Approval.Default = event.Allow
		}
	}
	return tool, !s.Disabled && (s.Allow == nil || slices.Contains(s.Allow, listing.Name))
}

// Offered returns the listed tools that an agent gets, and those that are unusable or missing.
func (s MCPServer) Offered(listings []Listing, fallback event.Verdict) (tools []Tool, omitted []event.OmittedTools) {
	listed := map[string]bool{}
	for _, listing := range listings {
		tool, allowed := s.Tool(listing, fallback)
		if !allowed || listed[listing.Name] {
			continue
		}
		listed[listing.Name] = true
		// The server's rules are for all of its tools, and so may name arguments that only some have.
		hasOwnRules := !reflect.DeepEqual(tool.Approval.Rules, s.Approval.Rules)
		err := tool.checkAgainst(tool.Parameters, hasOwnRules)
		if listing.Unusable {
			err = errors.New("its input schema is not a JSON Schema of type object that stands alone, or is too complex")
		}
		if listing.NeedsTask {
			err = errors.New("its server runs it only as a task, which Turnbook does not ask for")
		}
		if err != nil {
			omitted = append(omitted, event.OmittedTools{Server: s.Name, Tool: listing.Name, Reason: err.Error()})
			continue
		}
		tools = append(tools, tool)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Allow, names(s.Tools))))) {
		if listed[name] {
			continue
		}
		warning := fmt.Sprintf("the config names a tool %q, which the server does not list", name)
		// The server may have renamed a tool that the config guards, which would leave it unguarded. With an allow
		// list, the new name is not offered at all.
		approval := s.Tools[name].Approval
		isGuarded := len(approval.Rules) > 0 || cmp.Or(approval.Default, event.Allow) != event.Allow ||
			s.Tools[name].HasTerms()
		if s.Allow == nil && isGuarded {
			warning += "; until that is corrected, the tools that it does not name ask for approval"
			s.askForUnnamed(tools, fallback)
		}
		omitted = append(omitted, event.OmittedTools{Server: s.Name, Tool: name, Reason: warning})
	}
	return tools, omitted
}

func (s MCPServer) askForUnnamed(tools []Tool, fallback event.Verdict) {
	for i, tool := range tools {
		if _, named := s.Tools[tool.Remote]; !named && cmp.Or(tool.Approval.Default, fallback) != event.Deny {
			tools[i].Approval.Default = event.Ask
		}
	}
}
