package agentsim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestAnAnthropicSessionTakesOnlyTheDocumentedModelAndTools(t *testing.T) {
	s := New("key", Script(Step{}), Quirks{})
	defer s.Close()
	post := func(path, body string) (status int, id string) {
		r := httptest.NewRequestWithContext(t.Context(), "POST", "/v1/"+path, strings.NewReader(body))
		r.Header.Set("X-Api-Key", "key")
		r.Header.Set("Anthropic-Version", "2026-10-21")
		r.Header.Set("Anthropic-Beta", "managed-agents-2026-04-01")
		recorder := httptest.NewRecorder()
		s.ServeHTTP(recorder, r)
		var made struct{ ID string }
		_ = json.Unmarshal(recorder.Body.Bytes(), &made)
		return recorder.Code, made.ID
	}
	_, agent := post("agents", `{"name": "a", "model": "m"}`)
	_, environment := post("environments", `{"name": "e", "config": {"type": "cloud"}}`)
	tools := func(count int) string {
		const tool = `{"type": "custom", "name": "f", "description": "F", "input_schema": {"type": "object"}}`
		return `"model": "m", "tools": [` + strings.Repeat(tool+",", count-1) + tool + "]"
	}
	for settings, want := range map[string]int{
		`"model": {"id": "m", "effort": "low"}`:           http.StatusOK,
		`"model": {"id": "m", "effort": {"type": "max"}}`: http.StatusOK,
		`"model": {"id": "m", "effort": "minimal"}`:       http.StatusBadRequest,
		`"model": {"id": "m", "reasoning_effort": "low"}`: http.StatusBadRequest,
		`"model": {"effort": "low"}`:                      http.StatusBadRequest,
		`"model": "m", "effort": "low"`:                   http.StatusBadRequest,
		tools(256):                                        http.StatusOK,
		tools(257):                                        http.StatusBadRequest,
	} {
		const body = `{"agent": {"type": "agent_with_overrides", "id": %q, %s}, "environment_id": %q}`
		status, _ := post("sessions", fmt.Sprintf(body, agent, settings, environment))
		assert.Equal(t, want, status, "%.80s", settings)
	}
}

func TestAnOpenAISessionTakesOnlyTheDocumentedEffort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New("key", Script(Step{}), Quirks{})
		defer s.Close()
		for setting, want := range map[string]int{
			`"reasoning": {"effort": "low"}`:  http.StatusCreated,
			`"reasoning": {"effort": "some"}`: http.StatusBadRequest,
			`"reasoning": "low"`:              http.StatusBadRequest,
			`"reasoning_effort": "low"`:       http.StatusBadRequest,
		} {
			status, _ := ask(t, s, "POST", "", strings.Replace(validCreate, `"m"`, `"m", `+setting, 1))
			assert.Equal(t, want, status, setting)
		}
	})
}
