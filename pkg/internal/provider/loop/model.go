package loop

import (
	"context"
	"encoding/json"
	"strings"
	"unicode"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Model makes one streamed model call. It returns a reply even with an error, to carry any usage that is known.
type Model interface {
	Call(context.Context, Request) (*Reply, error)
}

// Request is one model call.
type Request struct {
	// Agent gives the model, the instructions and the settings. Take the tools and the choice of tool from below.
	Agent *config.Agent
	Tools []config.ToolSpec
	// ToolChoice is empty, or a value of tool_choice other than auto. It is empty if there are no tools.
	ToolChoice string
	// OutputSchema, if set, is what to constrain the answer to. The messages ask for it in words as well.
	OutputSchema json.RawMessage
	// Correcting means that the last message sends an answer back.
	Correcting bool
	Messages   []Message
	// CacheKey is the same for the calls that share a prefix.
	CacheKey string
	// Delta previews the next piece of the reply's nth message.
	Delta func(n int, text string)
	// Reasoned says that a piece of reasoning has come, which the reply will have.
	Reasoned func()
	// CallID returns the id to use for a call of the reply: the provider's, unless that is missing or taken.
	CallID func(given string) string
	// Whole says that the answer is whole, so that the rest of its stream is waited for only briefly.
	Whole func()
	// Admit must be called after each event. Its error ends the call.
	Admit func(*provider.AnswerSize) error
}

// Message is a user's or the assistant's. Each of its calls has a result.
type Message struct {
	Role    string
	Content []event.Part
	Calls   []Call
	// Raw, if set, is an earlier Reply.Raw of this provider's, to send in place of Content and the calls' requests.
	Raw json.RawMessage
	// Stale, if set, is a Reply.Raw of this model's from before its instructions or tools changed. Take from it only
	// what no signature covers.
	Stale json.RawMessage
}

// Call is a tool call. Arguments is JSON text, and in a request always an object.
type Call struct {
	ID, Name, Arguments string
	Output              string
	Attachments         []event.Part
	Failed              bool
}

// Parts is a call's result, with its text first.
func (c Call) Parts() []event.Part {
	return append([]event.Part{{Type: event.TextPart, Text: c.Output}}, c.Attachments...)
}

const maxToolName = 64

func safeInName(r rune) rune {
	if r == '-' || r <= unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) {
		return r
	}
	return '_'
}

// Replayable is the call as a server will take it back. Servers refuse the broken arguments and the made-up names that
// their own models write. The call's result tells the model what was wrong.
func (c Call) Replayable() Call {
	if !strings.HasPrefix(strings.TrimSpace(c.Arguments), "{") || !json.Valid([]byte(c.Arguments)) {
		c.Arguments = "{}"
	}
	c.Name = strings.Map(safeInName, c.Name)
	c.Name = c.Name[:min(len(c.Name), maxToolName)]
	if c.Name == "" {
		c.Name = "unnamed"
	}
	return c
}

// Reply is a model call's whole output.
type Reply struct {
	// Messages need only their text and phase.
	Messages  []event.Message
	Reasoning []string
	Calls     []Call
	Raw       json.RawMessage
	Model     string
	Tokens    *usage.Tokens
	// Inexact means that the server's own figures do not agree with each other.
	Inexact bool
	// IsFree means that no model ran, so a count of zero is true.
	IsFree bool
	// StopReason is empty for an ordinary end. Otherwise the output may be cut short, and no call in it is run.
	StopReason string
}
