package event

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/testproc"
)

func sourceOf(t *testing.T, pattern string) (source string) {
	paths, err := filepath.Glob(filepath.Join(testproc.Root(), pattern))
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		if !strings.HasSuffix(path, "_test.go") {
			source += string(content)
		}
	}
	return source
}

func TestEveryPayloadTypeIsRegisteredOnce(t *testing.T) {
	var declared, registered []string
	method := regexp.MustCompile(`func \((?:\w+ )?\*?(\w+)\) EventType\(`)
	for _, match := range method.FindAllStringSubmatch(sourceOf(t, "pkg/internal/event/*.go"), -1) {
		declared = append(declared, match[1])
	}
	for _, payload := range Registered {
		registered = append(registered, reflect.TypeOf(payload).Name())
	}
	assert.ElementsMatch(t, declared, registered, "add a new type to Registered")
	assert.Len(t, payloadTypes(), len(Registered), "two types have the same name")
}

type unregistered struct{}

func (unregistered) EventType() string { return "unregistered" }

func TestAPayloadThatIsNotRegisteredCannotBeWritten(t *testing.T) {
	_, err := New(1, time.Time{}, "", unregistered{})
	assert.ErrorContains(t, err, "Registered")
}

// readers are the places that turn events into something else. Each skips the types that it does not name.
var readers = map[string]string{
	"history":  "pkg/internal/history/*.go",
	"console":  "pkg/internal/console/web/*.js",
	"cli":      "pkg/cli/*.go",
	"client":   "pkg/client/*.go",
	"frontend": "pkg/internal/frontend/*.go",
	"editor":   "pkg/internal/editor/*.go",
}

// handledBy says which readers handle each type. A new type needs a line, so that no reader skips it by oversight.
var handledBy = map[string]string{
	"session.opened":       "",
	"session.updated":      "console",
	"turn.accepted":        "history console client frontend",
	"turn.started":         "history console cli editor",
	"message":              "history console cli client frontend",
	"reasoning":            "console client frontend",
	"model.responded":      "history console",
	"model.fell_back":      "console client",
	"answer.rejected":      "history console cli",
	"history.omitted":      "history console cli",
	"tools.omitted":        "console cli",
	"tool.requested":       "history client frontend",
	"approval.requested":   "console cli client frontend",
	"approval.voted":       "console client frontend",
	"approval.edited":      "history console client frontend",
	"tool.checking":        "console cli",
	"approval.resolved":    "console client frontend",
	"tool.started":         "console cli editor frontend",
	"tool.retrying":        "console cli",
	"result.requested":     "console cli client frontend",
	"resolution.requested": "console cli editor",
	"tool.finished":        "history console client frontend",
	"tool.late_result":     "console",
	"usage.recorded":       "console client frontend",
	"turn.completed":       "history console client frontend",
	"turn.failed":          "history console client frontend",
	"turn.cancelled":       "console client frontend",
	"context.added":        "history console frontend",
	"history.cleared":      "history console frontend",
	"compaction.advanced":  "",
	"history.compacted":    "history console cli",
	"agent.started":        "console",
	"agent.exited":         "console cli",
	"agent.tool_call":      "console",
	"agent.plan":           "",
	"agent.commands":       "",
	"agent.mode":           "",
	"agent.config_options": "",
	"agent.session_info":   "",
	"agent.usage":          "",
	"agent.update":         "",
	"agent.configured":     "",
	"agent.unloaded":       "",
}

func TestEachReaderHandlesTheTypesThatItShould(t *testing.T) {
	sources := map[string]string{}
	for reader, pattern := range readers {
		sources[reader] = sourceOf(t, pattern)
	}
	manual := sourceOf(t, "docs/*.md")
	for _, payload := range Registered {
		name := payload.EventType()
		assert.True(t, strings.Contains(manual, "`"+name+"`"), "describe %s in docs/api.md", name)
		want, decided := handledBy[name]
		require.True(t, decided, "decide which readers handle %s, and add it to handledBy", name)

		mention := regexp.MustCompile(`\bevent\.` + reflect.TypeOf(payload).Name() + `\b|"` + regexp.QuoteMeta(name) + `"`)
		var handlers []string
		for reader, source := range sources {
			if mention.MatchString(source) {
				handlers = append(handlers, reader)
			}
		}
		assert.ElementsMatch(t, strings.Fields(want), handlers, "the readers that name %s", name)
	}
}

func TestACallsHistoryDoesNotDependOnTheOrderOfFields(t *testing.T) {
	var history CallHistory
	for _, data := range []string{
		`{"outcome": "ok", "output": "mine", "call_id": "call_1"}`,
		`{"call_id": "call_2", "outcome": "ok", "output": "another's", "duplicate_of": "call_1"}`,
	} {
		require.NoError(t, history.Add("call_1", Event{Type: "tool.finished", TurnID: "turn", Data: []byte(data)}))
	}
	assert.Equal(t, "mine", history.Finished.Output)
}
