//go:build !aws

package scenario

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/testproc"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// recipes says, for each heading of docs/recipes.md, where the vendor takes requests and which header holds the key.
// The recording, if there is one, is a plain answer from that vendor.
var recipes = map[string]struct{ url, keyHeader, habits, recording string }{
	"OpenAI": {
		"api.openai.com/v1/responses", "Authorization", "", "openai-openai-responses-moderation-stream.sse",
	},
	"Anthropic": {"api.anthropic.com/v1/messages", "Authorization", "", "anthropic-anthropic-text.sse"},
	"Azure": {
		"my-resource.openai.azure.com/openai/deployments/my-deployment/chat/completions?api-version=2024-10-21",
		"Api-Key", "azure", "openai-azure-model-router-1.sse",
	},
	"Bedrock": {
		"bedrock-runtime.us-east-1.amazonaws.com/model/us.amazon.nova-2-lite-v1%3A0/converse-stream",
		"Authorization", "", "",
	},
	"Gemini": {"generativelanguage.googleapis.com/v1beta/openai/chat/completions", "Authorization", "", ""},
	"OpenRouter": {
		"openrouter.ai/api/v1/chat/completions", "Authorization", "openrouter",
		"openrouter-openrouter-streaming-reasoning.sse",
	},
	"Groq": {
		"api.groq.com/openai/v1/chat/completions", "Authorization", "groq", "groq-tool-use-failed-error-streaming-2.sse",
	},
	"vLLM":   {"127.0.0.1:8000/v1/chat/completions", "", "", ""},
	"Ollama": {"127.0.0.1:11434/v1/chat/completions", "", "", ""},
}

// useRecipe deploys a recipe's provider and model, with the base config's tools.
func (w *world) useRecipe(recipe string) {
	var written struct{ Providers, Agents map[string]object }
	require.NoError(w, yaml.Unmarshal([]byte(recipe), &written))
	provider := only(w, slices.Collect(maps.Values(written.Providers)))
	agent := only(w, slices.Collect(maps.Values(written.Agents)))
	delete(agent, "provider")
	var keys []string
	for key, value := range agent {
		keys = append(keys, fmt.Sprintf("%s: %s", key, mustJSON(w, value)))
	}
	for _, variable := range regexp.MustCompile(`env:(\w+)`).FindAllStringSubmatch(recipe, -1) {
		w.setEnv(variable[1], providerKey)
	}
	w.deploy(baseProvider, mustJSON(w, provider), "model: test-model", strings.Join(keys, "\n    "))
}

func mustJSON(w *world, value any) string {
	encoded, err := json.Marshal(value)
	require.NoError(w, err)
	return string(encoded)
}

// The vendors' hosts are names on the world's own network, which is in memory.
func TestEachRecipeReachesItsVendorAndCompletesATurnWithATool(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testproc.Root(), "docs/recipes.md"))
	require.NoError(t, err)
	sections := regexp.MustCompile("(?s)\n## (\\w+)\n.*?```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	require.Len(t, sections, len(recipes))
	for _, section := range sections {
		vendor, isListed := recipes[section[1]]
		require.True(t, isListed, section[1])
		t.Run(section[1], func(t *testing.T) {
			runOn(t, config.OpenAIChat, thinker, agentsim.Quirks{ChatHost: vendor.habits}, func(w *world) {
				address, err := url.Parse("//" + vendor.url)
				require.NoError(w, err)
				var answer atomic.Pointer[http.HandlerFunc]
				answer.Store(new(http.HandlerFunc(w.simulateAnyRoute)))
				w.serve(address.Hostname(), http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
					assert.Equal(w, vendor.url, r.Host+r.URL.RequestURI())
					for _, header := range []string{"Authorization", "Api-Key"} {
						assert.Equal(w, header == vendor.keyHeader, r.Header.Get(header) != "", header)
					}
					(*answer.Load())(out, r)
				}))
				w.credentials = role
				w.useRecipe(section[2])
				assert.Equal(w, usage.Final, w.finish(w.send("track")).Usage.Status)
				assert.Len(w, w.shopEffects(), 2)
				assert.Empty(w, w.omitted())

				if vendor.recording != "" {
					stream := string(recorded(w.T, "model-streams/"+vendor.recording))
					answer.Store(new(replying(200, stream, "Content-Type", "text/event-stream")))
					turn := w.finish(w.send("hi"))
					assert.NotEmpty(w, *turn.Output)
					assert.Equal(w, usage.Final, turn.Usage.Status)
				}
			})
		})
	}
}

// simulateAnyRoute hands a request to the simulator, whatever its path starts with and wherever its key is.
func (w *world) simulateAnyRoute(out http.ResponseWriter, r *http.Request) {
	if route := regexp.MustCompile(`/(chat/completions|responses|messages)$`).FindString(r.URL.Path); route != "" {
		r.URL.Path = "/v1" + route
		r.Header.Set("Authorization", "Bearer "+providerKey)
	}
	w.sim.ServeHTTP(out, r)
}
