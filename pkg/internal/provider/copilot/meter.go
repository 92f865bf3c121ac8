package copilot

import (
	"cmp"

	sdk "github.com/github/copilot-sdk/go"

	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// meter charges each model call on its own, at the price of the model that served it.
type meter struct {
	host provider.ChildHost
	// intended means that the ledger expects a model call, and staged that one's usage waits for the next commit.
	intended, staged bool
	served           string
}

func (m *meter) intend() error {
	if m.intended && !m.staged {
		return nil
	}
	m.intended = true
	m.staged = false
	return m.host.CommitIntent()
}

func (m *meter) used(used *sdk.AssistantUsageData, isRoot bool) error {
	model := cmp.Or(*cmp.Or(used.ResponseModel, new("")), used.Model)
	if isRoot {
		m.served = model
	}
	return m.spend(model, usage.Tokens{
		Input:      used.InputTokens,
		Output:     used.OutputTokens,
		CacheRead:  used.CacheReadTokens,
		CacheWrite: used.CacheWriteTokens,
		Reasoning:  used.ReasoningTokens,
	})
}

func (m *meter) compacted(done *sdk.SessionCompactionCompleteData) error {
	used := done.CompactionTokensUsed
	if used == nil {
		return nil
	}
	return m.spend(*cmp.Or(used.Model, &m.served), usage.Tokens{
		Input:      used.InputTokens,
		Output:     used.OutputTokens,
		CacheRead:  used.CacheReadTokens,
		CacheWrite: used.CacheWriteTokens,
	})
}

// spend takes figures whose input includes both cache figures, as the runtime gives them for every API.
func (m *meter) spend(model string, tokens usage.Tokens) error {
	if err := m.intend(); err != nil {
		return err
	}
	m.host.SetOrigin(session.Origin{Model: model})
	// No model call is free of input, so 0 stands for a server that reported nothing.
	m.staged = true
	if tokens.Input == nil || *tokens.Input == 0 {
		m.host.AddUsage(nil)
	} else {
		m.host.AddUsage(new(tokens.WithoutCached()))
	}
	m.host.SetOrigin(session.Origin{Model: cmp.Or(m.served, model)})
	return nil
}

// settle ends a hop. If no model call is known to have been lost, one that was only intended is withdrawn.
func (m *meter) settle(noneLost bool) error {
	if m.staged || !noneLost {
		return nil
	}
	return m.host.WithdrawIntent()
}
