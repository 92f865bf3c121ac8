package acp

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// This file turns an agent's updates into events.

// maxPieceBytes is the size at which a message is ended and a new one begun, so that none grows without limit.
const maxPieceBytes = 4 << 20

const (
	messageChunk = "agent_message_chunk"
	thoughtChunk = "agent_thought_chunk"
)

// copilot is the name that Copilot's agent reports. Some of its behaviour needs special handling.
const copilot = "Copilot"

// copilotNotice matches a notice from the Copilot program itself, which comes as one chunk of a message. A model's
// text comes in smaller chunks.
var copilotNotice = regexp.MustCompile(`^(Info|Warning|Error): (?s:.){12}`)

// update has the fields of every kind that has an event of its own.
type update struct {
	Kind      string `json:"sessionUpdate"`
	MessageID string
	callFields

	Entries, AvailableCommands, ConfigOptions, Cost json.RawMessage
	CurrentModeID, UpdatedAt                        string
	Used, Size                                      int64
}

// parseUpdate ignores errors, since an unknown kind of update may use these field names for other kinds of value.
func parseUpdate(raw json.RawMessage) (u update) {
	_ = json.Unmarshal(raw, &u)
	return u
}

// isReplay reports whether an item that comes during session/load is history, which the ledger already has.
func isReplay(item any) bool {
	raw, isUpdate := item.(json.RawMessage)
	stateKinds := []string{"available_commands_update", "current_mode_update", "config_option_update"}
	return isUpdate && !slices.Contains(stateKinds, parseUpdate(raw).Kind)
}

// piece is the message or thought that is being written.
type piece struct {
	kind, agentID string
	strings.Builder
}

func (r *run) take(item any) {
	switch item := item.(type) {
	case json.RawMessage:
		r.takeUpdate(r.scrubJSON(item))
	case *permissionRequest:
		r.flush()
		r.takePermissionRequest(item)
	case *toolCall:
		next := r.awaitText()
		r.flush()
		r.takeToolCall(item)
		r.take(next)
	case withdrawal:
		r.withdraw(item.of)
	case longLine:
		r.size.Add(maxLineBytes)
	}
}

// awaitText waits briefly for the rest of a message, since an agent may write its end after making a call. If anything
// else comes first, it returns that.
func (r *run) awaitText() any {
	for timeUp := time.After(replyGrace); r.text.Len() > 0; {
		select {
		case item := <-r.inbox:
			if item == (padding{}) {
				continue
			}
			if raw, isUpdate := item.(json.RawMessage); !isUpdate || parseUpdate(raw).Kind != r.text.kind {
				return item
			}
			r.take(item)
		case <-timeUp:
			return nil
		}
	}
	return nil
}

func (r *run) takeUpdate(raw json.RawMessage) {
	r.size.AddEvent()
	switch u := parseUpdate(raw); u.Kind {
	case "":
	case messageChunk, thoughtChunk:
		r.write(u)
	case "tool_call", "tool_call_update":
		r.flush()
		r.takeProgress(u.callFields, u.Kind == "tool_call")
		r.size.AddField(0)
	default:
		r.takeState(u, raw)
		r.size.AddField(len(raw))
	}
}

// takeState stages an update that is neither text nor a call.
func (r *run) takeState(u update, raw json.RawMessage) {
	switch u.Kind {
	case "plan":
		r.flush()
		r.host.Emit(event.AgentPlan{Entries: u.Entries})
	case "available_commands_update":
		r.host.Emit(event.AgentCommands{Commands: u.AvailableCommands})
	case "current_mode_update":
		r.host.Emit(event.AgentMode{ModeID: u.CurrentModeID})
	case "config_option_update":
		r.options = u.ConfigOptions
		r.host.Emit(event.AgentConfigOptions{Options: u.ConfigOptions})
	case "session_info_update":
		r.host.Emit(event.AgentSessionInfo{Title: u.Title, UpdatedAt: u.UpdatedAt})
	case "usage_update":
		r.host.Emit(event.AgentUsage{Used: u.Used, Size: u.Size, Cost: u.Cost})
	default:
		r.host.Emit(event.AgentUpdate{Kind: u.Kind, Update: raw})
	}
}

func (r *run) write(u update) {
	text := textOf(u.Content)
	if r.name == copilot && u.Kind == messageChunk && r.text.Len() == 0 && copilotNotice.MatchString(text) {
		r.notice = text
		r.size.AddItem(len(text))
		r.host.Emit(event.AgentUpdate{Kind: "notice", Update: u.Content})
		return
	}
	r.notice = ""
	if u.Kind != r.text.kind || u.MessageID != r.text.agentID || r.text.Len() >= maxPieceBytes {
		r.flush()
	}
	r.text.kind = u.Kind
	r.text.agentID = u.MessageID
	r.text.WriteString(text)
	r.size.Add(len(text))
	if u.Kind == messageChunk && text != "" {
		r.host.Delta(provider.ItemID("msg", r.turn.ID, r.itemCount), text)
	}
}

// flush stages the text so far as an event. It scrubs the text again, since a secret may have come in two chunks.
func (r *run) flush() {
	switch text := r.Scrub(r.text.String()); {
	case text == "":
		return
	case r.text.kind == messageChunk:
		id := provider.ItemID("msg", r.turn.ID, r.itemCount)
		r.host.Emit(event.Message{MessageID: id, Role: event.AssistantRole, Text: text})
	default:
		r.host.Emit(event.Reasoning{ReasoningID: provider.ItemID("rs", r.turn.ID, r.itemCount), Text: text})
	}
	r.size.AddItem(0)
	r.text.Reset()
	r.itemCount++
}

// textOf reads a content block, or a tool call's list of them. What has no text, such as a diff, stays JSON.
func textOf(content json.RawMessage) string {
	var list []json.RawMessage
	if json.Unmarshal(content, &list) == nil {
		texts := make([]string, len(list))
		for i, item := range list {
			texts[i] = textOf(item)
		}
		return strings.Join(texts, "\n")
	}
	var block struct {
		Type, Text, URI string
		Content         json.RawMessage
	}
	_ = json.Unmarshal(content, &block)
	switch block.Type {
	case "text":
		return block.Text
	case "content":
		return textOf(block.Content)
	case "resource_link":
		return block.URI
	case "image", "audio":
		return "[" + block.Type + "]"
	default:
		return string(content)
	}
}
