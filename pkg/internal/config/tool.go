package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schema"
)

// ToolSpec is what a model is told about a tool.
type ToolSpec struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
}

// Listing is a tool as its source describes it.
type Listing struct {
	ToolSpec
	// ReadOnly and Idempotent are an MCP server's own hints.
	ReadOnly   bool `json:"read_only,omitzero"`
	Idempotent bool `json:"idempotent,omitzero"`
	// Unusable means that the gate cannot check arguments against Parameters.
	Unusable bool `json:"unusable,omitzero"`
	// NeedsTask means that an MCP server runs the tool only as a task.
	NeedsTask bool `json:"needs_task,omitzero"`
}

// ToolKind is how a tool runs.
type ToolKind string

// The kinds of tool.
const (
	HTTPTool   ToolKind = "http"
	LambdaTool ToolKind = "lambda"
	ClientTool ToolKind = "client"
	GoTool     ToolKind = "go"
	MCPTool    ToolKind = "mcp"
	AgentTool  ToolKind = "agent"
	TimerTool  ToolKind = "timer"
)

// Tool is something that an agent may call.
type Tool struct {
	ToolSpec
	ToolPolicy
	Kind ToolKind   `json:"kind"`
	HTTP HTTPTarget `json:"http,omitzero"`
	// Check, if it has a URL, is asked how a call ended whose outcome is unknown.
	Check HTTPTarget `json:"check,omitzero"`
	// Function is a Lambda function's name or ARN.
	Function string `json:"function,omitzero"`
	// Agent is the agent that answers the calls of an AgentTool.
	Agent string `json:"agent,omitzero"`
	// Server is one of the agent's MCP servers, and Remote the tool's name there.
	Server        string        `json:"server,omitzero"`
	Remote        string        `json:"remote,omitzero"`
	Async         bool          `json:"async,omitzero"`
	ResultTimeout time.Duration `json:"result_timeout,omitzero"`
	// HashAsFloats makes the fingerprint read the schema's numbers as floats. It is set for a front end's tool, if that
	// makes a difference.
	HashAsFloats bool `json:"hash_as_floats,omitzero"`

	Place `json:"-"`
}

var (
	toolName     = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	functionName = regexp.MustCompile(
		`^(arn:aws[a-z-]*:lambda:[a-z0-9-]+:\d{12}:function:)?[A-Za-z0-9_-]{1,64}(:(\$LATEST|[A-Za-z0-9_-]+))?$`,
	)
)

const badToolName = "models cannot call a tool of this name; use 1 to 64 letters, digits, _ or -"

func (c *Config) readTool(name string, f field) {
	if !toolName.MatchString(name) {
		f.fail(badToolName)
	}
	tool := Tool{ToolSpec: ToolSpec{Name: name}, ToolPolicy: defaultToolPolicy, Place: f.Place}
	kindsGiven := 0
	runsAs := func(kind ToolKind, chosen bool) {
		if chosen {
			tool.Kind = kind
			kindsGiven++
		}
	}
	known := tool.keys()
	maps.Copy(known, keys{
		"tenants":        c.restrict("tool", name),
		"description":    func(f field) { tool.Description = f.text() },
		"parameters":     func(f field) { tool.Parameters = f.parameters() },
		"async":          func(f field) { tool.Async = f.boolean() },
		"result_timeout": func(f field) { tool.ResultTimeout = f.duration(time.Second, 365*day) },
		"client":         func(f field) { runsAs(ClientTool, f.boolean()) },
		"go":             func(f field) { runsAs(GoTool, f.boolean()) },
		"timer":          func(f field) { runsAs(TimerTool, f.boolean()) },
		"agent": func(f field) {
			runsAs(AgentTool, true)
			tool.Agent = f.text()
		},
		"http": func(f field) {
			runsAs(HTTPTool, true)
			tool.HTTP = c.readHTTPTarget(f)
		},
		"check": func(f field) { f.object(c.targetKeys(&tool.Check), "url") },
		"lambda": func(f field) {
			runsAs(LambdaTool, true)
			f.object(
				keys{"function": func(f field) { tool.Function = f.matching(functionName, "a Lambda function's ARN or name") }},
				"function",
			)
		},
	})
	f.object(known)
	if kindsGiven != 1 {
		f.fail(
			"a tool needs one way to run; give it one of http: {url: ...}, lambda: {function: ...}, client: true, " +
				"go: true, agent: NAME or timer: true",
		)
	}
	if tool.IsBuiltin() {
		tool.completeBuiltin(f)
	}
	if err := tool.complete(); err != nil {
		f.fail("%s", err)
	}
	c.completeHTTP(&tool, f)
	c.warnOfUnusedApprovers(tool.ToolPolicy, f)
	c.Tools[name] = tool
}

