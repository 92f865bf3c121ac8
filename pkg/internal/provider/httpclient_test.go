package provider

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// net/http reads these variables once, so this must be the package's only test that picks a proxy.
func TestNoProxyExemptsAHost(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://proxy.invalid")
	t.Setenv("NO_PROXY", "direct.invalid")
	for host, proxied := range map[string]bool{"provider.invalid": true, "direct.invalid": false} {
		proxy, err := NewTransport().(*http.Transport).Proxy(&http.Request{URL: &url.URL{Scheme: "https", Host: host}})
		require.NoError(t, err)
		assert.Equal(t, proxied, proxy != nil, host)
	}
}
