package anthropicsessions

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/anthropicmessages"
)

// This file reads what Anthropic has saved.

const (
	pageSize = 200
	// smallPageSize fits the response limit even if every event is as large as one can be.
	smallPageSize   = 4
	maxHistoryPages = 500
	userMessage     = "user.message"
)

// wireEvent is the part of a saved or streamed event that matters here.
type wireEvent struct {
	ID, Type, Name string
	// ProcessedAt is nil while an event of ours is queued.
	ProcessedAt *string `json:"processed_at"`
	Content     []json.RawMessage
	Input       json.RawMessage
	Server      string `json:"mcp_server_name"`
	Permission  string `json:"evaluated_permission"`

	ToolUseID       string `json:"tool_use_id"`
	CustomToolUseID string `json:"custom_tool_use_id"`
	MCPToolUseID    string `json:"mcp_tool_use_id"`
	IsError         bool   `json:"is_error"`
	Result          string

	StopReason struct{ Type string } `json:"stop_reason"`
	Error      provider.VendorError
	RequestID  string                   `json:"model_request_start_id"`
	Usage      *anthropicmessages.Usage `json:"model_usage"`

	// These are for previews.
	Event   struct{ ID, Type string }
	EventID string `json:"event_id"`
	Delta   struct{ Content struct{ Text string } }

	// bytes is the size of its JSON.
	bytes int
}

// isOutput reports whether the event is a message or a call of the agent's.
func (e wireEvent) isOutput() bool {
	return e.Type == "agent.message" || e.Type == customCall || e.Type == builtinCall || e.Type == mcpCall
}

// addTo counts the event in the size of its turn's answer. A tool's result is not the model's, so only its id counts.
func (e wireEvent) addTo(size *provider.AnswerSize) {
	if e.isOutput() {
		size.AddItem(e.bytes)
	} else {
		size.AddField(len(e.ID))
	}
}

// parseEvent ignores errors, since an unknown type of event may use these field names for other kinds of value.
func parseEvent(raw string) (parsed wireEvent) {
	_ = json.Unmarshal([]byte(raw), &parsed)
	parsed.bytes = len(raw)
	return parsed
}

type savedSession struct {
	model            string
	idle, terminated bool
}

func (d *Driver) getSession(ctx context.Context, at *checkpoint) (savedSession, error) {
	saved, err := d.sessions.Get(ctx, at.Session, anthropic.BetaSessionGetParams{}, readTimeout)
	if err != nil {
		return savedSession{}, d.Explain(err)
	}
	// Archiving adds no event, so only the session shows it.
	return savedSession{
		saved.Agent.Model.ID,
		saved.Status == "idle",
		saved.Status == "terminated" || !saved.ArchivedAt.IsZero(),
	}, nil
}

// eachEvent visits saved events until visit returns false.
func (d *Driver) eachEvent(
	ctx context.Context,
	at *checkpoint,
	params anthropic.BetaSessionEventListParams,
	visit func(wireEvent) bool,
) error {
	params.Limit = anthropic.Int(params.Limit.Or(pageSize))
	for range maxHistoryPages {
		page, err := d.sessions.Events.List(ctx, at.Session, params, readTimeout)
		err = d.Explain(err)
		if provider.Details(err).TooLarge && params.Limit.Value > smallPageSize {
			params.Limit = anthropic.Int(smallPageSize)
			continue
		}
		if err != nil {
			return err
		}
		for _, saved := range page.Data {
			if !visit(parseEvent(saved.RawJSON())) {
				return nil
			}
		}
		params.Page = optional(page.NextPage)
		if page.NextPage == "" {
			return nil
		}
	}
	return d.Endless("events", maxHistoryPages)
}

var userMessages = []anthropic.BetaManagedAgentsSessionEventType{userMessage}

// findPrior puts the session's last user message in the checkpoint.
func (d *Driver) findPrior(ctx context.Context, at *checkpoint) error {
	newest := anthropic.BetaSessionEventListParams{
		Types: userMessages,
		Order: anthropic.BetaSessionEventListParamsOrderDesc,
		Limit: anthropic.Int(1),
	}
	return d.eachEvent(ctx, at, newest, func(e wireEvent) bool {
		at.Prior = e.ID
		return false
	})
}

// findMessage looks for our message when the response to sending it was lost. Only we write to the session, so it is
// the first one after Prior. Queued messages are listed only at the end of the last page, so this reads forward, with
// no time filter.
func (d *Driver) findMessage(ctx context.Context, at *checkpoint) error {
	if at.Message != "" {
		return nil
	}
	pastPrior := at.Prior == ""
	return d.eachEvent(ctx, at, anthropic.BetaSessionEventListParams{Types: userMessages}, func(e wireEvent) bool {
		if pastPrior {
			at.Message = e.ID
			at.Accepted = true
		}
		pastPrior = e.ID == at.Prior
		return at.Message == ""
	})
}

// readEvents returns the history from our message on, or nothing if that has not been processed.
// It reads backward, so that it costs the same in a session of any age.
func (d *Driver) readEvents(ctx context.Context, at *checkpoint) (events []wireEvent, _ error) {
	if err := d.findMessage(ctx, at); err != nil || at.Message == "" {
		return nil, err
	}
	found := false
	var size provider.AnswerSize
	newestFirst := anthropic.BetaSessionEventListParams{Order: anthropic.BetaSessionEventListParamsOrderDesc}
	err := d.eachEvent(ctx, at, newestFirst, func(e wireEvent) bool {
		e.addTo(&size)
		// Such a turn fails, but halting it and reading its usage still need every event.
		if size.Err() != nil {
			e.Content = nil
			e.Input = nil
		}
		events = append(events, e)
		found = e.ID == at.Message && e.ProcessedAt != nil
		return e.ID != at.Message && e.ID != at.Prior
	})
	if !found {
		return nil, err
	}
	slices.Reverse(events)
	return events, err
}

func (d *Driver) readTurn(ctx context.Context, at *checkpoint) (turnState, error) {
	saved, err := d.getSession(ctx, at)
	if err != nil {
		return turnState{}, err
	}
	events, err := d.readEvents(ctx, at)
	state := buildState(events)
	state.terminated = state.terminated || saved.terminated
	return state, err
}
