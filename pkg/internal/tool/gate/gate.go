// Package gate decides whether a tool call may run. It fails closed.
package gate

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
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
func (g *Gate) Judge(call provider.Call) session.CallRequest {
	request := g.ownVerdict(call)
	request.Result = call.Result
	// The provider's mark can only tighten our verdict.
	switch {
	case call.Mark == "" || call.Mark == session.Allow:
	case call.Mark == session.Deny:
		request.Verdict, request.Reason = session.Deny, "This call was denied at the provider, so it did not run."
	case request.Verdict == session.Allow || request.Verdict == session.Ask:
		request.Verdict, request.Confirm = session.Ask, true
	}
	return request
}

func (g *Gate) ownVerdict(call provider.Call) session.CallRequest {
	name, arguments := call.Name, call.Arguments
	request := session.CallRequest{ProviderCallID: call.ID, Name: name, Verdict: session.Malformed, Runner: session.ByTurnbook}
	if strings.TrimSpace(arguments) == "" {
		arguments = "{}"
	}
	canonical, notJSON := plainjson.Canonical([]byte(arguments))
	if request.Arguments = canonical; notJSON != nil {
		request.Arguments, _ = json.Marshal(arguments)
	}

	tool, offered := g.agent.Tool(name)
	if tool.Client {
		request.Runner = session.ByClient
	}
	if call.Remote {
		request.Verdict, request.Runner = session.Allow, session.ByProvider
	} else if !offered && call.Shared {
		request.Verdict, request.Runner = session.Allow, session.ByClient
	} else if !offered {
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

// Recheck asks the present definition about a call that a pinned definition allowed. It returns the denial, if there is one.
// Taking a tool away from the agent denies it too.
func Recheck(current *config.Agent, toolName string) *session.Result {
	if current != nil {
		if tool, offered := current.Tool(toolName); offered && tool.Approval != session.Deny {
			return nil
		}
	}
	return &session.Result{Outcome: session.OutcomeDenied, Output: deniedByPolicy}
}
