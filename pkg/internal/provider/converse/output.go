package converse

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/bedrockmodel"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

var knownEvents = []string{"contentBlockStart", "contentBlockDelta", "messageStop", "metadata"}

type wireEvent struct {
	Index int `json:"contentBlockIndex"`
	Start struct{ ToolUse *toolStart }
	Delta struct {
		Text             loop.Piece
		ToolUse          struct{ Input loop.Piece }
		ReasoningContent struct {
			Text, Signature loop.Piece
			RedactedContent []byte
		}
	}
	StopReason string
	Usage      *wireUsage
}

type toolStart struct{ ToolUseID, Name, Type string }

// streamed is what has come of one content block. Only a call is announced, so the deltas show what the others are.
type streamed struct {
	call                              *toolStart
	text, input, reasoning, signature loop.Text
	redacted                          []byte
}

// output gathers an answer from its events.
type output struct {
	request loop.Request
	blocks  []*streamed
	// byIndex has the last block that began at each index.
	byIndex map[int]*streamed
	size    provider.AnswerSize
	reason  string
	usage   *wireUsage
}

func (o *output) read(kind string, payload []byte) (done bool, _ error) {
	o.size.AddEvent()
	if !slices.Contains(knownEvents, kind) {
		return false, nil
	}
	var e wireEvent
	if json.Unmarshal(payload, &e) != nil {
		return false, provider.Unexplained("Bedrock sent a " + kind + " event that cannot be read")
	}
	switch kind {
	case "contentBlockStart":
		o.begin(e.Index, e.Start.ToolUse)
		o.size.Add(len(payload))
	case "contentBlockDelta":
		o.addDelta(e)
	case "messageStop":
		o.reason = cmp.Or(e.StopReason, "none")
		o.request.Whole()
	case "metadata":
		o.usage = e.Usage
	}
	return o.reason != "" && o.usage != nil, o.request.Admit(&o.size)
}

func (o *output) begin(index int, call *toolStart) {
	b := &streamed{call: call}
	o.blocks = append(o.blocks, b)
	o.byIndex[index] = b
	o.size.AddItem(0)
}

func (o *output) addDelta(e wireEvent) {
	if o.byIndex[e.Index] == nil {
		o.begin(e.Index, nil)
	}
	b := o.byIndex[e.Index]
	thought := e.Delta.ReasoningContent
	b.input.Add(e.Delta.ToolUse.Input, &o.size)
	if b.reasoning.Add(thought.Text, &o.size) != "" {
		o.request.Reasoned()
	}
	b.signature.Add(thought.Signature, &o.size)
	b.redacted = append(b.redacted, thought.RedactedContent...)
	o.size.Add(len(thought.RedactedContent))
	if text := b.text.Add(e.Delta.Text, &o.size); text != "" {
		o.request.Delta(0, text)
	}
}

// finish fills in a reply's output, and its raw form: the blocks as the model will take them back.
func (o *output) finish(reply *loop.Reply, family bedrockmodel.Family) (err error) {
	var replayed []block
	var answer strings.Builder
	for _, b := range o.blocks {
		thought := reasoningText{Text: b.reasoning.String(), Signature: b.signature.String()}
		if thought.Text != "" {
			reply.Reasoning = append(reply.Reasoning, thought.Text)
		}
		if thought.Signature != "" || thought.Text != "" && family.WantsUnsignedReasoning {
			replayed = append(replayed, block{Reasoning: &reasoning{Text: &thought}})
		}
		if len(b.redacted) > 0 {
			replayed = append(replayed, block{Reasoning: &reasoning{Redacted: b.redacted}})
		}
		answer.WriteString(b.text.String())
		replayed = append(replayed, textBlocks(b.text.String())...)
		// The server has already run a tool of its own.
		if b.call != nil && b.call.Type != "server_tool_use" {
			call := loop.Call{
				ID:        o.request.CallID(b.call.ToolUseID),
				Name:      b.call.Name,
				Arguments: cmp.Or(b.input.String(), "{}"),
			}
			reply.Calls = append(reply.Calls, call)
			replayed = append(replayed, callBlock(call.Replayable()))
		}
	}
	if answer.Len() > 0 {
		reply.Messages = []event.Message{{Text: answer.String()}}
	}
	if len(replayed) > 0 {
		reply.Raw, err = plainjson.Marshal(replayed)
	}
	return err
}
