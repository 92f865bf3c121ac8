package compat

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/api"
)

const oasdiff = "github.com/oasdiff/oasdiff@v1.39.0"

func TestTheHTTPAPIIsAsRecorded(t *testing.T) {
	const file = "testdata/openapi.json"
	served := httptest.NewRecorder()
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/openapi.json", nil)
	new(api.Server).Handler().ServeHTTP(served, request)
	var current bytes.Buffer
	require.NoError(t, json.Indent(&current, served.Body.Bytes(), "", " "))
	recorded, err := os.ReadFile(file)
	require.NoError(t, err)
	if bytes.Equal(recorded, current.Bytes()) {
		return
	}
	require.Subset(t, schemaNames(t, current.Bytes()), schemaNames(t, recorded), "add a renamed type to api.schemaNames")
	require.True(t, *record, "the OpenAPI document "+unrecorded)

	changed := filepath.Join(t.TempDir(), "openapi.json")
	require.NoError(t, os.WriteFile(changed, current.Bytes(), 0o600))
	require.Empty(t, breakingChanges(t, file, changed))
	require.NoError(t, os.WriteFile(file, current.Bytes(), 0o600))
}

type apiChange struct{ ID, Path, Text string }

func breakingChanges(t *testing.T, before, after string) (changes []apiChange) {
	compare := exec.CommandContext(t.Context(), "go", "run", oasdiff, "breaking", "--format", "json", before, after)
	compare.Stderr = os.Stderr
	report, err := compare.Output()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(report, &changes))
	return slices.DeleteFunc(changes, func(change apiChange) bool {
		// Only a turn that was given a time to run has this status.
		if change.ID == "response-property-enum-value-added" && strings.Contains(change.Text, "`scheduled`") {
			return true
		}
		// The route still streams. Its stream is documented in x-event-stream, so that a page's type is no union.
		if change.ID == "response-media-type-removed" && strings.Contains(change.Text, "text/event-stream") {
			return change.Path == "/v1/sessions/{id}/events" || change.Path == "/v1/sessions/{id}/turns"
		}
		// The document tells readers to skip the types of event that they do not know.
		carriesEvents := strings.HasSuffix(change.Path, "/events") || strings.Contains(change.Text, "schemas/Event]")
		return change.ID == "response-property-one-of-added" && carriesEvents
	})
}

func schemaNames(t *testing.T, document []byte) []string {
	var parsed struct {
		Components struct{ Schemas map[string]any }
	}
	require.NoError(t, json.Unmarshal(document, &parsed))
	return slices.Sorted(maps.Keys(parsed.Components.Schemas))
}
