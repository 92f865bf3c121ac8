package bedrockmodel

import (
	"regexp"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// Caching is where a family takes a cache point.
type Caching int

// The places for a cache point.
const (
	Nowhere Caching = iota
	AfterText
	AfterAnyBlock
)

// Family is what the Converse API leaves to each vendor.
type Family struct {
	// MaxTokens is an output limit that every model of the family takes.
	MaxTokens int
	Caching   Caching
	Effort    Effort
	// InResults are the types of attachment that a tool's result may hold.
	InResults []string
	// NoResultStatus means that a result may not say that its call failed.
	NoResultStatus bool
	// WantsUnsignedReasoning means that reasoning goes back even though it came with no signature.
	WantsUnsignedReasoning bool
}

// Effort is how a family takes reasoning_effort. With no Levels, it does not.
type Effort struct {
	Levels []string
	// Path leads to the field in a request's body. Switch, if set, is a field beside it that must be "enabled".
	Path   []string
	Switch string
}

const vendorFields = "additionalModelRequestFields"

var (
	threeLevels = []string{"low", "medium", "high"}

	converseEffort = Effort{
		Levels: []string{"low", "medium", "high", "xhigh", "max"},
		Path:   []string{"outputConfig", "effort"},
	}
	chatEffort      = Effort{Levels: threeLevels, Path: []string{vendorFields, "reasoning_effort"}}
	responsesEffort = Effort{
		Levels: []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"},
		Path:   []string{vendorFields, "reasoning", "effort"},
	}
	qwenEffort = Effort{
		Levels: []string{"none", "low", "medium", "high"},
		Path:   []string{vendorFields, "reasoning_config"},
	}
	novaEffort = Effort{
		Levels: threeLevels,
		Path:   []string{vendorFields, "reasoningConfig", "maxReasoningEffort"},
		Switch: "type",
	}

	images   = []string{event.ImagePart}
	anyFiles = []string{event.ImagePart, event.DocumentPart}
)

func startingWith(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)`) }

// families are matched in order against a foundation model's id.
var families = []struct {
	ids *regexp.Regexp
	Family
}{
	{
		startingWith(`anthropic\.claude-(v2|instant|3-(haiku|sonnet|opus|5-))`),
		Family{MaxTokens: 4096, InResults: anyFiles},
	},
	{
		// These think only within a budget of tokens.
		startingWith(`anthropic\.claude-(3-7|\w+-4-(1-|5|2025))`),
		Family{MaxTokens: 16_000, Caching: AfterAnyBlock, InResults: anyFiles},
	},
	{
		startingWith(`anthropic\.`),
		Family{MaxTokens: 16_000, Caching: AfterAnyBlock, InResults: anyFiles, Effort: converseEffort},
	},
	{
		startingWith(`amazon\.nova-(micro|lite|pro|premier)`),
		Family{MaxTokens: 5000, Caching: AfterText, InResults: images},
	},
	{startingWith(`amazon\.nova`), Family{MaxTokens: 16_000, Caching: AfterText, InResults: images, Effort: novaEffort}},
	{startingWith(`amazon\.titan|meta\.llama3`), Family{MaxTokens: 2048, InResults: anyFiles}},
	{startingWith(`meta\.`), Family{MaxTokens: 4096, InResults: anyFiles}},
	{startingWith(`mistral\.|cohere\.|ai21\.`), Family{MaxTokens: 4000}},
	{startingWith(`writer\.`), Family{MaxTokens: 4096, NoResultStatus: true}},
	{startingWith(`openai\.gpt-oss`), Family{MaxTokens: 16_000, Effort: chatEffort}},
	{startingWith(`openai\.|xai\.`), Family{MaxTokens: 16_000, Effort: responsesEffort}},
	{startingWith(`qwen\.`), Family{MaxTokens: 8192, Effort: qwenEffort}},
	{startingWith(`deepseek\.r1`), Family{MaxTokens: 8192, WantsUnsignedReasoning: true}},
	{
		startingWith(`deepseek\.|moonshot|minimax\.|zai\.`),
		Family{MaxTokens: 8192, WantsUnsignedReasoning: true, Effort: chatEffort},
	},
}

// FamilyOf returns a model's family. A name that shows none, such as an application profile's, gets only what the
// Converse API itself defines.
func FamilyOf(model string) Family {
	name, _ := Parse(model)
	for _, known := range families {
		if known.ids.MatchString(name.Foundation) {
			return known.Family
		}
	}
	return Family{MaxTokens: 4096, InResults: anyFiles, Effort: converseEffort}
}
