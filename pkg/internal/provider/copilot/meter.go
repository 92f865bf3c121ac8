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
	// intended means that the ledger expects a model call. staged means that a call's usage waits for the next commit.
	intended, staged bool
	served           string
}

// commitIntent makes sure that the ledger expects a model call. It also commits the previous call's usage.
func (m *meter) commitIntent() error {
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

// spend stages a model call's usage. The runtime counts cache reads and writes as part of the input, for every API.
func (m *meter) spend(model string, tokens usage.Tokens) error {
	if err := m.commitIntent(); err != nil {
		return err
	}
	m.host.SetOrigin(session.Origin{Model: model})
	m.staged = true
	// Every model call has some input, so 0 means that the server reported nothing.
	if tokens.Input == nil || *tokens.Input == 0 {
		m.host.AddUsage(usage.Reading{})
	} else {
		m.host.AddUsage(usage.OfCall(new(tokens.WithoutCached())))
	}
	m.host.SetOrigin(session.Origin{Model: cmp.Or(m.served, model)})
	return nil
}

// finish ends a run. It withdraws an intent that no usage followed, unless that model call may have been lost.
func (m *meter) finish(noneLost bool) error {
	if m.staged || !noneLost {
		return nil
	}
	return m.host.WithdrawIntent()
}
