package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// The types in this file name each field that they show, so that no address, header or secret of the pin gets out.

// ModelRequests is a page of a turn's requests to its model.
type ModelRequests struct {
	Agent *PinnedAgent `json:"agent,omitempty" doc:"Absent if the turn has not started."`
	List[ModelStep]
}

// PinnedAgent is an agent as a turn ran under it.
type PinnedAgent struct {
	Name    string `json:"name"`
	Version string `json:"version" doc:"The agent_version of turn.started."`
	ModelChoice
	Instructions string        `json:"instructions"`
	MaxSteps     int           `json:"max_steps"`
	Fallback     []ModelChoice `json:"fallback,omitempty"`
	Tools        []PinnedTool  `json:"tools" nullable:"false"`
}

// ModelChoice is a model with its settings.
type ModelChoice struct {
	ProviderKind string `json:"provider_kind"`
	Model        string `json:"model"`
	config.ModelSettings
}

// PinnedTool is how the gate treated a tool.
type PinnedTool struct {
	Name       string          `json:"name"`
	Kind       config.ToolKind `json:"kind"`
	Approval   event.Verdict   `json:"approval" enum:"allow,ask,deny" doc:"The verdict if no rule matches."`
	Rules      []PinnedRule    `json:"rules,omitempty"`
	Idempotent bool            `json:"idempotent"`
	DedupeBy   []string        `json:"dedupe_by,omitempty"`
}

// PinnedRule is an approval rule.
type PinnedRule struct {
	When json.RawMessage `json:"when"`
	Then event.Verdict   `json:"then" enum:"allow,ask,deny"`
}

// ModelStep is what a model was sent at one step, in one form for every provider.
type ModelStep struct {
	Step     int   `json:"step" doc:"Counts from 1."`
	Seq      int64 `json:"seq" doc:"The event that says how the step ended. If the provider runs the loop, it is turn.started."`
	Answered bool  `json:"answered" doc:"False if the provider failed."`
	ModelChoice
	Instructions string          `json:"instructions" doc:"The agent's, with the session's and the turn's."`
	Tools        []SentTool      `json:"tools" nullable:"false"`
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
	Messages     []SentMessage   `json:"messages" nullable:"false" doc:"If the provider runs the loop, only the turn's input."`
}

// SentTool is a tool as the model was told of it.
type SentTool config.ToolSpec

// SentMessage is one message of a request.
type SentMessage struct {
	Role    string          `json:"role" enum:"user,assistant"`
	Content []event.Part    `json:"content" nullable:"false"`
	Calls   []SentCall      `json:"tool_calls,omitempty"`
	Raw     json.RawMessage `json:"raw,omitempty" doc:"The answer in the provider's own form, if it went back in that."`
	Stale   json.RawMessage `json:"stale_raw,omitempty" doc:"The same, from before the agent changed. Only what no signature covers was taken from it."`
}

// SentCall is a call with its result.
type SentCall struct {
	ID          string          `json:"id"`
	Name        string          `json:"name"`
	Arguments   json.RawMessage `json:"arguments"`
	Output      string          `json:"output"`
	Attachments []event.Part    `json:"attachments,omitempty"`
	Failed      bool            `json:"failed"`
}

type modelRequestsRequest struct {
	InTurn
	InList
	Seq int64 `query:"seq" minimum:"0" maximum:"1099511627776" doc:"Only the step with this seq."`
}

func (s *Server) routeModelRequests(api huma.API) {
	route(api, huma.Operation{
		OperationID: "list-model-requests", Method: http.MethodGet, Path: "/v1/sessions/{id}/turns/{turn}/requests",
		Summary:     "Read what the model was sent at each step, and the agent as it then was",
		Description: "They are rebuilt from the ledger. A page also ends once it holds 4 MiB.",
	}, s.listModelRequests)
}

