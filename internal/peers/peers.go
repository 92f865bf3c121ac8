// Package peers finds the third-party programs that make test-peers installs, and gives them a model to talk to.
package peers

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

//go:embed *.mts *.py
var sources embed.FS

// Find returns the real path of one of the programs.
func Find(t testing.TB, name string) string {
	path, err := exec.LookPath(name)
	require.NoError(t, err, "run this suite with make test-peers")
	path, err = filepath.EvalSymlinks(path)
	require.NoError(t, err)
	return path
}

// toolsDir is where the programs are installed.
func toolsDir(t testing.TB) string { return filepath.Dir(filepath.Dir(Find(t, "node"))) }

// Axe returns the script of axe-core, which checks a page's accessibility.
func Axe(t testing.TB) string {
	script, err := os.ReadFile(filepath.Join(toolsDir(t), "lib", "node_modules", "axe-core", "axe.min.js"))
	require.NoError(t, err)
	return string(script)
}

// Provider returns the config, as one line of YAML, of a provider that runs one of the peers on a simulator's model.
// key names the simulator's key, and more is further keys, each after a comma.
func Provider(t testing.TB, peer, modelURL, key, more string) string {
	switch peer {
	case Copilot:
		return fmt.Sprintf(
			`{kind: copilot, command: [%q], base_url: "%s/v1", api_key: %q%s}`,
			Find(t, "copilot-runtime"),
			modelURL,
			key,
			more,
		)
	case CopilotACP:
		return fmt.Sprintf(
			`{kind: acp, command: [%q, --acp, --no-auto-update, --disable-builtin-mcps, `+
				`--no-custom-instructions, --no-remote], `+
				`env: {COPILOT_OFFLINE: "true", COPILOT_AUTO_UPDATE: "false", COPILOT_MODEL: test-model, COPILOT_CACHE_HOME: %q, `+
				`COPILOT_PROVIDER_BASE_URL: "%s/v1", COPILOT_PROVIDER_API_KEY: %q}%s}`,
			Find(t, "copilot"),
			filepath.Join(toolsDir(t), "copilot"),
			modelURL,
			key,
			more,
		)
	}
	return fmt.Sprintf(
		`{kind: acp, command: [%q, %q], env: {MODEL_URL: "%s/v1", MODEL_KEY: %q}, `+
			`slash_commands: [about, ask, burst, chatter, deaf, exit, impatient, stop, updates, usage, write]%s}`,
		Find(t, "node"),
		Script(t, "agent.mts"),
		modelURL,
		key,
		more,
	)
}

// Script returns the path of one of the scripts, in a folder where Node finds their packages.
func Script(t testing.TB, name string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, sources))
	modules := filepath.Join(toolsDir(t), "lib", "node_modules")
	require.NoError(t, os.Symlink(modules, filepath.Join(dir, "node_modules")))
	return filepath.Join(dir, name)
}

// The peers.
const (
	Copilot    = "copilot"
	CopilotACP = "copilot --acp"
	NodeACP    = "acp"
)

var clockPrefix = regexp.MustCompile(`<current_datetime>[^<]*</current_datetime>\s*`)

// Model adapts a peer's Chat Completions requests for the simulator, whose strict checks are meant for Turnbook's own.
// It removes the fields that the simulator does not know, and makes a seeded transcript a message of its own.
func Model(simulator http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Model         string          `json:"model"`
			Stream        bool            `json:"stream"`
			StreamOptions json.RawMessage `json:"stream_options,omitempty"`
			Tools         json.RawMessage `json:"tools,omitempty"`
			Messages      []message       `json:"messages"`
		}
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		var messages []message
		for i, m := range request.Messages {
			messages = append(messages, m.plain(i > 0 && request.Messages[i-1].Role == "tool")...)
		}
		request.Messages = messages
		body, _ := json.Marshal(request)
		r.Body = io.NopCloser(bytes.NewReader(body))
		r.ContentLength = int64(len(body))
		simulator.ServeHTTP(w, r)
	})
}

type message struct {
	Role       string          `json:"role"`
	Content    any             `json:"content"`
	ToolCallID string          `json:"tool_call_id,omitempty"`
	ToolCalls  json.RawMessage `json:"tool_calls,omitempty"`
}

func (m message) plain(afterResult bool) []message {
	text, _ := m.Content.(string)
	parts, _ := m.Content.([]any)
	var images []any
	for _, part := range parts {
		fields, _ := part.(map[string]any)
		if image, ok := fields["image_url"].(map[string]any); ok {
			images = append(images, map[string]any{"type": "image_url", "image_url": map[string]any{"url": image["url"]}})
		} else {
			text = strings.TrimPrefix(fmt.Sprint(text, "\n\n", fields["text"]), "\n\n")
		}
	}
	var all []message
	text = clockPrefix.ReplaceAllString(text, "")
	seed, input, seeded := strings.Cut(text, "</transcript>\n\n")
	if seeded && strings.HasPrefix(seed, "This conversation began") {
		all = append(all, message{Role: m.Role, Content: seed})
		text = input
	}
	m.Content = text
	if images != nil {
		if afterResult {
			text = "Attached to the result"
		}
		m.Content = append([]any{map[string]any{"type": "text", "text": text}}, images...)
	}
	return append(all, m)
}
