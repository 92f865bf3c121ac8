package mcptool

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/tool"
)

// deaf greets a client, and then never reads again.
const deaf = `read line; echo '{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"no"}}'
read line; echo '{"jsonrpc":"2.0","id":2,"result":{"protocolVersion":"2025-06-18","capabilities":{},` +
	`"serverInfo":{"name":"deaf","version":"1"}}}'
trap '' TERM; sleep 600`

func TestAChildThatStopsReadingHoldsUpNoCallAndIsReplaced(t *testing.T) {
	t.Parallel()
	pool := NewPool(&secret.Resolver{}, nil)
	defer pool.Close()
	server := config.MCPServer{Connection: config.Connection{Transport: config.Stdio, Command: []string{"sh", "-c", deaf}}}
	prepared, err := pool.Prepare(
		t.Context(),
		tool.Call{Server: server, Arguments: []byte(`{"text":"` + strings.Repeat("x", 1<<20) + `"}`)},
	)
	require.NoError(t, err)
	stuck := pool.open[server.Source()]
	require.NotNil(t, stuck)

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	assert.Equal(t, event.OutcomeUnknown, prepared.Send(ctx).Outcome)
	_, err = pool.List(ctx, server, false)
	require.ErrorContains(t, err, "no answer")
	assert.Empty(t, pool.open)
	<-stuck.lifetime.Done()
}
