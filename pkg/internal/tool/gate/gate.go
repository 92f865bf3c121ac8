// Package gate decides whether a tool call may run. It fails closed.
package gate

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/schema"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/httptool"
)

const deniedByPolicy = "The operator does not allow this call, so it did not run."

// Gate judges the calls of one agent definition.
type Gate struct {
	agent config.Agent
	// checks compiles a tool's schemas when it is first called, since an MCP server may have hundreds.
	checks map[string]func() (*check, error)
}

type check struct {
	parameters *schema.Schema
	policy
}

// New returns an agent's gate.
func New(agent config.Agent) *Gate {
	g := &Gate{agent: agent, checks: map[string]func() (*check, error){}}
	for _, tool := range agent.Tools {
		g.checks[tool.Name] = sync.OnceValues(func() (*check, error) {
			// The config's own schemas have passed schema.Compile, so all of their patterns are checked.
			parameters, parametersErr := schema.CompileForeign(tool.Parameters)
			rules, rulesErr := compile(tool.Approval, agent.Approval)
			return &check{parameters, rules}, errors.Join(parametersErr, rulesErr)
		})
	}
	return g
}

// Judge gives a verdict on a call. The arguments that it returns are the only bytes that are shown, approved and run.
func (g *Gate) Judge(call provider.Call, setting Setting) session.CallRequest {
	request := g.ownVerdict(call, setting)
	request.Result = call.Result
	if asked := call.Permission; asked != nil {
		g.answer(*asked, &request)
	}
	// The provider's own verdict can make ours stricter, and never looser.
	switch {
	case call.Verdict == "" || call.Verdict == event.Allow:
	case call.Verdict == event.Deny:
		request.Verdict = event.Deny
		request.Reason = "This call was denied at the provider, so it did not run."
	case request.Verdict == event.Allow || request.Verdict == event.Ask:
		request.Verdict = event.Ask
		request.Confirm = true
	}
	return request
}

// answer gives the verdict on a tool of a child's own. That is the agent's default approval, if it has one.
func (g *Gate) answer(asked provider.Permission, request *session.CallRequest) {
	request.Question = asked.Question
	request.Approver = asked.Approver
	request.Reason = deniedByPolicy
	request.Verdict = g.agent.Approval
	switch {
	case request.Verdict == event.Deny:
	case asked.Approver == session.PersonOnly && request.Verdict == "":
		request.Verdict = event.Deny
	case asked.Approver == session.PersonOnly, request.Verdict == "":
		request.Verdict = event.Ask
	default:
		request.Approver = session.AnyApprover
	}
}

func (g *Gate) ownVerdict(call provider.Call, setting Setting) session.CallRequest {
	request := session.CallRequest{
		ProviderCallID: call.ID,
		ToolName:       event.ToolName{Name: call.Name},
		Verdict:        event.Malformed,
		Runner:         event.ByTurnbook,
	}
	arguments := call.Arguments
	if strings.TrimSpace(arguments) == "" {
		arguments = "{}"
	}
	canonical, notJSON := plainjson.Canonical([]byte(arguments))
	request.Arguments = canonical
	if notJSON != nil {
		request.Arguments, _ = json.Marshal(arguments)
	}

	switch tool, offered := g.agent.Tool(call.Name); {
	case call.Remote:
		request.Verdict = event.Allow
		request.Runner = event.ByProvider
		request.Server = call.Server
		request.Tool = call.Tool
	case !offered && call.Shared:
		request.Verdict = event.Allow
		request.Runner = event.ByClient
	case !offered:
		request.Reason = fmt.Sprintf("There is no tool %q. Call only the tools that you were given.", call.Name)
	default:
		request.Server = tool.Server
		request.Tool = tool.Remote
		if tool.Kind == config.ClientTool {
			request.Runner = event.ByClient
		}
		if notJSON != nil {
			request.Reason = fmt.Sprintf("The tool did not run, because its arguments are not usable JSON: %s.", notJSON)
		} else {
			g.checkArguments(tool, &request, setting)
		}
	}
	return request
}

func (g *Gate) checkArguments(tool config.Tool, request *session.CallRequest, setting Setting) {
	if err := setting.bind(tool, request); err != nil {
		request.Verdict = event.Deny
		request.Reason = refusal(err)
		return
	}
	compiled, err := g.checks[tool.Name]()
	if err == nil {
		err = compiled.parameters.Check(request.Arguments)
	}
	if err == nil && tool.Kind == config.HTTPTool {
		_, err = httptool.LayOut(tool, request.Arguments)
	}
	if err != nil {
		request.Reason = fmt.Sprintf("The tool did not run, because its arguments do not match its parameters: %s.", err)
		if len(request.Bound) > 0 {
			request.Reason += fmt.Sprintf(" The session sets %s, which you cannot change.", strings.Join(request.Bound, ", "))
		}
		return
	}
	request.Verdict = compiled.verdict(request.Arguments)
	request.Reason = deniedByPolicy
	request.CallPolicy = session.CallPolicy{
		Idempotent: tool.Idempotent, Async: tool.Async, AskIfUnknown: tool.AskIfUnknown, ResultTimeout: tool.ResultTimeout,
		DedupeKey: dedupeKey(tool, request.Arguments), CallsAgent: tool.Kind == config.AgentTool,
	}
	request.Terms, err = setting.Terms(request.ToolName, request.Arguments, g.agent.Approval)
	if err != nil && request.Verdict != event.Deny {
		request.Verdict = event.Deny
		request.Reason = refusal(err)
	}
}

// Recheck judges a call again just before it runs, by the agent's present definition. It returns the call's terms, or
// else its denial. So a new rule, or taking the tool from the agent, also stops a call that was already approved.
func Recheck(current *config.Agent, request event.ToolRequested, setting Setting) (session.Terms, *event.Result) {
	if current == nil || !stillAllows(*current, request) {
		return session.Terms{}, &event.Result{Outcome: event.OutcomeDenied, Output: deniedByPolicy}
	}
	terms, err := setting.Terms(request.ToolName, request.Arguments, current.Approval)
	if err != nil {
		return session.Terms{}, &event.Result{Outcome: event.OutcomeDenied, Output: refusal(err)}
	}
	return terms, nil
}

func stillAllows(current config.Agent, request event.ToolRequested) bool {
	tool, offered := current.Tool(request.Name)
	if server, listed := current.Server(request.Server); listed {
		tool, offered = server.Tool(config.Listing{ToolSpec: config.ToolSpec{Name: request.Tool}}, current.Approval)
	}
	rules, err := compile(tool.Approval, current.Approval)
	return offered && err == nil && rules.verdict(request.Arguments) != event.Deny
}
