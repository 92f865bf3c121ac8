// Package loop is Turnbook's own agent loop, over any API that answers one model call at a time. It keeps no state:
// each step sends the conversation in the ledger, and commits the whole reply before any tool runs.
package loop

import (
	"context"
	"fmt"
	"net/http"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Driver runs the loop over a model API.
type Driver struct{ Model Model }

var _ provider.LoopDriver = (*Driver)(nil)

// Run takes one step. The turn then ends, or waits for the step's tools.
func (d *Driver) Run(ctx context.Context, turn provider.Turn, host provider.LoopHost) (*provider.End, error) {
	s := &step{model: d.Model, turn: turn, host: host}
	var err error
	s.entries, err = host.History()
	if err != nil {
		return nil, err
	}
	s.replayKey, err = turn.Agent.Fingerprint()
	if err != nil {
		return nil, err
	}
	if err := s.checkToolChoice(); err != nil {
		return nil, err
	}
	if end := s.checkContextTokens(); end != nil {
		return end, nil
	}
	reply, err := s.call(ctx, s.request(s.entries, nil))
	r := recovery{step: s, reply: reply, err: err, first: provider.Details(err)}
	if turn.Summary {
		return r.recoverSummary(ctx)
	}
	return r.recover(ctx)
}

// step is one step of a turn. It makes one model call, and more only if the provider refuses that.
type step struct {
	model     Model
	turn      provider.Turn
	host      provider.LoopHost
	entries   []event.Entry
	replayKey string
	// previewed means that readers have been shown some text of this step.
	previewed bool
	// fresh means that the reply was got without the earlier answers' raw forms.
	fresh bool
}

// itemID is the same on every try at a step, so that a client replaces a lost try's text.
func (s *step) itemID(kind string, n int) string {
	return fmt.Sprintf("%s_%s_%d", kind, ids.Digest(s.turn.ID, fmt.Sprint(s.turn.Step)), n)
}

// conclude ends the step with a model call's result.
func (s *step) conclude(reply *Reply, err error) (*provider.End, error) {
	if failed := provider.Details(err); failed.Status == http.StatusRequestEntityTooLarge {
		return nil, failed.AsOverflow()
	}
	if err != nil {
		return nil, provider.NoSuchModel(err, s.turn.Agent.Model)
	}
	return s.report(reply), nil
}

// compactOr has the conversation compacted. If that has just been done, it ends the step with a call's result instead.
func (s *step) compactOr(reply *Reply, err error) (*provider.End, error) {
	if s.turn.Compacted {
		return s.conclude(reply, err)
	}
	return &provider.End{Compact: true}, nil
}

// report stages a reply's events and calls. It returns the turn's end, or nil if there are calls to wait for.
func (s *step) report(reply *Reply) *provider.End {
	if reply.StopReason != "" {
		reply.Calls = nil
		reply.Raw = nil
	}
	responded := event.ModelResponded{Raw: reply.Raw, ReplayKey: s.replayKey, Calls: len(reply.Calls), Fresh: s.fresh}
	responded.Refused = reply.StopReason == provider.Refusal
	if len(reply.Calls) > 0 {
		responded.ModelKey = s.turn.Agent.ModelKey()
	}
	if tokens := reply.Tokens; tokens != nil && s.turn.Agent.ContextTokens > 0 {
		responded.ContextTokens = tokens.AllInput() + usage.OrZero(tokens.Output)
	}
	s.host.Emit(responded)
	for n, text := range reply.Reasoning {
		s.host.Emit(event.Reasoning{ReasoningID: s.itemID("rs", n), Text: text})
	}
	for n, message := range reply.Messages {
		message.MessageID = s.itemID("msg", n)
		message.Role = event.AssistantRole
		s.host.Emit(message)
	}
	for _, call := range reply.Calls {
		s.host.Call(provider.Call{ID: call.ID, Name: call.Name, Arguments: call.Arguments})
	}
	if len(reply.Calls) > 0 {
		return nil
	}
	return &provider.End{StopReason: reply.StopReason}
}
