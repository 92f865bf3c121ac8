// Package cases runs users' test cases in a sandbox.
package cases

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/sandbox"
	"github.com/turnbook/turnbook/pkg/internal/schema"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/gate"
)

// Result is how a case went. It has passed if there are no failures.
type Result struct {
	config.Case
	Failures config.Problems
	Took     time.Duration
}

// Run runs one case. Each has a sandbox of its own, so that no limit or dedupe key carries over.
func Run(ctx context.Context, c config.Case, options sandbox.Options) Result {
	began := time.Now()
	failures, err := run(ctx, c, options)
	if err != nil {
		failures = append(failures, c.Problem("%s", err))
	}
	return Result{Case: c, Failures: failures, Took: time.Since(began)}
}

func run(ctx context.Context, c config.Case, options sandbox.Options) (_ config.Problems, err error) {
	if options.Config.Agents[c.Agent].MayActUnseen() && !options.IsScripted {
		return nil, fmt.Errorf("agent %q can act outside the gate, where a test cannot stop it; leave out --live", c.Agent)
	}
	box, err := sandbox.Open(ctx, options)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, box.Close()) }()
	agent, err := box.Agent(ctx, c.Agent)
	if err != nil {
		return nil, err
	}
	if mistakes := checkCase(c, agent); mistakes != nil {
		return mistakes, nil
	}
	opened := event.SessionOpened{Agent: c.Agent, User: c.User, Details: event.Details{Metadata: c.Metadata}}
	played, err := box.OpenSession(ctx, "test", opened, nil)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, played.End(ctx)) }()
	for _, turn := range c.Turns {
		outcome, err := played.Play(ctx, sandbox.Turn{
			Request: session.TurnRequest{Input: []event.Part{{Type: event.TextPart, Text: turn.Input}}},
			Script:  turn.Script,
			Answer:  (&stubs{CaseTurn: turn, used: map[config.Place]bool{}}).answer,
		})
		if err != nil {
			return nil, err
		}
		if failures := checkTurn(turn, outcome); failures != nil {
			return failures, nil
		}
	}
	return nil, nil
}

// checkCase refuses a call that does not fit the agent's tools. A not_called with one could never fail.
func checkCase(c config.Case, agent config.Agent) (mistakes config.Problems) {
	for _, turn := range c.Turns {
		if agent.Provider.Kind == config.Script && turn.Script == nil && agent.Provider.Script == nil {
			mistakes = append(mistakes, turn.Problem("there is no script; add one, or ask the real model with --live"))
		}
		for _, pattern := range slices.Concat(turn.Expect.Called, turn.Expect.NotCalled, turn.Expect.Asked) {
			if err := checkPattern(pattern, agent); err != nil {
				mistakes = append(mistakes, pattern.Problem("%s", err))
			}
		}
	}
	return mistakes
}

func checkPattern(pattern config.CallPattern, agent config.Agent) error {
	tool, has := agent.Tool(pattern.Name)
	if !has {
		return fmt.Errorf("agent %q has no tool %q; correct the name, or list an MCP server's tools under mcp_tools",
			agent.Name, pattern.Name)
	}
	// A pattern has only some of the arguments, so only what the schema says of each one applies.
	var each struct {
		Properties  json.RawMessage `json:"properties"`
		Defs        json.RawMessage `json:"$defs,omitempty"`
		Definitions json.RawMessage `json:"definitions,omitempty"`
		TakesOthers bool            `json:"additionalProperties"`
	}
	_ = json.Unmarshal(tool.Parameters, &each)
	document, _ := json.Marshal(each)
	compiled, err := schema.CompileForeign(document)
	if pattern.Arguments == nil || len(each.Properties) <= len("{}") || err != nil {
		return nil //nolint:nilerr // Such a schema says nothing that can be checked here.
	}
	if err := compiled.Check(pattern.Arguments); err != nil {
		return fmt.Errorf("no call of %s has such arguments; correct them: %w", pattern.Name, err)
	}
	return nil
}

func matches(pattern config.CallPattern, name string, arguments json.RawMessage) bool {
	return pattern.Name == name && gate.HasArguments(arguments, pattern.Arguments)
}

// stubs answers one turn's calls.
type stubs struct {
	config.CaseTurn
	used map[config.Place]bool
}

// pick returns the index of the first pattern that matches and has not been used, or else of the last that matches.
func (s *stubs) pick(count int, patternAt func(int) config.CallPattern, name string, arguments json.RawMessage) int {
	found := -1
	for i := range count {
		pattern := patternAt(i)
		if !matches(pattern, name, arguments) {
			continue
		}
		found = i
		if !s.used[pattern.Place] {
			s.used[pattern.Place] = true
			break
		}
	}
	return found
}

func (s *stubs) answer(call event.ToolRequested) (answer sandbox.Answer) {
	arguments := call.Arguments
	approvalAt := func(i int) config.CallPattern { return s.Approvals[i].CallPattern }
	if i := s.pick(len(s.Approvals), approvalAt, call.Name, arguments); i >= 0 {
		answer.Decision = s.Approvals[i].Decision
		answer.Reason = s.Approvals[i].Reason
		if edit := s.Approvals[i].Edit; edit != nil {
			arguments = withEdit(arguments, edit)
			answer.Edit = arguments
		}
	}
	resultAt := func(i int) config.CallPattern { return s.Results[i].CallPattern }
	if i := s.pick(len(s.Results), resultAt, call.Name, arguments); i >= 0 {
		answer.Result = &s.Results[i].Result
		answer.Metadata = s.Results[i].Metadata
	}
	return answer
}

func withEdit(arguments, edit json.RawMessage) json.RawMessage {
	all, changed := map[string]json.RawMessage{}, map[string]json.RawMessage{}
	_ = json.Unmarshal(arguments, &all)
	_ = json.Unmarshal(edit, &changed)
	maps.Copy(all, changed)
	edited, _ := plainjson.Marshal(all)
	return edited
}
