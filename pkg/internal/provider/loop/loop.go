// Package loop is Turnbook's own agent loop, over any API that answers one model call at a time. It keeps no state:
// each step sends the conversation in the ledger, and commits the whole reply before any tool runs.
package loop

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Model makes one streamed model call. It returns a reply even with an error, to carry any usage that is known.
type Model interface {
	Call(context.Context, Request) (*Reply, error)
}

// Request is one model call.
type Request struct {
	Agent    *config.Agent
	Messages []Message
	// CacheKey is the same for the calls that share a prefix.
	CacheKey string
	// Delta previews the next piece of the reply's nth message.
	Delta func(n int, text string)
	// CallID returns the id to use for a call of the reply: the provider's, unless that is missing or taken.
	CallID func(given string) string
}

// Message is a user's or the assistant's. Each of its calls has a result.
type Message struct {
	Role    string
	Content []event.Part
	Calls   []Call
	// Raw, if set, is an earlier Reply.Raw of this provider's, to send in place of Content and the calls' requests.
	Raw json.RawMessage
}

// Call is a tool call. Arguments is JSON text, and in a request always an object.
type Call struct {
	ID, Name, Arguments string
	Output              string
	Attachments         []event.Part
	Failed              bool
}

// Reply is a model call's whole output.
type Reply struct {
	// Messages need only their text and phase.
	Messages  []event.Message
	Reasoning []string
	Calls     []Call
	Raw       json.RawMessage
	Model     string
	Tokens    *usage.Tokens
	// StopReason is empty for an ordinary end. Otherwise the output may be cut short, and no call in it is run.
	StopReason string
}

// Driver runs the loop over a model API.
type Driver struct{ Model Model }

var _ provider.LoopDriver = (*Driver)(nil)

// Run takes one step. The turn then ends, or waits for the step's tools.
func (d *Driver) Run(ctx context.Context, turn provider.Turn, host provider.LoopHost) (*provider.End, error) {
	entries, err := host.History()
	if err != nil {
		return nil, err
	}
	responded := event.ModelResponded{}
	responded.ReplayKey, err = turn.Agent.Fingerprint()
	if err != nil {
		return nil, err
	}
	// The ids are the same on every try at a step, so that a client replaces a lost try's text.
	itemID := func(kind string, n int) string {
		return fmt.Sprintf("%s_%s_%d", kind, ids.Digest(turn.ID, fmt.Sprint(turn.Step)), n)
	}
	request := Request{
		Agent:    turn.Agent,
		Messages: messages(entries, responded.ReplayKey),
		CacheKey: ids.Digest(turn.Session.Tenant, turn.Session.ID),
		Delta:    func(n int, text string) { host.Delta(itemID("msg", n), text) },
		CallID:   callIDs(entries, host, func(n int) string { return itemID("call", n) }),
	}
	reply, err := d.callWithFallbacks(ctx, host, request, entries, &responded)
	// A request that is too large is handled in the same way as a prompt that is too long.
	if failed := provider.Details(err); failed.Status == http.StatusRequestEntityTooLarge {
		failed.Code = event.CodeContextLength
		return nil, &failed
	}
	if err != nil {
		return nil, provider.NoSuchModel(err, turn.Agent.Model)
	}

	return report(host, reply, responded, itemID), nil
}

// report stages a reply's events and calls. It returns the turn's end, or nil if there are calls to wait for.
func report(
	host provider.LoopHost,
	reply *Reply,
	responded event.ModelResponded,
	itemID func(kind string, n int) string,
) *provider.End {
	if reply.StopReason != "" {
		reply.Calls = nil
		reply.Raw = nil
	}
	responded.Raw = reply.Raw
	responded.Calls = len(reply.Calls)
	host.Emit(responded)
	for n, text := range reply.Reasoning {
		host.Emit(event.Reasoning{ReasoningID: itemID("rs", n), Text: text})
	}
	for n, message := range reply.Messages {
		message.MessageID = itemID("msg", n)
		message.Role = event.AssistantRole
		host.Emit(message)
	}
	for _, call := range reply.Calls {
		host.Call(provider.Call{ID: call.ID, Name: call.Name, Arguments: call.Arguments})
	}
	if len(reply.Calls) > 0 {
		return nil
	}
	return &provider.End{StopReason: reply.StopReason}
}

