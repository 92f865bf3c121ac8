package cases

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/recording"
)

// These are a case as it is written.
type (
	savedFile struct {
		MCPTools map[string][]savedCall `json:"mcp_tools,omitempty"`
		Cases    []savedCase            `json:"cases"`
	}
	savedCase struct {
		Name     string         `json:"name"`
		Agent    string         `json:"agent"`
		User     string         `json:"user,omitzero"`
		Metadata event.Metadata `json:"metadata,omitempty"`
		Turns    []savedTurn    `json:"turns"`
	}
	savedTurn struct {
		Input     string                `json:"input"`
		Script    []config.ScriptedStep `json:"script"`
		Approvals []savedCall           `json:"approvals,omitempty"`
		Results   []savedCall           `json:"results,omitempty"`
		Expect    struct {
			Called []savedCall `json:"called,omitempty"`
			Asked  []savedCall `json:"asked,omitempty"`
			Denied []savedCall `json:"denied,omitempty"`
		} `json:"expect,omitzero"`
	}
	savedCall struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments,omitempty"`
		Decision  event.Verdict   `json:"decision,omitzero"`
		Reason    string          `json:"reason,omitzero"`
		Edit      json.RawMessage `json:"edit,omitempty"`
		Outcome   event.Outcome   `json:"outcome,omitzero"`
		Output    string          `json:"output,omitzero"`
		Metadata  event.Metadata  `json:"metadata,omitempty"`
	}
)

// Doubts names the calls that may go differently in a case, which has no other session and no front end.
func Doubts(recorded *recording.Session) (doubts []string) {
	for _, turn := range recorded.Turns {
		for _, call := range turn.Calls {
			switch {
			case call.Finished.InOtherSession, call.WasOverLimit(""):
				doubts = append(doubts, describe(call)+" met a limit or a dedupe key that other sessions may have used")
			case call.Runner == event.ByClient:
				doubts = append(doubts, describe(call)+" was run by a client, and a case has only the config's tools")
			}
		}
	}
	return doubts
}

// Save writes a past session's completed turns as a case, which expects the calls and the verdicts that they had.
func Save(out io.Writer, recorded *recording.Session) error {
	saved := savedCase{
		Name: cmp.Or(recorded.Title, "session "+recorded.ID), Agent: recorded.Agent, User: recorded.User,
	}
	file := savedFile{MCPTools: map[string][]savedCall{}}
	listed := map[event.ToolName]bool{}
	for _, turn := range recorded.Turns {
		if turn.Status != recording.Completed {
			continue
		}
		saved.Metadata = turn.SessionMetadata
		saved.Turns = append(saved.Turns, savedTurnOf(turn))
		for _, call := range turn.Calls {
			if call.Server != "" && !listed[call.ToolName] {
				listed[call.ToolName] = true
				file.MCPTools[call.Server] = append(file.MCPTools[call.Server], savedCall{Name: call.Tool})
			}
		}
	}
	if saved.Turns == nil {
		return errors.New("the session has no completed turn; choose another")
	}
	file.Cases = []savedCase{saved}
	encoded, err := plainjson.Marshal(file)
	if err != nil {
		return err
	}
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	return encoder.Encode(config.JSONAsYAML(encoded))
}

func savedTurnOf(turn *recording.Turn) savedTurn {
	saved := savedTurn{Input: cmp.Or(event.TextOf(turn.Input), "[An attachment]"), Script: turn.Script()}
	for _, call := range turn.Calls {
		asked := patternOf(call.ToolRequested, call.Arguments)
		switch call.Verdict() {
		case recording.Allow:
		case recording.Ask:
			saved.Expect.Asked = append(saved.Expect.Asked, asked)
		default:
			saved.Expect.Denied = append(saved.Expect.Denied, asked)
		}
		final := patternOf(call.ToolRequested, call.FinalArguments())
		if resolved := call.Resolved; resolved != nil {
			asked.Decision = resolved.Decision
			asked.Reason = resolved.Reason
			if call.Edited != nil {
				asked.Edit = final.Arguments
			}
			saved.Approvals = append(saved.Approvals, asked)
		}
		if call.HasRun {
			saved.Expect.Called = append(saved.Expect.Called, final)
			final.Output = call.Finished.Output
			final.Metadata = call.Metadata
			if call.Finished.Outcome != event.OutcomeOK {
				final.Outcome = call.Finished.Outcome
			}
			saved.Results = append(saved.Results, final)
		}
	}
	return saved
}

// patternOf leaves out the bound arguments, since a case's session has another id.
func patternOf(request event.ToolRequested, arguments json.RawMessage) savedCall {
	request.Arguments = arguments
	pattern := savedCall{Name: request.Name}
	if written := request.ForModel(); len(written) > 0 && written[0] == '{' {
		pattern.Arguments = written
	}
	return pattern
}
