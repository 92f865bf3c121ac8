// Package anthropicmessages makes model calls for our own loop, over Anthropic's Messages API.
//
// Bodies are plain JSON and not the SDK's types, because blocks must be replayed exactly as they came.
package anthropicmessages

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// Model calls the Messages API.
type Model struct{ provider.Account }

type wireEvent struct {
	Type    string
	Index   int
	Block   map[string]json.RawMessage `json:"content_block"`
	Message struct {
		Model string
		Usage Usage
	}
	Delta struct {
		Text, Thinking, Signature, Content loop.Piece
		PartialJSON                        loop.Piece `json:"partial_json"`
		StopReason                         string     `json:"stop_reason"`
	}
	Usage Usage
	Error *provider.VendorError
}

// block is a content block with what its deltas have added to each field.
type block struct {
	fields                                    map[string]json.RawMessage
	text, thinking, signature, content, input loop.Text
}

// cleanEnds are the stop reasons of a whole answer.
var cleanEnds = []string{"end_turn", "tool_use", "stop_sequence"}

// messageStream is the state of a stream that is being read.
type messageStream struct {
	*Model
	request loop.Request
	reply   loop.Reply
	usage   Usage
	blocks  []*block
	// byIndex has the last block that began at each index.
	byIndex map[int]*block
	size    provider.AnswerSize
	reason  string
	// failure is an error that the server sent, and stopped means that it sent the message's last event.
	failure error
	stopped bool
}

// Call makes one model call.
func (m *Model) Call(ctx context.Context, request loop.Request) (*loop.Reply, error) {
	s := &messageStream{Model: m, request: request, byIndex: map[int]*block{}}
	reply := &s.reply
	encoded, err := loop.Encode(body(request), request.Agent.Params)
	if err != nil {
		return reply, err
	}
	var response *http.Response
	client := anthropic.Client{Options: append(Options(m.Account), versionFor(request.Agent)...)}
	if err := client.Post(ctx, "v1/messages", encoded, &response); err != nil {
		return reply, m.Explain(err)
	}
	err = loop.ReadStream(m.Account, response, s.read)
	reply.StopReason = provider.FinishReasons[s.reason]
	switch {
	case s.size.Err() != nil, s.reason == "" && errors.Is(err, provider.ErrAnswerTooLarge):
		// The input was counted at the start, and is paid for.
		reply.Tokens = new(s.usage.Tokens())
		reply.Tokens.Output = nil
		return reply, provider.ErrAnswerTooLarge
	case s.failure != nil:
		return reply, s.failure
	case slices.Contains(cleanEnds, s.reason) || reply.StopReason != "":
		// A stream that breaks after the stop reason has lost nothing.
		err := readBlocks(s.blocks, reply, request.CallID)
		if s.reason == "tool_use" && len(reply.Calls) == 0 {
			err = loop.CallIsMissing(m.Account)
		}
		return reply, err
	case s.reason != "" || s.stopped:
		return reply, loop.EndedBadly(m.Account, cmp.Or(s.reason, "none"))
	default:
		return reply, loop.EndedEarly(m.Account, err)
	}
}

func (s *messageStream) read(data []byte) (done bool, _ error) {
	var e wireEvent
	// Other errors are ignored, since an unknown type of event may use these field names for other kinds of value.
	if _, isBroken := errors.AsType[*json.SyntaxError](json.Unmarshal(data, &e)); isBroken {
		return true, nil
	}
	switch e.Type {
	case "message_start":
		s.reply.Model = e.Message.Model
		s.usage = e.Message.Usage
	case "content_block_start":
		s.begin(e.Index, e.Block)
	case "content_block_delta":
		s.addDelta(e)
	case "message_delta":
		// The count of output in message_start is only of the first token or two.
		if s.reply.Tokens == nil {
			s.usage.Output = nil
		}
		s.usage.overwrite(e.Usage)
		s.reply.Tokens = new(s.usage.Tokens())
		s.reason = cmp.Or(e.Delta.StopReason, s.reason)
		if s.reason != "" {
			s.request.Whole()
		}
	case "message_stop":
		s.stopped = true
	case "error", "":
		if e.Type != "" || e.Error != nil {
			s.failure = s.InStream(provider.ReadVendorError(data))
		}
	}
	return s.stopped || s.failure != nil, s.request.Admit(&s.size)
}

func (s *messageStream) begin(index int, fields map[string]json.RawMessage) {
	b := &block{fields: fields}
	s.blocks = append(s.blocks, b)
	s.byIndex[index] = b
	s.size.AddItem(0)
	for name, value := range fields {
		s.size.AddField(len(name) + len(value))
	}
}

func (s *messageStream) addDelta(e wireEvent) {
	// Some compatible servers do not announce a block of text.
	if s.byIndex[e.Index] == nil {
		s.begin(e.Index, map[string]json.RawMessage{"type": json.RawMessage(`"text"`)})
	}
	b := s.byIndex[e.Index]
	if b.thinking.Add(e.Delta.Thinking, &s.size) != "" {
		s.request.Reasoned()
	}
	b.signature.Add(e.Delta.Signature, &s.size)
	b.content.Add(e.Delta.Content, &s.size)
	b.input.Add(e.Delta.PartialJSON, &s.size)
	if text := b.text.Add(e.Delta.Text, &s.size); text != "" {
		s.request.Delta(0, text)
	}
}

// extend appends what was streamed to a field of text, and returns the whole.
func (b *block) extend(field, streamed string) (whole string) {
	_ = json.Unmarshal(b.fields[field], &whole)
	whole += streamed
	if streamed != "" {
		b.fields[field], _ = plainjson.Marshal(whole)
	}
	return whole
}

func readBlocks(blocks []*block, reply *loop.Reply, callID func(string) string) (err error) {
	var replayed []map[string]json.RawMessage
	var answer strings.Builder
	for _, b := range blocks {
		switch b.extend("type", "") {
		case "":
			continue
		case "text":
			text := b.extend("text", b.text.String())
			answer.WriteString(text)
			// The API refuses its own empty text blocks when they are sent back.
			if strings.TrimSpace(text) == "" {
				continue
			}
		case "thinking":
			if thinking := b.extend("thinking", b.thinking.String()); thinking != "" {
				reply.Reasoning = append(reply.Reasoning, thinking)
			}
			b.extend("signature", b.signature.String())
		case "tool_use":
			call := loop.Call{
				ID:        callID(b.extend("id", "")),
				Name:      b.extend("name", ""),
				Arguments: cmp.Or(b.input.String(), string(b.fields["input"])),
			}
			reply.Calls = append(reply.Calls, call)
			call = call.Replayable()
			b.fields["id"], _ = json.Marshal(call.ID)
			b.fields["name"], _ = json.Marshal(call.Name)
			b.fields["input"] = json.RawMessage(call.Arguments)
		default:
			// A block of the server's own, such as a compaction, goes back with all that was streamed of it.
			b.extend("content", b.content.String())
			if input := b.input.String(); json.Valid([]byte(input)) {
				b.fields["input"] = json.RawMessage(input)
			}
		}
		replayed = append(replayed, b.fields)
	}
	if answer.Len() > 0 {
		reply.Messages = []event.Message{{Text: answer.String()}}
	}
	reply.Raw, err = plainjson.Marshal(replayed)
	return err
}
