package drivers

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/provider/openaiagents"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

func TestARotatedKeyIsUsedWithinFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stored := "old"
		connect := Connector(
			&secret.Resolver{Fetch: func(context.Context, string) (string, error) { return stored, nil }},
			nil,
			nil,
		)
		keyInUse := func() string {
			driver, err := connect(t.Context(), config.Provider{Kind: config.OpenAIAgents, APIKey: "secret:key"})
			require.NoError(t, err)
			return driver.(*openaiagents.Driver).Key
		}
		keyInUse()
		stored = "new"
		assert.Equal(t, "old", keyInUse(), "it is cached")
		time.Sleep(5 * time.Minute)
		assert.Equal(t, "new", keyInUse())
	})
}
