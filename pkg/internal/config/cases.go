package config

import (
	"encoding/json"
	"fmt"
	"maps"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// This file reads the files of turnbook test. docs/testing-agents.md describes them.

// CaseFile is a file of test cases.
type CaseFile struct {
	// MCPTools stands in for what each MCP server would list.
	MCPTools map[string][]Listing
	Cases    []Case
}

// Case is one session, with what must come of each turn.
type Case struct {
	Place
	Name, Agent, User string
	Metadata          event.Metadata
	Turns             []CaseTurn
}

// CaseTurn is one turn of a case.
type CaseTurn struct {
	Place
	Input     string
	Script    []ScriptedStep
	Results   []CaseResult
	Approvals []CaseApproval
	Expect    Expectations
}

// CallPattern matches the calls of a tool that have at least these arguments.
type CallPattern struct {
	Place
	Name      string
	Arguments json.RawMessage
}

// CaseResult is a stubbed result.
type CaseResult struct {
	CallPattern
	event.Result
	// Metadata, if set, is what the tool makes the session's.
	Metadata event.Metadata
}

// CaseApproval stands for a person's answer.
type CaseApproval struct {
	CallPattern
	Decision event.Verdict
	Reason   string
	// Edit has the arguments that the person changes.
	Edit json.RawMessage
}

// Expectations is what must come of a turn.
type Expectations struct {
	Called, NotCalled, Asked, Denied []CallPattern
	// Answer is a regular expression.
	Answer string
	Status string
}

// LoadCases reads a file of cases, and checks its names against the config. If it is wrong, the error is Problems.
func (c *Config) LoadCases(path string) (CaseFile, error) {
	file := CaseFile{MCPTools: map[string][]Listing{}}
	content, err := readFile(path)
	if err != nil {
		return file, fmt.Errorf("read the cases: %w", err)
	}
	top := Place{File: path, Line: 1}
	root, problem := parseYAML(top, content, "list some cases under cases")
	if root == nil {
		return file, Problems{problem}
	}
	var problems Problems
	field{top, root, &problems}.object(keys{
		"mcp_tools": func(f field) {
			f.entries(func(server string, f field) { file.MCPTools[server] = c.readListings(server, f) })
		},
		"cases": func(f field) {
			f.items(func(f field) { file.Cases = append(file.Cases, c.readCase(f)) })
			if len(f.node.Content) == 0 && f.node.Kind == yaml.SequenceNode {
				f.fail("there is no case; add one")
			}
		},
	}, "cases")
	return file, problems.OrNil()
}

func (c *Config) readListings(server string, f field) (listings []Listing) {
	if _, isDeclared := c.MCPServers[server]; !isDeclared {
		f.fail("the config has no MCP server %q; use a name under its mcp_servers", server)
	}
	f.items(func(f field) {
		listing := Listing{ToolSpec: ToolSpec{Parameters: json.RawMessage(`{"type":"object"}`)}}
		f.object(keys{
			"name":        func(f field) { listing.Name = f.text() },
			"description": func(f field) { listing.Description = f.text() },
			"parameters":  func(f field) { listing.Parameters = f.parameters() },
			"read_only":   func(f field) { listing.ReadOnly = f.boolean() },
		}, "name")
		listings = append(listings, listing)
	})
	return listings
}

func (c *Config) readCase(f field) Case {
	read := Case{Place: f.Place}
	known := keys{
		"name":     func(f field) { read.Name = f.text() },
		"agent":    func(f field) { read.Agent = f.oneOf("agent", c.AgentNames()...) },
		"user":     func(f field) { read.User = f.text() },
		"metadata": func(f field) { read.Metadata = f.metadata() },
	}
	required := []string{"name"}
	if len(c.Agents) == 1 {
		read.Agent = c.AgentNames()[0]
	} else {
		required = append(required, "agent")
	}
	if _, hasTurns := f.key("turns"); hasTurns {
		known["turns"] = func(f field) { read.Turns = f.caseTurns() }
	} else {
		read.Turns = []CaseTurn{{Place: f.Place}}
		maps.Copy(known, read.Turns[0].keys())
		required = append(required, "input", "expect")
	}
	f.object(known, required...)
	return read
}

func (f field) metadata() event.Metadata {
	metadata := event.Metadata{}
	f.entries(func(key string, f field) { metadata[key] = f.json() })
	return metadata
}

func (f field) caseTurns() (turns []CaseTurn) {
	f.items(func(f field) {
		turn := CaseTurn{Place: f.Place}
		f.object(turn.keys(), "input")
		turns = append(turns, turn)
	})
	if len(turns) == 0 {
		f.fail("there is no turn; add one")
	}
	return turns
}

func (t *CaseTurn) keys() keys {
	return keys{
		"input":  func(f field) { t.Input = f.text() },
		"script": func(f field) { t.Script = f.steps() },
		"results": func(f field) {
			f.items(func(f field) { t.Results = append(t.Results, f.caseResult()) })
		},
		"approvals": func(f field) {
			f.items(func(f field) { t.Approvals = append(t.Approvals, f.caseApproval()) })
		},
		"expect": func(f field) {
			f.object(keys{
				"called":     func(f field) { t.Expect.Called = f.callPatterns() },
				"not_called": func(f field) { t.Expect.NotCalled = f.callPatterns() },
				"asked":      func(f field) { t.Expect.Asked = f.callPatterns() },
				"denied":     func(f field) { t.Expect.Denied = f.callPatterns() },
				"answer":     func(f field) { t.Expect.Answer = f.expression() },
				"status":     func(f field) { t.Expect.Status = f.oneOf("status", "completed", "failed") },
			})
		},
	}
}

// callPattern reads a mapping that has a pattern's keys among others.
func (f field) callPattern(others keys, required ...string) CallPattern {
	pattern := CallPattern{Place: f.Place}
	others["name"] = func(f field) { pattern.Name = f.text() }
	others["arguments"] = func(f field) { pattern.Arguments = f.arguments() }
	f.object(others, append(required, "name")...)
	return pattern
}

func (f field) arguments() json.RawMessage {
	if f.node.Kind != yaml.MappingNode {
		f.fail("expected arguments by name, such as {amount: 5}")
	}
	return f.json()
}

// callPatterns also takes a tool's name alone.
func (f field) callPatterns() (patterns []CallPattern) {
	f.items(func(f field) {
		if f.node.Kind == yaml.ScalarNode {
			patterns = append(patterns, CallPattern{Place: f.Place, Name: f.text()})
		} else {
			patterns = append(patterns, f.callPattern(keys{}))
		}
	})
	return patterns
}

func (f field) caseResult() CaseResult {
	result := CaseResult{Result: event.Result{Outcome: event.OutcomeOK}}
	result.CallPattern = f.callPattern(keys{
		"outcome":  func(f field) { result.Outcome = event.Outcome(f.oneOf("outcome", "ok", "error", "unknown")) },
		"metadata": func(f field) { result.Metadata = f.metadata() },
		"output": func(f field) {
			result.Output = f.node.Value
			if f.node.Kind != yaml.ScalarNode {
				result.Output = string(f.json())
			}
		},
	})
	return result
}

func (f field) caseApproval() (approval CaseApproval) {
	approval.CallPattern = f.callPattern(keys{
		"decision": func(f field) { approval.Decision = event.Verdict(f.oneOf("decision", "allow", "deny")) },
		"reason":   func(f field) { approval.Reason = f.text() },
		"edit":     func(f field) { approval.Edit = f.arguments() },
	}, "decision")
	return approval
}
