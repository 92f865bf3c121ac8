package config

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

const maxParamsBytes = 64 << 10

// Params are fields of the vendor's own, for a model request.
type Params map[string]json.RawMessage

// reservedParams are the fields that Turnbook's ledger, gate and bill depend on, in every API that it speaks. They are
// in lower case and without underscores, since some servers match a field's name loosely.
var reservedParams = map[string][]string{
	"the model": {"model", "models", "modelid", "fallbacks"},
	"the output limit": {
		"maxtokens", "maxcompletiontokens", "maxoutputtokens", "maxnewtokens", "maxgenlen", "npredict", "numpredict",
	},
	"the number of answers": {"n", "bestof", "ncmpl", "candidatecount"},
	"streaming":             {"stream", "streamoptions", "background"},
	"the conversation": {
		"messages", "input", "instructions", "system", "prompt", "promptvariables", "conversation", "previousresponseid",
		"contextmanagement",
	},
	"tools": {
		"tools", "toolchoice", "toolconfig", "functions", "functioncall", "mcpservers", "container", "plugins",
		"websearchoptions", "searchparameters", "enablesearch", "compoundcustom", "datasources",
	},
}

// paramWrappers are objects whose fields a server treats as fields of the request itself.
var paramWrappers = []string{
	"inferenceconfig", "additionalmodelrequestfields", "extrabody", "google", "generationconfig", "options",
}

func looseName(name string) string {
	// Go's decoder, which Ollama uses, also matches by Unicode case folding.
	return strings.ToLower(strings.ToUpper(strings.ReplaceAll(name, "_", "")))
}

func (f field) params() Params {
	checkParamNames(f)
	if f.node.Kind != yaml.MappingNode {
		return nil
	}
	keepDatesAsText(f.node)
	var document map[string]any
	var encoded []byte
	err := f.node.Decode(&document)
	if err == nil {
		encoded, err = plainjson.Marshal(document)
	}
	var params Params
	if err == nil {
		err = json.Unmarshal(encoded, &params)
	}
	if err != nil {
		f.fail("this is not JSON-shaped; quote keys that are not text, and set each once")
	}
	if len(encoded) > maxParamsBytes {
		f.fail("this is over the limit of 64 KiB; shorten it")
	}
	return params
}

func checkParamNames(f field) {
	checked := map[*yaml.Node]bool{}
	var check func(name string, f field)
	check = func(name string, f field) {
		for what, reserved := range reservedParams {
			if slices.Contains(reserved, looseName(name)) {
				f.fail("params cannot set or remove %s; remove this, and use the agent's own keys", what)
			}
		}
		if !slices.Contains(paramWrappers, looseName(name)) || checked[f.node] {
			return
		}
		checked[f.node] = true
		if f.isEmpty() {
			f.fail("params cannot remove all of this; set single fields in it to null")
		}
		f.entries(check)
	}
	f.entries(check)
}

// yaml relies on JSON being YAML, and so keeps each number as it was written.
func (p Params) yaml() (*yaml.Node, error) {
	encoded, err := plainjson.Marshal(p)
	if err == nil {
		// JSON has escapes that YAML lacks, and Canonical writes none of them.
		encoded, err = plainjson.Canonical(encoded)
	}
	var document yaml.Node
	if err == nil {
		err = yaml.Unmarshal(encoded, &document)
	}
	if err != nil {
		return nil, fmt.Errorf("params cannot be read: %w", err)
	}
	return document.Content[0], nil
}

// checkAllowedParams holds an agent that a tenant made to the params that the operator allows.
func (c *Config) checkAllowedParams(written Definition, whole field) {
	check := func(provider string, params Params, f field) {
		for _, name := range names(params) {
			if !slices.Contains(c.Providers[provider].AllowParams, name) {
				f.keyOrSelf("params").keyOrSelf(name).fail(
					"an agent made through the API may not set %q; remove it, "+
						"or have the operator add it to providers.%s.allow_params",
					name,
					provider,
				)
			}
		}
	}
	check(written.Provider, written.Params, whole)
	for i, fallback := range written.Fallback {
		check(fallback.Provider, fallback.Params, whole.keyOrSelf("fallback").at(i))
	}
}