func (s *Server) listModelRequests(ctx context.Context, in *modelRequestsRequest) (*reply[ModelRequests], error) {
	after, err := strconv.ParseUint(cmp.Or(in.Cursor, "0"), 10, 40)
	if err != nil {
		return nil, db.ErrBadCursor
	}
	steps, err := s.stepsOf(ctx, in.InTurn)
	if err != nil {
		return nil, err
	}
	steps.ExpectMemory(ctx)
	page := ModelRequests{Agent: pinnedAgentOf(steps), List: List[ModelStep]{Data: []ModelStep{}}}
	size := 0
	for i, step := range steps.All {
		if step.Seq <= int64(after) || cmp.Or(in.Seq, step.Seq) != step.Seq {
			continue
		}
		if len(page.Data) == in.Limit || size >= maxPageBytes {
			page.NextCursor = new(fmt.Sprint(steps.All[i-1].Seq))
			break
		}
		request, err := steps.Request(ctx, step)
		if err != nil {
			return nil, err
		}
		shown := modelRequestOf(request)
		shown.Step = i + 1
		shown.Seq = step.Seq
		shown.Answered = step.IsAnswered
		page.Data = append(page.Data, shown)
		encoded, err := plainjson.Marshal(shown)
		if err != nil {
			return nil, err
		}
		size += len(encoded)
	}
	return ok(page, nil)
}

func (s *Server) stepsOf(ctx context.Context, in InTurn) (*turns.Steps, error) {
	ref, err := in.ref()
	if err != nil {
		return nil, err
	}
	head, err := s.Engine.Ledger.Head(ctx, ref)
	if err != nil {
		return nil, err
	}
	turn, err := s.turnRecord(ctx, head, in.TurnID)
	if err != nil {
		return nil, err
	}
	return s.Turns.Steps(ctx, head, turn)
}

func modelChoiceOf(agent config.Agent) ModelChoice {
	return ModelChoice{agent.Provider.Kind, agent.Model, agent.ModelSettings}
}

func pinnedAgentOf(steps *turns.Steps) *PinnedAgent {
	agent := steps.Agent
	if agent == nil {
		return nil
	}
	shown := &PinnedAgent{
		Name: agent.Name, Version: steps.AgentVersion, ModelChoice: modelChoiceOf(*agent),
		Instructions: agent.Instructions, MaxSteps: agent.MaxSteps, Tools: []PinnedTool{},
	}
	for _, fallback := range agent.OnEachModel()[1:] {
		shown.Fallback = append(shown.Fallback, modelChoiceOf(fallback))
	}
	for _, tool := range agent.Tools {
		pinned := PinnedTool{
			Name: tool.Name, Kind: tool.Kind, Approval: cmp.Or(tool.Approval.Default, agent.Approval, event.Allow),
			Idempotent: tool.Idempotent, DedupeBy: tool.DedupeBy,
		}
		for _, rule := range tool.Approval.Rules {
			pinned.Rules = append(pinned.Rules, PinnedRule{rule.When, rule.Then})
		}
		shown.Tools = append(shown.Tools, pinned)
	}
	return shown
}

func modelRequestOf(request loop.Request) ModelStep {
	shown := ModelStep{
		ModelChoice: modelChoiceOf(*request.Agent), Instructions: request.Agent.Instructions,
		OutputSchema: request.OutputSchema, Tools: []SentTool{}, Messages: []SentMessage{},
	}
	shown.ToolChoice = request.ToolChoice
	for _, tool := range request.Tools {
		shown.Tools = append(shown.Tools, SentTool(tool))
	}
	for _, message := range request.Messages {
		sent := SentMessage{
			Role: message.Role, Content: append([]event.Part{}, message.Content...), Raw: message.Raw, Stale: message.Stale,
		}
		for _, call := range message.Calls {
			arguments := json.RawMessage(call.Arguments)
			sent.Calls = append(sent.Calls, SentCall{call.ID, call.Name, arguments, call.Output, call.Attachments, call.Failed})
		}
		shown.Messages = append(shown.Messages, sent)
	}
	return shown
}
