package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// This file is what an AG-UI run does to its session. aguirun.go is what the front end is told.

const (
	maxFrontToolBytes = 256 << 10
	runIDKey          = "ag_ui_run"
	// maxRetriesOfMessage bounds how often one message may fail and be sent again.
	maxRetriesOfMessage = 20
	// outcomeSuffix keeps a late answer to a call's approval from answering the question of its outcome.
	outcomeSuffix = ":outcome"
)

// AGUIInput is AG-UI's RunAgentInput. Its state and forwardedProps are not used.
type AGUIInput struct {
	ThreadID string        `json:"threadId" minLength:"1" doc:"The session's id."`
	RunID    string        `json:"runId" maxLength:"256"`
	Messages []AGUIMessage `json:"messages"`
	Tools    []AGUITool    `json:"tools,omitempty" maxItems:"64"`
	Context  []AGUIContext `json:"context,omitempty"`
	Resume   []AGUIResume  `json:"resume,omitempty" maxItems:"1000"`
}

// AGUIMessage is a message as the front end has it.
type AGUIMessage struct {
	ID         string          `json:"id"`
	Role       string          `json:"role"`
	Content    json.RawMessage `json:"content,omitempty"`
	ToolCalls  []AGUICall      `json:"toolCalls,omitempty"`
	ToolCallID string          `json:"toolCallId,omitempty"`
	Error      string          `json:"error,omitempty"`
}

// AGUICall is a tool call that the front end has been told of.
type AGUICall struct {
	ID string `json:"id"`
}

// AGUITool is a tool that the front end runs.
type AGUITool struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
}

// AGUIContext is something that the front end wants the model to know.
type AGUIContext struct {
	Description string `json:"description"`
	Value       string `json:"value"`
}

// AGUIResume answers an interrupt.
type AGUIResume struct {
	InterruptID string          `json:"interruptId" maxLength:"128"`
	Status      string          `json:"status" enum:"resolved,cancelled"`
	Payload     json.RawMessage `json:"payload,omitempty"`
}

func (s *Server) routeAGUI(api huma.API) {
	documented := alsoAs(responses[Turn](api, map[int]string{200: "AG-UI events."}), eventStreamType)
	delete(documented["200"].Content, jsonType)
	route(api, huma.Operation{
		OperationID: "run-ag-ui", Method: http.MethodPost, Path: "/v1/agents/{name}/ag-ui", Summary: "Run an agent for an AG-UI front end", Responses: documented,
		Description: "It needs the scope read too; results for a front-end tool's result, and approve for an interrupt's answer.",
	}, s.runAGUI)
}

func (s *Server) runAGUI(ctx context.Context, in *struct {
	InAgent
	Body AGUIInput
},
) (*huma.StreamResponse, error) {
	who, input := callerOf(ctx), in.Body
	ref := session.Ref{Tenant: in.Tenant, ID: input.ThreadID}
	if session.CheckID("", ref.ID) != nil {
		ref.ID = "thread_" + session.Digest(ref.ID)
	}
	if err := cmp.Or(in.check(), tokensWith(scopeRead).admit(who, ref.ID)); err != nil {
		return nil, err
	}
	if _, err := s.readAgent(ctx, in.InAgent); err != nil {
		return nil, err
	}
	snapshot, err := s.Engine.Ledger.Load(ctx, ref)
	if err == nil && snapshot.Exists() && snapshot.Agent != in.Name {
		err = session.Refuse(session.Conflict, "session_conflict", "this thread belongs to the agent %q; use another", snapshot.Agent).About("threadId")
	}
	if err != nil {
		return nil, err
	}
	if err := s.takeAnswers(ctx, snapshot.Head, input); err != nil {
		return nil, err
	}
	turnID, err := s.turnOfRun(ctx, snapshot.Head, in.Name, input)
	if err != nil {
		return nil, err
	}
	head, err := s.Engine.Ledger.Head(ctx, ref)
	if err != nil {
		return nil, err
	}
	turn, err := s.readTurn(ctx, head, turnID)
	return &huma.StreamResponse{Body: func(response huma.Context) {
		out := openFrames(response)
		run := startAGUIRun(s, out, who, input, turnID)
		run.closeEarlierCalls(response.Context(), head)
		s.stream(response.Context(), out, run, head, turn.FirstSeq, cmp.Or(s.MaxRun, stackspec.MaxWait))
		run.giveUp()
	}}, err
}

