package copilot

import (
	"cmp"

	sdk "github.com/github/copilot-sdk/go"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// This file turns the model's messages and failures into our events and errors.

// messageID is the same on every try, so that a client replaces a lost try's text.
func (r *run) messageID() string { return provider.ItemID("msg", r.turn.ID, r.at.MessageCount) }

func (r *run) onMessage(message *sdk.AssistantMessageData) {
	if text := message.ReasoningText; text != nil && *text != "" {
		r.host.Emit(event.Reasoning{ReasoningID: provider.ItemID("rs", r.turn.ID, r.at.MessageCount), Text: r.Scrub(*text)})
	}
	if text := r.cut + message.Content; text != "" {
		r.host.Emit(event.Message{
			MessageID: r.messageID(),
			Role:      event.AssistantRole,
			Text:      r.Scrub(text),
			Phase:     *cmp.Or(message.Phase, new("")),
		})
	}
	r.streamed.Reset()
	r.cut = ""
	r.at.MessageCount++
	r.host.Checkpoint(r.at)
	for _, requested := range message.ToolRequests {
		r.round = append(r.round, r.call(requested.ToolCallID))
	}
}

// keepCut keeps text that ended at the token limit. The runtime has the model continue, and reports only the last part.
func (r *run) keepCut() {
	if r.stopReason == provider.MaxTokens {
		r.cut += r.streamed.String()
	}
	r.streamed.Reset()
}

// onModelCallFailed ends the turn on a lack of quota, which the runtime would retry for a minute as it does any 429.
func (r *run) onModelCallFailed(failed *sdk.ModelCallFailureData) {
	r.streamed.Reset()
	r.refusal = r.Scrub(*cmp.Or(failed.ErrorCode, new("")))
	if failed.StatusCode == nil {
		return
	}
	refused := r.account().Refused(int(*failed.StatusCode), provider.VendorError{Code: r.refusal})
	if refused.Code == event.CodeQuota {
		r.failure = refused
		r.idle = true
	}
}

// explain turns a session's error into ours, and keeps the runtime's and the vendor's codes.
func (r *run) explain(failed *sdk.SessionErrorData) error {
	vendor := provider.VendorError{
		Type:    failed.ErrorType,
		Code:    r.Scrub(cmp.Or(*cmp.Or(failed.ProviderErrorCode, &r.refusal), *cmp.Or(failed.ErrorCode, new("")))),
		Message: r.Scrub(failed.Message),
	}
	if failed.StatusCode != nil {
		return provider.NoSuchModel(r.account().Refused(int(*failed.StatusCode), vendor), r.turn.Agent.Model)
	}
	// Without a status, a query that failed never got its whole answer.
	failure := r.account().Failure(vendor)
	return &provider.Error{
		Failure:   *failure,
		Retryable: failure.Code == event.CodeRateLimit || failure.Code == event.CodeProvider && failed.ErrorType == "query",
	}
}