// callWithFallbacks makes a model call. If the provider refuses earlier reasoning or a tool's files, it leaves those
// out and asks again, since otherwise every later turn would fail too.
func (d *Driver) callWithFallbacks(
	ctx context.Context,
	host provider.LoopHost,
	request Request,
	entries []event.Entry,
	responded *event.ModelResponded,
) (*Reply, error) {
	for textOnly := false; ; {
		reply, err := d.call(ctx, host, request)
		failed := provider.Details(err)
		refusedReasoning := (failed.Status == http.StatusBadRequest || failed.Status == http.StatusNotFound) &&
			failed.Mentions("signature", "thinking", "encrypted", "reasoning", "item with id")
		switch {
		case refusedReasoning && replays(request.Messages):
			request.Messages = messages(entries, "")
			responded.Fresh = true
			if textOnly {
				dropAttachments(request.Messages)
			}
		case provider.RefusedContent(err) && failed.Code != event.CodeContextLength:
			dropped := dropAttachments(request.Messages)
			if !dropped {
				return reply, err
			}
			textOnly = true
		default:
			return reply, err
		}
	}
}

// call makes one model call. It commits the intent first, because a call whose reply is lost is still paid for.
func (d *Driver) call(ctx context.Context, host provider.LoopHost, request Request) (*Reply, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := host.CommitIntent(); err != nil {
		return nil, err
	}
	reply, err := d.Model.Call(ctx, request)
	if failed := provider.Details(err); failed.NotSent || failed.Answered() {
		withdrawErr := host.WithdrawIntent()
		return reply, cmp.Or(withdrawErr, err)
	}
	host.SetOrigin(session.Origin{Model: cmp.Or(reply.Model, request.Agent.Model)})
	host.AddUsage(usage.OfCall(reply.Tokens))
	return reply, err
}

// messages turns the conversation into a request's messages. It sends the provider's raw output back only for the
// latest consecutive replies that have one. A signature may cover everything before it, so reasoning may be left out
// at the start but not in the middle.
func messages(entries []event.Entry, replayKey string) []Message {
	all := make([]Message, len(entries))
	replaying := true
	for i, entry := range slices.Backward(entries) {
		all[i] = Message{Role: entry.Role, Content: history.Prompt(entry)}
		if entry.Role != event.AssistantRole {
			continue
		}
		response := entry.Response
		replaying = replaying && response != nil && response.Raw != nil && response.ReplayKey == replayKey &&
			response.Calls == len(entry.Calls)
		for _, call := range entry.Calls {
			sent := Call{
				ID:        call.CallID,
				Name:      call.Name,
				Arguments: "{}",
				Output:    provider.ResultText(call.Output),
				Failed:    call.Outcome != event.OutcomeOK,
			}
			sent.Attachments = call.Attachments
			if call.Arguments[0] == '{' {
				sent.Arguments = string(call.Arguments)
			}
			if replaying {
				sent.ID = call.ProviderCallID
			}
			all[i].Calls = append(all[i].Calls, sent)
		}
		if replaying {
			all[i].Raw = response.Raw
			replaying = !response.Fresh
		}
	}
	return all
}

// dropAttachments leaves only the text of tools' results, and reports whether that changed anything.
func dropAttachments(messages []Message) (dropped bool) {
	for _, message := range messages {
		for i, call := range message.Calls {
			if call.Attachments != nil {
				message.Calls[i].Output = provider.WithoutAttachments(call.Output)
				message.Calls[i].Attachments = nil
				dropped = true
			}
		}
	}
	return dropped
}

// Parts is a call's result, with its text first.
func (c Call) Parts() []event.Part {
	return append([]event.Part{{Type: event.TextPart, Text: c.Output}}, c.Attachments...)
}

func replays(messages []Message) bool {
	return slices.ContainsFunc(messages, func(m Message) bool { return m.Raw != nil })
}

// callIDs returns the function for Request.CallID.
func callIDs(entries []event.Entry, host provider.LoopHost, newID func(n int) string) func(string) string {
	taken := map[string]bool{"": true}
	for _, entry := range entries {
		for _, call := range entry.Calls {
			taken[call.ProviderCallID] = true
		}
	}
	return func(id string) string {
		// A compaction may have taken an earlier call of this turn out of the conversation.
		if _, finished := host.Result(id); finished || taken[id] {
			id = newID(len(taken))
		}
		taken[id] = true
		return id
	}
}

// StreamError describes an error that came inside a stream. Overloads, rate limits and server faults are retryable.
func StreamError(account provider.Account, vendor provider.VendorError) error {
	failure := account.Failure(vendor)
	retryable := []string{"server_error", "server_overloaded", "overloaded_error", "api_error", "timeout_error"}
	return &provider.Error{
		Failure: *failure,
		Retryable: failure.Code == event.CodeRateLimit || slices.Contains(retryable, vendor.Code) ||
			slices.Contains(retryable, vendor.Type),
	}
}

// EndedEarly is the error of a stream that ended before its answer did. cause is nil if nothing says why.
func EndedEarly(account provider.Account, cause error) error {
	return cmp.Or(cause, error(provider.Retryable(account.Vendor+"'s answer ended early")))
}
