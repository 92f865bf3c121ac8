package stream

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db/dbtest"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/queue/memory"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
	"github.com/turnbook/turnbook/pkg/internal/usage"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

type driverFunc func(provider.LoopHost) error

func (f driverFunc) Run(_ context.Context, _ provider.Turn, host provider.LoopHost) (*provider.End, error) {
	return nil, f(host)
}

// usageAfter runs a turn whose driver has committed its intent, and is then cancelled and does something more.
func usageAfter(t *testing.T, rest driverFunc) usage.Usage {
	current, err := config.Parse("test.yaml", []byte(`
providers: {main: {kind: openai-chat, api_key: "env:KEY"}}
agents: {support: {provider: main, model: m}}`))
	require.NoError(t, err)
	runtime := worker.NewRuntime(worker.Parts{Config: current, DB: dbtest.Open(t), Wakes: memory.New()})
	ref := session.Ref{Tenant: "acme", ID: "s1"}
	turnID, err := runtime.Turns.Accept(t.Context(), turns.Submission{
		Ref: ref, Request: session.TurnRequest{Agent: "support"},
	})
	require.NoError(t, err)
	driver := driverFunc(func(host provider.LoopHost) error {
		require.NoError(t, host.CommitIntent())
		_, err := runtime.Engine.Apply(t.Context(), ref, session.Cancel{TurnID: turnID})
		require.NoError(t, err)
		return rest(host)
	})
	connect := func(context.Context, config.Provider) (provider.Driver, error) { return driver, nil }

	require.NoError(t, New(runtime, connect).Handle(t.Context(), session.Wake{Ref: ref}))

	head, err := runtime.Engine.Ledger.Head(t.Context(), ref)
	require.NoError(t, err)
	return head.Usage()
}

func TestAModelCallIsBilledWhenACancelRefusesTheNextOne(t *testing.T) {
	billed := usageAfter(t, func(host provider.LoopHost) error {
		host.AddUsage(usage.OfCall(&usage.Tokens{Input: new(int64(1)), Output: new(int64(7))}))
		return host.CommitIntent()
	})
	assert.Equal(t, usage.Final, billed.Status)
	assert.Equal(t, new(int64(7)), billed.Output)
}

func TestAModelCallThatWasRefusedAfterACancelIsKnownToHaveCostNothing(t *testing.T) {
	billed := usageAfter(t, provider.LoopHost.WithdrawIntent)
	assert.Equal(t, usage.Final, billed.Status)
	assert.Zero(t, usage.OrZero(billed.Output))
}
