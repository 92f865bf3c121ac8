package stream

import (
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/tool"
	"github.com/turnbook/turnbook/pkg/internal/tool/redact"
)

// This file redacts what comes from the provider, before it is staged or shown.

// redacted is a result that the provider already has, after redaction. Its model has seen the original, but the ledger
// need not keep that.
func (h *host) redacted(callID string, call provider.Call) *event.Result {
	if call.Result == nil {
		return nil
	}
	return new(h.redact.Apply(h.ctx, tool.NewContext(h.head, callID).Public(call.Name), *call.Result))
}

func (h *host) redactedEvent(data event.Payload) event.Payload {
	if progress, ok := data.(event.AgentToolCall); ok && progress.Output != "" {
		progress.Output = h.redacted(
			"",
			provider.Call{Name: progress.Title, Result: &event.Result{Output: progress.Output}},
		).Output
		data = progress
	}
	if !h.redact.AppliesTo(config.Output) {
		return data
	}
	switch data := data.(type) {
	case event.Message:
		data.Text = h.redactedOutput(data.Text)
		h.endPreview(data)
		return data
	case event.Reasoning:
		data.Text = h.redactedOutput(data.Text)
		return data
	case event.ModelResponded:
		if h.redact.FindsIn(data.Raw) {
			data.Raw = nil
		}
		return data
	case event.AgentPlan:
		data.Entries = h.redact.Strings(data.Entries)
		return data
	case event.AgentUpdate:
		data.Update = h.redact.Strings(data.Update)
		return data
	case event.AgentSessionInfo:
		data.Title = h.redactedOutput(data.Title)
		return data
	default:
		return data
	}
}

// redactedOutput also drops the raw form of the answer that a text is from, if the text has to change.
func (h *host) redactedOutput(text string) string {
	redacted := h.redact.Output(h.ctx, h.head.Ref, h.head.User, text)
	if redacted == text {
		return text
	}
	for i, staged := range slices.Backward(h.staged.Events) {
		if responded, isRaw := staged.(event.ModelResponded); isRaw {
			responded.Raw = nil
			h.staged.Events[i] = responded
			break
		}
	}
	return redacted
}

// previewable is as much of a message's next piece as may be shown already.
func (h *host) previewable(messageID, text string) string {
	if !h.redact.AppliesTo(config.Output) || h.deltas == nil {
		return text
	}
	if h.previews == nil {
		h.previews = map[string]*redact.Stream{}
	}
	if h.previews[messageID] == nil {
		h.previews[messageID] = h.redact.NewStream()
	}
	return h.previews[messageID].Write(text)
}

// endPreview shows what was held back of a message that is now whole.
func (h *host) endPreview(message event.Message) {
	if preview := h.previews[message.MessageID]; preview != nil {
		delete(h.previews, message.MessageID)
		if rest := preview.Rest(message.Text); rest != "" {
			h.deltas.add(message.MessageID, rest)
		}
	}
}
