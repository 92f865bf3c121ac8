package config

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/testproc"
	"github.com/turnbook/turnbook/pkg/internal/schema"
)

// sampleSettings has a key of each type that a new setting may have.
type sampleSettings struct {
	Heat   *float64 `json:"heat,omitempty" range:"0,2"`
	Effort string   `json:"effort,omitempty" choices:"low,high"`
	Stop   []string `json:"stop,omitempty"`
	Quiet  bool     `json:"quiet,omitempty" fingerprint:"no"`
}

func readSample(t *testing.T, text string) (settings sampleSettings, problems Problems) {
	root, _ := parseYAML(Place{}, []byte(text), "")
	require.NotNil(t, root)
	new(Config).readDeclared(field{node: root, problems: &problems}, reflect.ValueOf(&settings).Elem())
	return settings, problems
}

func TestADeclaredKeyIsReadCheckedAndDescribedAlike(t *testing.T) {
	document, err := json.Marshal(schemaOfKeys(reflect.TypeFor[sampleSettings]()))
	require.NoError(t, err)
	described, err := schema.Compile(document)
	require.NoError(t, err)
	for text, wantProblem := range map[string]string{
		`{"heat": 0, "effort": "low", "stop": ["a"], "quiet": true}`: "",
		`{"heat": 2.5}`:      "from 0 to 2",
		`{"heat": "NaN"}`:    "from 0 to 2",
		`{"effort": "most"}`: "one of: low, high",
		`{"stop": "a"}`:      "expected a list",
		`{"haet": 1}`:        "unknown key",
	} {
		_, problems := readSample(t, text)
		if wantProblem == "" {
			assert.Empty(t, problems)
			assert.NoError(t, described.Check([]byte(text)))
		} else {
			assert.ErrorContains(t, problems.OrNil(), wantProblem)
			assert.Error(t, described.Check([]byte(text)), text)
		}
	}
}

func TestOnlySettingsThatAreSetChangeAFingerprint(t *testing.T) {
	unset, _ := readSample(t, "{quiet: true}")
	assert.Empty(t, fingerprinted(unset))
	zero, _ := readSample(t, "{heat: 0}")
	assert.Equal(t, map[string]any{"heat": new(0.0)}, fingerprinted(zero))
}

func TestAnAgentsDefinitionGivesTheSameAgentThroughTheAPI(t *testing.T) {
	c := parse(t, everyKey)
	for name, agent := range c.Agents {
		again, problems := c.ReadAgent(name, *agent.Definition)
		assert.Empty(t, problems)
		assert.Equal(t, agent, again)
	}
}

func TestTheManualHasEveryKeyOfAnAgent(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join(testproc.Root(), "docs", "config.md"))
	require.NoError(t, err)
	for _, key := range declaredKeys(reflect.TypeFor[Definition]()) {
		assert.True(t, bytes.Contains(manual, []byte("`"+key.name())), "add %s to docs/config.md", key.name())
	}
}
