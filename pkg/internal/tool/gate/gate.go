// Package gate decides whether a tool call may run. It fails closed.
package gate

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schema"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const deniedByPolicy = "The operator does not allow this tool, so it did not run."

// Gate judges the calls of one agent definition.
type Gate struct {
	agent   config.Agent
	schemas map[string]*schema.Schema
}

// New compiles an agent's tool schemas.
func New(agent config.Agent) (*Gate, error) {
	g := &Gate{agent: agent, schemas: map[string]*schema.Schema{}}
	for _, tool := range agent.Tools {
		var err error
		if g.schemas[tool.Name], err = schema.Compile(tool.Parameters); err != nil {
			return nil, fmt.Errorf("tool %s: %w", tool.Name, err)
		}
	}
	return g, nil
}

// Judge gives a verdict on a call. The arguments that it returns are the only bytes that are shown, approved and run.
func (g *Gate) Judge(providerCallID, name, arguments string) session.CallRequest {
	request := session.CallRequest{ProviderCallID: providerCallID, Name: name, Verdict: session.Malformed}
	if strings.TrimSpace(arguments) == "" {
		arguments = "{}"
	}
	canonical, notJSON := plainjson.Canonical([]byte(arguments))
	if request.Arguments = canonical; notJSON != nil {
		request.Arguments, _ = json.Marshal(arguments)
	}

	tool, offered := g.agent.Tool(name)
	if !offered {
		request.Reason = fmt.Sprintf("There is no tool %q. Call only the tools that you were given.", name)
	} else if notJSON != nil {
		request.Reason = fmt.Sprintf("The tool did not run, because its arguments are not usable JSON: %s.", notJSON)
	} else if mismatch := g.schemas[name].Check(canonical); mismatch != nil {
		request.Reason = fmt.Sprintf("The tool did not run, because its arguments do not match its parameters: %s.", mismatch)
	} else {
		request.Verdict, request.Reason = tool.Approval, deniedByPolicy
	}
	return request
}

// Recheck asks the present config about a call that a pinned definition allowed. It returns the denial, if there is one.
// Taking a tool away from the agent denies it too.
func Recheck(current *config.Config, agentName, toolName string) *session.Result {
	if tool, offered := current.Agents[agentName].Tool(toolName); offered && tool.Approval != session.Deny {
		return nil
	}
	return &session.Result{Outcome: session.OutcomeDenied, Output: deniedByPolicy}
}
