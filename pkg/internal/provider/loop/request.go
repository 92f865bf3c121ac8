package loop

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// Rebuild returns what a past step asked, given its turn and its conversation as they then were. fresh is that of the
// step's ModelResponded. The request cannot be sent.
func Rebuild(turn provider.Turn, entries []event.Entry, fresh bool) (Request, error) {
	replayKey, err := turn.Agent.Fingerprint()
	s := &step{turn: turn, entries: entries, replayKey: replayKey, fresh: fresh}
	return s.content(entries, nil), err
}

// content is what a request says, for a conversation without some things.
func (s *step) content(entries []event.Entry, omissions []event.Omission) Request {
	entries = history.Omit(entries, omissions)
	input := s.inputIn(entries)
	request := Request{
		Agent:      s.turn.Agent,
		Tools:      offered(s.turn.Agent.Tools, slices.Contains(input.Omitted, event.OmitToolSchemas)),
		ToolChoice: s.toolChoice(),
		Correcting: entries[len(entries)-1].Note,
		Messages:   s.messages(entries, !s.fresh && !dropsReasoning(omissions)),
		CacheKey:   ids.Digest(s.turn.Session.Tenant, s.turn.Session.ID),
	}
	if s.hasForgottenItsCalls(entries) {
		request.Tools = nil
		request.ToolChoice = ""
	}
	if !slices.Contains(input.Omitted, event.OmitOutputSchema) {
		request.OutputSchema = input.OutputSchema
	}
	return request
}

// request builds the model call for a conversation, without some things.
func (s *step) request(entries []event.Entry, omissions []event.Omission) Request {
	request := s.content(entries, omissions)
	request.Reasoned = sync.OnceFunc(s.host.Reasoned)
	request.CallID = s.callIDs()
	request.Delta = func(int, string) {}
	// Readers cannot take back a preview. After one, they get the text of another call only as a whole message.
	if !s.previewed {
		request.Delta = func(n int, text string) {
			s.previewed = true
			s.host.Delta(s.itemID("msg", n), text)
		}
	}
	return request
}

// hasForgottenItsCalls reports whether the summary of this turn's work is left out. A model that cannot know what it
// has done must not be able to do it again.
func (s *step) hasForgottenItsCalls(entries []event.Entry) bool {
	return s.turn.Rounds > 0 && slices.ContainsFunc(entries[s.inputIndex(entries)+1:], func(entry event.Entry) bool {
		return entry.Summary && slices.Contains(entry.Omitted, event.OmitContent)
	})
}

// inputIndex finds the turn's own input. It is -1 in a compaction.
func (s *step) inputIndex(entries []event.Entry) int {
	return slices.IndexFunc(entries, func(entry event.Entry) bool { return entry.TurnID == s.turn.ID && !entry.Note })
}

func (s *step) inputIn(entries []event.Entry) event.Entry {
	if i := s.inputIndex(entries); i >= 0 {
		return entries[i]
	}
	return event.Entry{}
}

func dropsReasoning(omissions []event.Omission) bool {
	return slices.ContainsFunc(omissions, func(omission event.Omission) bool {
		return omission.What == event.OmitReasoning
	})
}

// offered describes the tools. If asText is set, an MCP tool's schema goes in its description, where no server can
// refuse it.
func offered(tools []config.Tool, asText bool) (specs []config.ToolSpec) {
	for _, tool := range tools {
		spec := tool.Offered()
		if asText && tool.Kind == config.MCPTool {
			spec.Description += "\nIts arguments must match this JSON Schema: " + string(tool.Unbound())
			spec.Parameters = json.RawMessage(`{"type":"object","properties":{}}`)
		}
		specs = append(specs, spec)
	}
	return specs
}

// toolChoice forces a call only until the turn has made one. A model that is always forced could never answer.
func (s *step) toolChoice() string {
	agent := s.turn.Agent
	if len(agent.Tools) == 0 || agent.ToolChoice == config.AutoTools || agent.ForcesACall() && s.turn.Rounds > 0 {
		return ""
	}
	return agent.ToolChoice
}

func (s *step) checkToolChoice() error {
	choice := s.toolChoice()
	if _, isTool := s.turn.Agent.Tool(choice); choice == "" || choice == config.NoTools ||
		choice == config.RequiredTools || isTool {
		return nil
	}
	return provider.Misconfigured("tool_choice names %q, which no MCP server offers now; check the server", choice)
}

// callIDs returns the function for Request.CallID.
func (s *step) callIDs() func(string) string {
	taken := map[string]bool{"": true}
	for _, entry := range s.entries {
		for _, call := range entry.Calls {
			taken[call.ProviderCallID] = true
		}
	}
	return func(id string) string {
		// A compaction may have taken an earlier call of this turn out of the conversation.
		if _, finished := s.host.Result(id); finished || taken[id] {
			id = portableID(s.turn.ID, fmt.Sprint(s.turn.Step, " ", len(taken)))
		}
		taken[id] = true
		return id
	}
}

// portableID makes a call id of nine letters and digits. That is the one form which Mistral takes, and others do too.
func portableID(parts ...string) string { return ids.Digest(parts...)[:9] }
