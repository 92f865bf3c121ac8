package copilot

import (
	"cmp"

	sdk "github.com/github/copilot-sdk/go"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// This file turns what the model says, and how it fails, into ours.

// messageID is the same on every try, so that a client replaces a lost try's text.
func (h *hop) messageID() string { return provider.ItemID("msg", h.turn.ID, h.at.Said) }

func (h *hop) said(message *sdk.AssistantMessageData) {
	if text := message.ReasoningText; text != nil && *text != "" {
		h.host.Emit(event.Reasoning{ReasoningID: provider.ItemID("rs", h.turn.ID, h.at.Said), Text: h.Scrub(*text)})
	}
	if text := h.cut + message.Content; text != "" {
		h.host.Emit(
			event.Message{
				MessageID: h.messageID(),
				Role:      event.AssistantRole,
				Text:      h.Scrub(text),
				Phase:     *cmp.Or(message.Phase, new("")),
			},
		)
	}
	h.streamed.Reset()
	h.cut = ""
	h.at.Said++
	h.host.Checkpoint(h.at)
	for _, requested := range message.ToolRequests {
		h.round = append(h.round, h.call(requested.ToolCallID))
	}
}

// keepCut holds on to text that ended at the token limit. The runtime has the model go on, and tells only of the last part.
func (h *hop) keepCut() {
	if h.stopReason == provider.MaxTokens {
		h.cut += h.streamed.String()
	}
	h.streamed.Reset()
}

// callFailed ends the turn on a lack of quota, which the runtime would retry for a minute as it does any 429.
func (h *hop) callFailed(failed *sdk.ModelCallFailureData) {
	h.streamed.Reset()
	h.refusal = *cmp.Or(failed.ErrorCode, new(""))
	if failed.StatusCode == nil {
		return
	}
	if refused := h.account().Refused(
		int(*failed.StatusCode),
		provider.VendorError{Code: h.refusal},
	); refused.Code == event.CodeQuota {
		h.failure = refused
		h.idle = true
	}
}

// explain keeps the runtime's and the vendor's codes.
func (h *hop) explain(failed *sdk.SessionErrorData) error {
	vendor := provider.VendorError{
		Type:    failed.ErrorType,
		Code:    cmp.Or(*cmp.Or(failed.ProviderErrorCode, &h.refusal), *cmp.Or(failed.ErrorCode, new(""))),
		Message: h.Scrub(failed.Message),
	}
	if failed.StatusCode != nil {
		return provider.NoSuchModel(h.account().Refused(int(*failed.StatusCode), vendor), h.turn.Agent.Model)
	}
	// Without a status, a query that failed never got its whole answer.
	failure := h.account().Failure(vendor)
	return &provider.Error{
		Failure:   *failure,
		Retryable: failure.Code == event.CodeRateLimit || failure.Code == event.CodeProvider && failed.ErrorType == "query",
	}
}
