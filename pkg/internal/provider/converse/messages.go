package converse

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/bedrockmodel"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

type message struct {
	Role    string  `json:"role"`
	Content []block `json:"content"`
}

// conversation builds a request's messages, whose roles alternate and start with the user's.
type conversation struct {
	family    bedrockmodel.Family
	messages  []message
	documents int
}

func messagesOf(messages []loop.Message, family bedrockmodel.Family) []message {
	c := &conversation{family: family}
	for _, message := range messages {
		if message.Role == event.AssistantRole {
			c.addAnswer(c.answerBlocks(message))
			c.addResults(message.Calls)
		} else {
			c.addUser(withText(c.blocksOf(message.Content)))
		}
	}
	return c.messages
}

func (c *conversation) endsWith(role string) bool {
	return len(c.messages) > 0 && c.messages[len(c.messages)-1].Role == role
}

// addUser never joins two messages, because several families allow nothing beside a round's results.
func (c *conversation) addUser(blocks []block) {
	if c.endsWith(event.UserRole) {
		c.addAnswer(c.blocksOf(loop.NoAnswer.Content))
	}
	c.messages = append(c.messages, message{event.UserRole, blocks})
}

func (c *conversation) addAnswer(blocks []block) {
	if len(blocks) == 0 {
		return
	}
	if len(c.messages) == 0 {
		c.addUser(textBlocks("[The conversation starts here.]"))
	}
	if !c.endsWith(event.AssistantRole) {
		c.messages = append(c.messages, message{Role: event.AssistantRole})
	}
	last := &c.messages[len(c.messages)-1]
	last.Content = append(last.Content, blocks...)
}

func (c *conversation) answerBlocks(answer loop.Message) []block {
	blocks := rawBlocks(answer.Raw)
	if blocks == nil {
		blocks = slices.DeleteFunc(rawBlocks(answer.Stale), func(b block) bool { return !b.isUnsignedReasoning() })
		blocks = append(blocks, c.blocksOf(answer.Content)...)
		for _, call := range answer.Calls {
			blocks = append(blocks, callBlock(call))
		}
	}
	// The API refuses a message that has nothing but reasoning.
	if !slices.ContainsFunc(blocks, func(b block) bool { return b.Reasoning == nil }) && len(blocks) > 0 {
		blocks = append(blocks, c.blocksOf(loop.NoAnswer.Content)...)
	}
	return blocks
}

func rawBlocks(raw json.RawMessage) (blocks []block) {
	if json.Unmarshal(raw, &blocks) != nil {
		return nil
	}
	return blocks
}

// addResults adds a round's results as one message. The attachments that the family does not take there follow it.
func (c *conversation) addResults(calls []loop.Call) {
	var results, following []block
	for _, call := range calls {
		result := &toolResult{ID: call.ID}
		switch {
		case call.Failed && c.family.NoResultStatus:
			call.Output = "The call failed: " + call.Output
		case call.Failed:
			result.Status = "error"
		}
		result.Content = withText(textBlocks(call.Output))
		var apart []event.Part
		for _, part := range call.Attachments {
			// An error's content may only be text.
			if !call.Failed && slices.Contains(c.family.InResults, part.Type) {
				result.Content = append(result.Content, c.blocksOf([]event.Part{part})...)
			} else {
				apart = append(apart, part)
			}
		}
		if apart != nil {
			label := fmt.Sprintf("[These came with the result of the call %s. The user did not send them.]", call.ID)
			following = slices.Concat(following, textBlocks(label), c.blocksOf(apart))
		}
		results = append(results, block{ToolResult: result})
	}
	for _, blocks := range [][]block{results, following} {
		if len(blocks) > 0 {
			c.addUser(blocks)
		}
	}
}

func (c *conversation) blocksOf(parts []event.Part) (blocks []block) {
	for _, part := range parts {
		attached := &file{Format: path.Base(part.MediaType), Source: object{"bytes": part.Data}}
		switch {
		case part.Type == event.TextPart:
			blocks = append(blocks, textBlocks(part.Text)...)
		case part.MediaType == event.PlainText:
			// Every model takes text, and a request may have only five documents.
			blocks = append(blocks, textBlocks(part.Decoded())...)
		case part.Type == event.ImagePart:
			blocks = append(blocks, block{Image: attached})
		default:
			// No two documents of a request may have the same name.
			c.documents++
			attached.Name = fmt.Sprint("Document ", c.documents)
			blocks = append(blocks, block{Document: attached})
		}
	}
	return blocks
}

// withText adds a text where the API wants one: beside a document, and in place of nothing at all.
func withText(blocks []block) []block {
	hasDocument := slices.ContainsFunc(blocks, func(b block) bool { return b.Document != nil })
	if len(blocks) == 0 || hasDocument && !slices.ContainsFunc(blocks, block.isText) {
		return append(blocks, block{Text: "[There is no text.]"})
	}
	return blocks
}