// takeAnswers passes on what answers a call that still waits. Anything else is old, or came second, and the stream will show that.
func (s *Server) takeAnswers(ctx context.Context, head session.Head, input AGUIInput) error {
	var answers []func() error
	who := callerOf(ctx)
	post := func(callID string, result ResultRequest) func() error {
		return func() error {
			if !who.has(scopeResults) {
				return lacking(scopeResults, "a tool's result")
			}
			_, err := s.takeResult(ctx, head.Ref, callID, result)
			return err
		}
	}
	for _, message := range input.Messages {
		if call := head.Call(message.ToolCallID); message.Role == "tool" && call != nil && call.State == session.Awaited && call.Runner == session.ByClient {
			answers = append(answers, post(call.ID, message.result()))
		}
	}
	for i, resume := range input.Resume {
		callID, ofOutcome := strings.CutSuffix(resume.InterruptID, outcomeSuffix)
		call := head.Call(callID)
		if call == nil || !slices.Contains(session.AskingStates, call.State) || ofOutcome != (call.State == session.Unresolved) {
			continue
		}
		if !who.has(scopeApprove) {
			return lacking(scopeApprove, "answering an interrupt")
		}
		decision, result, err := resume.read(call.State)
		switch {
		case err != nil:
			return session.Invalid(fmt.Sprintf("resume[%d].payload", i), "%s", err)
		case call.State == session.Held:
			decision.KeyID = who.ID
			answers = append(answers, func() error { _, err := s.Engine.Decide(ctx, head.Ref, decision); return err })
		case resume.Status == "cancelled":
			answers = append(answers, func() error {
				_, err := s.Engine.Apply(ctx, head.Ref, session.Cancel{TurnID: head.Active.ID})
				return err
			})
		default:
			answers = append(answers, post(call.ID, result))
		}
	}
	for _, answer := range answers {
		err := answer()
		if refusal, refused := errors.AsType[*session.Refusal](err); err != nil && (!refused || refusal.Kind != session.Conflict) {
			return err
		}
	}
	return nil
}

// read takes nothing for a yes that does not say so.
func (r AGUIResume) read(state session.CallState) (session.Decide, ResultRequest, error) {
	var payload struct {
		Approved *bool
		Reason   string
		Remember bool
		// EditedArgs is how some front ends change a call. Only the arguments that were shown can run.
		EditedArgs any
		ResultRequest
	}
	if json.Unmarshal(r.Payload, &payload.Approved) != nil {
		payload.Approved = nil
		_ = json.Unmarshal(r.Payload, &payload)
	}
	decision := session.Decide{CallID: r.InterruptID, Decision: session.Deny, Reason: shorten(payload.Reason), Remember: payload.Remember}
	decision.Actor, payload.Actor = shorten(payload.Actor), shorten(payload.Actor)
	switch {
	case r.Status == "cancelled":
		decision.Remember = false
	case state == session.Unresolved && payload.Output == nil:
		return decision, payload.ResultRequest, errors.New(`say how the call ended, as {"output": …, "is_error": false}`)
	case state == session.Unresolved:
	case payload.Approved == nil || payload.EditedArgs != nil:
		return decision, payload.ResultRequest, errors.New(`send {"approved": true} or {"approved": false}; the arguments cannot be edited`)
	case *payload.Approved:
		decision.Decision = session.Allow
	}
	return decision, payload.ResultRequest, nil
}

func (m AGUIMessage) result() ResultRequest {
	output := m.Content
	if parts, err := m.input(); err == nil {
		output = parts.RawMessage
	}
	if m.Error != "" || output == nil {
		output, _ = json.Marshal(strings.TrimSpace(m.Error + "\n" + m.text()))
	}
	return ResultRequest{Output: output, IsError: m.Error != ""}
}

// input rewrites AG-UI's content as ours. A file by URL is refused, since no caller may make Turnbook fetch one.
func (m AGUIMessage) input() (Input, error) {
	var given []struct {
		Type, Text, MimeType, Data string
		Source                     struct{ Type, Value, MimeType string }
	}
	if inParts := json.Unmarshal(m.Content, &given) == nil; !inParts {
		return Input{m.Content}, nil
	}
	var parts []session.Part
	for _, part := range given {
		mediaType := cmp.Or(part.Source.MimeType, part.MimeType)
		switch {
		case part.Type == session.TextPart && strings.TrimSpace(part.Text) == "":
		case part.Type == session.TextPart:
			parts = append(parts, session.Part{Type: part.Type, Text: part.Text})
		case part.Source.Type != "data" && part.Data == "":
			return Input{}, session.Invalid("messages", "send a file as data, and not by its address")
		case strings.HasPrefix(mediaType, "image/"):
			parts = append(parts, session.Part{Type: session.ImagePart, MediaType: mediaType, Data: cmp.Or(part.Source.Value, part.Data)})
		default:
			parts = append(parts, session.Part{Type: session.DocumentPart, MediaType: mediaType, Data: cmp.Or(part.Source.Value, part.Data)})
		}
	}
	encoded, err := json.Marshal(parts)
	return Input{encoded}, err
}

func (m AGUIMessage) parts() ([]session.Part, error) {
	input, err := m.input()
	if err != nil {
		return nil, err
	}
	return input.parts("messages.content")
}

