package agentsim

import (
	"slices"
	"strings"
	"time"
)

// Model decides a turn's next step. The turn ends with the first step that calls no tool.
type Model func(Prompt) Step

// Prompt is what a model sees.
type Prompt struct {
	Instructions string
	Tools        []string
	// Input is the last text of the user's message, and Earlier the texts before it, such as a seeded transcript.
	Input   string
	Earlier []string
	// Images holds data: URLs, and Documents the same or plain text.
	Images, Documents []string
	// Round counts the steps so far, and Results holds their calls' results in the order of the calls.
	Round int
	// Reasoned counts the pieces of reasoning that a stateless API was given back.
	Reasoned int
	Results  []Result
	// Request is the JSON of the request to a stateless API.
	Request string
}

// Result is a tool's result as the service received it.
type Result struct {
	Name    string
	Success bool
	Text    string
	// Files holds the data: URLs of the images and documents that came with it, separated by spaces.
	Files string
}

// Step is one model call's output.
type Step struct {
	// Think is the wait before any output.
	Think     time.Duration
	Reasoning string
	Say       []string
	Calls     []Call
	// FailWith fails the turn with this code and FailMessage.
	FailWith, FailMessage string
	// Truncated ends a model call at its token limit.
	Truncated bool
	// refused ends a call to Anthropic's Messages API with the stop reason refusal.
	refused bool
}

// Call is a function call. Arguments is JSON, or else it is given as a string.
type Call struct {
	Name, Arguments string
	// In an Anthropic session, Event may be agent.tool_use or agent.mcp_tool_use, which come with a Permission.
	Event, Permission string
}

// Usage is a turn's token counts. As on the wire, Cached is part of Input and Reasoning is part of Output.
type Usage struct{ Input, Cached, Output, Reasoning int64 }

// StepUsage is what each step adds to its turn's usage.
var StepUsage = Usage{Input: 1000, Cached: 400, Output: 50, Reasoning: 10}

func (u *Usage) add(step Usage) {
	*u = Usage{u.Input + step.Input, u.Cached + step.Cached, u.Output + step.Output, u.Reasoning + step.Reasoning}
}

func (u Usage) wire() object {
	return object{
		"input_tokens": u.Input, "input_tokens_details": object{"cached_tokens": u.Cached},
		"output_tokens": u.Output, "output_tokens_details": object{"reasoning_tokens": u.Reasoning},
		"total_tokens": u.Input + u.Output,
	}
}

func (p Prompt) size() int {
	size := len(p.Input)
	for _, text := range p.Earlier {
		size += len(text)
	}
	for _, result := range p.Results {
		size += len(result.Text)
	}
	return size
}

// Script is a model that takes the same steps in every turn, and repeats the last.
func Script(steps ...Step) Model {
	return func(prompt Prompt) Step { return steps[min(prompt.Round, len(steps)-1)] }
}

// decide asks the model, unless the prompt is too long for it or is flagged.
func (s *Server) decide(prompt Prompt, flagged bool, overflowCode string) Step {
	var quirks Quirks
	s.locked(func() { quirks = s.quirks })
	switch {
	case quirks.ContextBytes > 0 && prompt.size() > quirks.ContextBytes:
		return Step{FailWith: overflowCode, FailMessage: "prompt is too long"}
	case flagged:
		return Step{FailWith: "invalid_prompt", FailMessage: "The prompt was flagged."}
	}
	return s.model(prompt)
}

// isFlagged reports whether the filter refuses any turn of a hosted session, since each is part of every later prompt.
func (s *Server) isFlagged(turns []*turn) bool {
	return slices.ContainsFunc(turns, func(t *turn) bool { return t.prompt.holds(s.quirks.Filter) })
}

func (p Prompt) holds(word string) bool {
	texts := append(slices.Clone(p.Earlier), p.Input)
	for _, result := range p.Results {
		texts = append(texts, result.Text)
	}
	return word != "" && strings.Contains(strings.Join(texts, "\n"), word)
}
