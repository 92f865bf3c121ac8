package scenario

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

func (w *world) sweptNow(failed bool) {
	_, deployed := w.tuned()
	require.NoError(w, checkup.SaveSweep(w.ctx, deployed.runtime.DB, checkup.Sweep{At: time.Now(), Failed: failed}))
}

// findings maps each check that is not ok to its status and detail.
func (w *world) findings(app *client.Client) map[string]string {
	found := map[string]string{}
	for _, check := range app.Checkup(w.ctx) {
		assert.NotContains(w, check.Detail, "canary")
		if check.Status != "ok" {
			found[check.Name] = check.Status + ": " + check.Detail
		}
	}
	return found
}

func TestACheckupTriesEachProvidersKeyAndCallsNoModel(t *testing.T) {
	kinds := []string{
		config.OpenAIAgents, config.OpenAIChat, config.OpenAIResponses, config.AnthropicMessages, config.AnthropicSessions,
	}
	for _, kind := range kinds {
		runOn(t, kind, chat, agentsim.Quirks{}, func(w *world) {
			w.sweptNow(false)
			var lines []string
			for _, check := range w.client().Checkup(w.ctx) {
				lines = append(lines, check.Status+" "+check.Name)
			}
			assert.Equal(w, []string{
				"ok server", "ok key", "ok streaming", "ok stream queue", "ok env:PROVIDER_KEY", "ok provider main",
				"ok tool queue", "ok env:SHOP_AUTH", "ok notify queue", "ok usage queue", "ok reconciler",
			}, lines)

			w.setEnv("PROVIDER_KEY", "sk-canary-revoked")
			assert.Regexp(w, `^map\[provider main:failed: it answered HTTP 401.*check the provider's api_key\]$`,
				fmt.Sprint(w.findings(w.client())))
			assert.Empty(w, w.sim.Turns())
		})
	}
}

// buffering is a proxy that holds each response until it is whole.
type buffering struct{ next http.RoundTripper }

func (b buffering) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer func(body io.Closer) { _ = body.Close() }(response.Body)
	content, err := io.ReadAll(response.Body)
	response.Body = io.NopCloser(bytes.NewReader(content))
	return response, err
}

func TestACheckupNamesEachFaultAndItsRemedy(t *testing.T) {
	type fault func(*world, *client.Client)
	providerAnswers := func(status int) fault {
		return func(w *world, _ *client.Client) {
			w.answerFirst(func(out http.ResponseWriter, _ *http.Request) {
				out.WriteHeader(status)
				_, _ = io.WriteString(out, "<html>Hello</html>")
			})
		}
	}
	for _, each := range []struct {
		check, finding string
		cause          fault
	}{
		{"server", "failed: .*stage prefix", func(_ *world, app *client.Client) { app.URL += "/prod" }},
		{"key", "failed: ", func(_ *world, app *client.Client) { app.Key = "wrong" }},
		{"streaming", "failed: .*turn off buffering", func(w *world, app *client.Client) {
			app.Transport = buffering{w.http}
		}},
		{"workers", "skipped: only the operator", func(w *world, app *client.Client) {
			app.Key = w.makeKey(object{"scopes": scopes}).Key
		}},
		{"env:SHOP_AUTH", "failed: tools.refund.http.headers.Authorization needs it", func(w *world, _ *client.Client) {
			w.setEnv("SHOP_AUTH", "")
		}},
		{"provider main", "failed: .*check its base_url", func(w *world, _ *client.Client) {
			w.deploy("KIND_URL", "http://nowhere.invalid")
		}},
		{"provider main", "skipped: .*HTTP 404", func(w *world, _ *client.Client) {
			w.deploy("KIND_URL", baseURL(w.kind)+"/other")
		}},
		{"provider main", "failed: .*HTTP 502.*may be down", providerAnswers(http.StatusBadGateway)},
		{"provider main", "skipped: it is limiting", providerAnswers(http.StatusTooManyRequests)},
		{"provider main", "failed: .*not JSON; check its base_url", providerAnswers(http.StatusOK)},
		{"MCP server docs", "failed: ", func(w *world, _ *client.Client) {
			w.deploy("prices:", "mcp_servers: {docs: {url: 'http://nowhere.invalid/mcp'}}\nprices:")
		}},
		{"tool queue", "failed: no worker answered.*event source mapping", func(w *world, _ *client.Client) {
			w.tune(func(k *knobs) {
				k.copies = func(wake session.Wake) int { return map[bool]int{false: 1}[wake.Worker == session.ToolWorker] }
			})
		}},
		{"reconciler", "failed: it last ran 5m.*EventBridge rule", func(*world, *client.Client) { pass(5 * time.Minute) }},
		{"reconciler", "failed: .*left work behind", func(w *world, _ *client.Client) { w.sweptNow(true) }},
	} {
		t.Run(each.check, func(t *testing.T) {
			runOn(t, config.OpenAIChat, chat, agentsim.Quirks{}, func(w *world) {
				w.sweptNow(false)
				app := w.client()
				each.cause(w, app)
				found := w.findings(app)
				assert.Len(w, found, 1)
				assert.Regexp(w, "^"+each.finding, found[each.check])
			})
		})
	}
}

func TestAModelAPIIsCheckedOnlyWhenAskedAndNoMoreOftenThanAsked(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		check := func(query string) *api.ProviderCheck {
			return only(w, get[api.List[api.Provider]](w, "/v1/providers"+query).Data).Check
		}
		assert.Nil(w, check(""))
		first := check("?max_age=30")
		assert.Equal(w, "ok", first.Status)
		w.sim.Inject(agentsim.Fault{Op: agentsim.ListModels, Times: -1, Status: http.StatusBadGateway})
		assert.Equal(w, first, check("?max_age=30"))
		assert.Equal(w, 1, w.sim.Requests(agentsim.ListModels))
		pass(31 * time.Second)
		second := check("?max_age=30")
		assert.Equal(w, "failed", second.Status)
		assert.Contains(w, *second.Detail, "HTTP 502")
	})
}