// CheckTool reads one tool's keys, as a file's would be read.
func CheckTool(name string, keys *yaml.Node) error {
	var problems Problems
	scratch := &Config{Tools: map[string]Tool{}}
	scratch.readTool(name, field{node: keys, problems: &problems})
	if len(problems) > 0 {
		return errors.New(strings.TrimPrefix(problems[0].Path+": "+problems[0].Message, ": "))
	}
	return nil
}

// complete adds the defaults that depend on other keys, and refuses keys that do not go together.
func (t *Tool) complete() error {
	switch {
	case t.Kind == ClientTool && (t.Async || t.Idempotent):
		//nolint:staticcheck // The message starts with a name.
		return errors.New("Turnbook does not call a client tool, so it cannot be async or idempotent; remove that key")
	case t.Kind == ClientTool && t.Check.URL != "":
		return errors.New("a client tool posts its own result, so it takes no check; remove that key")
	case t.ResultTimeout > 0 && !t.Async && t.Kind != ClientTool:
		return errors.New("only an async or a client tool waits for its result; set async: true, or use timeout")
	case t.Kind == GoTool && t.Parameters != nil:
		return errors.New("a Go tool's parameters come from its type; remove them here")
	case t.Async:
		t.ResultTimeout = cmp.Or(t.ResultTimeout, day)
	}
	if err := t.checkKeysAgree(); err != nil || t.Kind == GoTool {
		return err
	}
	if t.Parameters == nil {
		t.Parameters = json.RawMessage(`{"properties":{},"type":"object"}`)
	}
	return t.checkAgainst(t.Parameters, true)
}

// Compiled fills in a Go tool's description and parameters from the tools that are compiled into the tool worker.
func (t Tool) Compiled(listings []Listing) (Tool, error) {
	i := slices.IndexFunc(listings, func(listing Listing) bool { return listing.Name == t.Name })
	if i < 0 {
		return t, fmt.Errorf(
			"no Go tool %q is compiled in; pass it to cli.Main, or on AWS to the tool function's Start",
			t.Name,
		)
	}
	t.Description = cmp.Or(t.Description, listings[i].Description)
	t.Parameters = listings[i].Parameters
	return t, t.checkAgainst(t.Parameters, true)
}

// FrontTool checks a client tool that a front end declares. Turnbook calls no address for it, so the operator need not
// declare it.
func FrontTool(offer ToolSpec) (Tool, error) {
	if !toolName.MatchString(offer.Name) {
		return Tool{}, errors.New(badToolName)
	}
	tool := Tool{ToolSpec: offer, ToolPolicy: defaultToolPolicy, Kind: ClientTool}
	var err error
	tool.Parameters, err = frontParameters(offer.Parameters)
	if err != nil {
		return Tool{}, err
	}
	tool.HashAsFloats = !bytes.Equal(sortedSchema(tool.Parameters, true), sortedSchema(tool.Parameters, false))
	err = tool.complete()
	return tool, err
}

// frontParameters checks a front end's schema, and adds the type and the properties if it lacks them.
func frontParameters(given json.RawMessage) (json.RawMessage, error) {
	if len(given) == 0 || string(given) == "null" {
		return nil, nil
	}
	decoded, _ := plainjson.Decode(given)
	described, isObject := decoded.(*plainjson.Object)
	if !isObject || described.Has("type") && described.Get("type") != "object" {
		return nil, errors.New("a tool's parameters are a JSON Schema of type object")
	}
	whole := &plainjson.Object{}
	if !described.Has("properties") {
		whole.Set("properties", &plainjson.Object{})
	}
	for keyword, value := range described.All() {
		whole.Set(keyword, value)
	}
	whole.Set("type", "object")
	parameters := plainjson.Encode(whole)
	if _, err := schema.Compile(parameters); err != nil {
		return nil, fmt.Errorf("its parameters are not a valid JSON Schema: %w", err)
	}
	return parameters, nil
}

// ReservesName reports whether a name is that of one of the agent's tools, or could belong to one of its MCP servers.
func (a Agent) ReservesName(name string) bool {
	prefix, _, _ := strings.Cut(name, mcpSeparator)
	_, isTool := a.Tool(name)
	_, isServerPrefix := a.Server(prefix)
	return isTool || isServerPrefix
}

// WithFrontTools adds a front end's tools. It skips those whose names the agent reserves.
func (a Agent) WithFrontTools(tools []Tool) Agent {
	a.Tools = slices.Clip(a.Tools)
	for _, tool := range tools {
		if !a.ReservesName(tool.Name) {
			a.Tools = append(a.Tools, tool)
		}
	}
	return a
}