func (m AGUIMessage) text() (text string) {
	_ = json.Unmarshal(m.Content, &text)
	return text
}

func (m AGUIMessage) key(try int) string { return fmt.Sprint("ag-ui:", session.Digest(m.ID), ":", try) }

// turnOfRun finds the turn of the last user message, and starts it if there is none. Every run resends all the messages.
func (s *Server) turnOfRun(ctx context.Context, head session.Head, agent string, input AGUIInput) (turnID string, _ error) {
	last := len(input.Messages) - 1
	for last >= 0 && input.Messages[last].Role != session.UserRole {
		last--
	}
	if last < 0 {
		return "", session.Invalid("messages", "there is no message from the user; add one")
	}
	runID, _ := plainjson.Marshal(input.RunID)
	for try := range maxRetriesOfMessage {
		key := input.Messages[last].key(try)
		turn, err := s.Engine.Ledger.Turn(ctx, head, session.TurnID(head.Ref, key))
		switch {
		case err != nil:
			return "", err
		case turn == nil && turnID != "" && (last < len(input.Messages)-1 || len(input.Resume) > 0):
			return turnID, nil
		case turn == nil || !head.Exists():
			return s.startRun(ctx, head, key, input, last, session.TurnRequest{Agent: agent, Metadata: session.Metadata{runIDKey: runID}})
		// Only a new run of a message that came to nothing is a wish to try again.
		case turn.Status != session.Failed && turn.Status != session.Cancelled || string(turn.Metadata[runIDKey]) == string(runID):
			return turn.ID, nil
		}
		turnID = turn.ID
	}
	return turnID, nil
}

func (s *Server) startRun(ctx context.Context, head session.Head, key string, input AGUIInput, last int, request session.TurnRequest) (string, error) {
	tools, err := input.frontTools()
	if err != nil {
		return "", err
	}
	first := last
	for ; first > 0 && last-first < maxParts && input.Messages[first-1].Role == session.UserRole; first-- {
		if sent, err := s.Engine.Ledger.Turn(ctx, head, session.TurnID(head.Ref, input.Messages[first-1].key(0))); err != nil {
			return "", err
		} else if sent != nil {
			break
		}
	}
	request.Kind, request.IfBusy, request.Stream, request.Input = session.MessageTurn, session.Interrupt, true, input.background()
	for i := first; i <= last; i++ {
		// A front end keeps a message that was refused, which must not spoil every later one.
		parts, err := input.Messages[i].parts()
		if err != nil && i == last {
			return "", err
		}
		request.Input = append(request.Input, parts...)
	}
	if !head.Exists() {
		if err := s.seedThread(ctx, head.Ref, request.Agent, input.Messages[:first]); err != nil {
			return "", err
		}
	}
	frontTools, err := s.Agents.StoreFrontTools(ctx, tools)
	if err != nil {
		return "", err
	}
	return s.accept(ctx, head.Ref, key, request, frontTools)
}

// background is what the front end says besides the user. It is input like any other, since a browser can write it.
func (in AGUIInput) background() []session.Part {
	var lines []string
	for _, message := range in.Messages {
		if message.Role == "system" || message.Role == "developer" {
			lines = append(lines, message.text())
		}
	}
	for _, context := range in.Context {
		lines = append(lines, context.Description+": "+context.Value)
	}
	if lines == nil {
		return nil
	}
	return []session.Part{{Type: session.TextPart, Text: "<application_context>\n" + strings.Join(lines, "\n") + "\n</application_context>"}}
}

func (in AGUIInput) frontTools() (tools []config.Tool, _ error) {
	size := 0
	for i, declared := range in.Tools {
		if size += len(declared.Description) + len(declared.Parameters); size > maxFrontToolBytes {
			return nil, session.Invalid("tools", "they are over the limit of 256 KiB; shorten them")
		}
		tool, err := config.FrontTool(config.Offer(declared))
		if err != nil {
			return nil, session.Invalid(fmt.Sprintf("tools[%d]", i), "%s", shorten(err.Error()))
		}
		tools = append(tools, tool)
	}
	return tools, nil
}

// seedThread opens a session with the text of a conversation that began elsewhere.
func (s *Server) seedThread(ctx context.Context, ref session.Ref, agent string, earlier []AGUIMessage) error {
	var entries []session.Entry
	for _, message := range earlier {
		if parts, err := message.parts(); err == nil && (message.Role == session.UserRole || message.Role == session.AssistantRole && message.text() != "") {
			entries = append(entries, session.Entry{Role: message.Role, Content: parts})
		}
	}
	if entries == nil {
		return nil
	}
	_, err := s.open(ctx, InTenant{ref.Tenant}, &ref.ID, session.Open{Agent: agent, Context: &session.ContextAdded{Messages: entries}})
	return err
}
