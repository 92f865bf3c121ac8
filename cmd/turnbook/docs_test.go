package main

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/internal/testproc"
)

func pages(t *testing.T) []string {
	found, err := fs.Glob(os.DirFS(testproc.Root()), "docs/*.md")
	require.NoError(t, err)
	return append(found, "README.md")
}

func readPage(t *testing.T, page string) string {
	text, err := os.ReadFile(filepath.Join(testproc.Root(), page))
	require.NoError(t, err)
	return string(text)
}

func codeBlocks(t *testing.T, page, language string) (blocks []string) {
	block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```")
	for _, match := range block.FindAllStringSubmatch(readPage(t, page), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func TestTheConfigsInTheDocsPassTheParserAndTheSchema(t *testing.T) {
	s := newShell(t)
	published, _ := s.run(0, "schema")
	s.write("schema.json", published)
	schema, err := jsonschema.NewCompiler().Compile(filepath.Join(s.dir, "schema.json"))
	require.NoError(t, err)
	configs := []string{readPage(t, "examples/turnbook.yaml"), readPage(t, "examples/support/turnbook.yaml")}
	for _, page := range pages(t) {
		configs = append(configs, codeBlocks(t, page, "yaml")...)
	}
	for _, text := range configs {
		// A block may show only the sections that its page is about.
		sections := map[string]any{
			"providers": map[string]any{"main": map[string]any{"kind": "openai-chat", "api_key": "env:KEY"}},
		}
		require.NoError(t, yaml.Unmarshal([]byte(text), &sections), text)
		for name := range sections["providers"].(map[string]any) {
			if sections["agents"] == nil {
				sections["agents"] = map[string]any{"a": map[string]any{"provider": name, "model": "m"}}
			}
		}
		encoded, err := json.Marshal(sections)
		require.NoError(t, err)
		s.write("turnbook.yaml", string(encoded))
		s.run(0, "validate")
		document, err := jsonschema.UnmarshalJSON(bytes.NewReader(encoded))
		require.NoError(t, err)
		assert.NoError(t, schema.Validate(document), text)
	}
}

func TestTheLinksInTheDocsLeadSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		links := regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`)
		for _, link := range links.FindAllStringSubmatch(readPage(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			_, err := os.Stat(filepath.Join(testproc.Root(), target))
			if assert.NoError(t, err, page) && link[2] != "" {
				heading := regexp.MustCompile("(?im)^#+ `?" + strings.ReplaceAll(link[2], "-", `\W+`) + "`?$")
				assert.True(t, heading.MatchString(readPage(t, target)), "%s: %s", page, link[0])
			}
		}
	}
}
