package config

import (
	"reflect"
	"slices"
	"strings"
)

// The values of tool_choice that are not a tool's name.
const (
	AutoTools     = "auto"
	NoTools       = "none"
	RequiredTools = "required"
)

// ForcesACall reports whether tool_choice leaves the model no way to answer without a call.
func (s ModelSettings) ForcesACall() bool {
	return !slices.Contains([]string{"", AutoTools, NoTools}, s.ToolChoice)
}

// checkSettings refuses the settings that the agent's provider cannot take. f is the agent, or one of its fallbacks.
func checkSettings(agent Agent, f field) {
	can, exists := kinds[agent.Provider.Kind]
	if !exists {
		return
	}
	settings := agent.ModelSettings
	if settings.ToolChoice == AutoTools {
		settings.ToolChoice = ""
	}
	values := reflect.ValueOf(settings)
	for _, key := range declaredKeys(values.Type()) {
		isSet := !values.FieldByIndex(key.Index).IsZero()
		if isSet && !can.takes(key.name()) {
			f.keyOrSelf(key.name()).fail(
				"a provider of kind %s makes its own model requests, and has no way to be given %s; "+
					"remove this key, or use a provider of kind %s",
				agent.Provider.Kind,
				key.name(),
				strings.Join(kindsThatTake(key.name()), ", "),
			)
		}
	}
	if limit := can.maxTemperature; limit > 0 && settings.Temperature != nil && *settings.Temperature > limit {
		f.keyOrSelf("temperature").fail("a provider of kind %s takes a temperature from 0 to %v", agent.Provider.Kind, limit)
	}
	if effort := settings.ReasoningEffort; effort != "" && can.efforts != nil && !slices.Contains(can.efforts, effort) {
		f.keyOrSelf("reasoning_effort").fail(
			"a provider of kind %s has no reasoning_effort %q; use one of: %s",
			agent.Provider.Kind,
			effort,
			strings.Join(can.efforts, ", "),
		)
	}
	if agent.Provider.Kind == BedrockConverse && settings.ReasoningEffort != "" {
		checkConverseEffort(agent, f.keyOrSelf("reasoning_effort"))
	}
	if can.takes("tool_choice") && settings.ForcesACall() {
		checkToolChoice(agent, f.keyOrSelf("tool_choice"))
	}
}

func kindsThatTake(setting string) []string {
	return slices.DeleteFunc(names(kinds), func(kind string) bool { return !kinds[kind].takes(setting) })
}

func checkToolChoice(agent Agent, f field) {
	choice := agent.ToolChoice
	_, isTool := agent.Tool(choice)
	// A server's tools are known only once it has been asked.
	mayBeOnServer := slices.ContainsFunc(agent.Servers, func(server MCPServer) bool {
		return strings.HasPrefix(choice, server.Name+"__")
	})
	switch {
	case len(agent.Tools)+len(agent.Servers) == 0:
		f.fail("the agent has no tools to choose from; list some under tools, or remove this key")
	case choice != RequiredTools && !isTool && !mayBeOnServer:
		f.fail("the agent has no tool %q; use auto, none, required, or the name of one of its tools", choice)
	}
}
