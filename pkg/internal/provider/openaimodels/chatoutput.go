package openaimodels

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// streamOnly are the fields of a delta that are not part of a message. Groq refuses its own when they come back.
var streamOnly = []string{"role", "index", "channel", "executed_tools", "annotations", "token_id", "obfuscation"}

// chatOutput gathers a message. It keeps the fields that it does not know, since servers need them back.
type chatOutput struct {
	texts textFields
	lists map[string]*chatList
	whole rawFields
	calls chatCalls
	// thinking is the reasoning that came inside the content, as Mistral sends it.
	thinking loop.Text
	size     provider.AnswerSize
}

func newChatOutput() *chatOutput {
	return &chatOutput{
		texts: textFields{"content": {}},
		lists: map[string]*chatList{},
		whole: rawFields{},
		calls: chatCalls{last: map[callKey]int{}},
	}
}

// textFields are fields whose pieces are joined.
type textFields map[string]*loop.Text

func (f textFields) add(name string, piece loop.Piece, size *provider.AnswerSize) {
	if f[name] == nil {
		f[name] = &loop.Text{}
		size.AddField(len(name))
	}
	f[name].Add(piece, size)
}

// rawFields are fields of which only the last value is kept.
type rawFields map[string]json.RawMessage

func (f rawFields) set(name string, value json.RawMessage, size *provider.AnswerSize) {
	if f[name] == nil {
		size.AddField(len(name))
	}
	size.Add(len(value) - len(f[name]))
	f[name] = value
}

// pieceOf is empty unless the value is a string.
func pieceOf(value json.RawMessage) (piece loop.Piece) {
	if bytes.HasPrefix(value, []byte(`"`)) {
		return loop.Piece(value)
	}
	return nil
}

func (o *chatOutput) add(delta map[string]json.RawMessage, request loop.Request) error {
	for name, value := range delta {
		var list []json.RawMessage
		switch {
		case slices.Contains(streamOnly, name) || string(value) == "null" || string(value) == `""`:
		case name == "content":
			if err := o.addContent(value, request); err != nil {
				return err
			}
		case pieceOf(value) != nil:
			o.texts.add(name, pieceOf(value), &o.size)
			if isReasoningField(name) {
				request.Reasoned()
			}
		case name == "function_call":
			// This is how calls were sent before there could be several.
			o.calls.add(slices.Concat([]byte(`{"function":`), value, []byte("}")), &o.size)
		case json.Unmarshal(value, &list) != nil:
			o.whole.set(name, value, &o.size)
		case name == "tool_calls":
			for _, piece := range list {
				o.calls.add(piece, &o.size)
			}
		default:
			if o.lists[name] == nil {
				o.lists[name] = &chatList{last: map[itemKey]*chatItem{}}
				o.size.AddItem(len(name))
			}
			o.lists[name].add(list, &o.size)
		}
	}
	return nil
}

func isReasoningField(name string) bool { return name == "reasoning_content" || name == "reasoning" }

// addContent takes a string, a part, or a list of either.
func (o *chatOutput) addContent(content json.RawMessage, request loop.Request) error {
	return eachText(content, func(kind string, piece loop.Piece) {
		if kind == "thinking" {
			o.thinking.Add(piece, &o.size)
			request.Reasoned()
		} else if text := o.texts["content"].Add(piece, &o.size); text != "" {
			request.Delta(0, text)
		}
	})
}

// eachText visits the text in some content, which is "text" or "thinking". A part that is neither is an error, since
// the answer would not be whole without it.
func eachText(content json.RawMessage, visit func(kind string, piece loop.Piece)) error {
	if piece := pieceOf(content); piece != nil {
		visit("text", piece)
		return nil
	}
	var list []json.RawMessage
	if json.Unmarshal(content, &list) == nil {
		for _, item := range list {
			if err := eachText(item, visit); err != nil {
				return err
			}
		}
		return nil
	}
	var part struct {
		Type              string
		Text, Refusal     loop.Piece
		Thinking, Summary json.RawMessage
	}
	_ = json.Unmarshal(content, &part)
	asThinking := func(_ string, piece loop.Piece) { visit("thinking", piece) }
	switch {
	case part.Thinking != nil:
		return eachText(part.Thinking, asThinking)
	case part.Summary != nil:
		return eachText(part.Summary, asThinking)
	case part.Type == "reasoning" || part.Type == "thinking":
		visit("thinking", part.Text)
	case part.Text != nil || part.Refusal != nil:
		visit("text", part.Text)
		visit("text", part.Refusal)
	case part.Type != "reference":
		// A reference is only a citation's mark.
		return fmt.Errorf("sent content of the type %q, which is not text; use a model that answers in text", part.Type)
	}
	return nil
}

func (o *chatOutput) finish(reply *loop.Reply, callID func(string) string) (err error) {
	raw := object{"role": "assistant"}
	for name, value := range o.whole {
		raw[name] = value
	}
	for name, list := range o.lists {
		if len(list.items) > 0 {
			raw[name] = list.whole()
		}
	}
	reasoning := cmp.Or(o.thinking.String(), o.lists["reasoning_details"].text())
	for _, name := range slices.Sorted(maps.Keys(o.texts)) {
		text := o.texts[name].String()
		raw[name] = text
		switch {
		case text == "":
		case name == "content" || name == "refusal":
			reply.Messages = append(reply.Messages, event.Message{Text: text})
		case isReasoningField(name):
			reasoning = text
		}
	}
	if reasoning != "" {
		reply.Reasoning = []string{reasoning}
	}
	var calls []object
	for _, gathered := range o.calls.all {
		call := loop.Call{ID: callID(gathered.id), Name: gathered.name, Arguments: gathered.arguments.String()}
		reply.Calls = append(reply.Calls, call)
		sent := object{}
		for name, value := range gathered.others {
			sent[name] = value
		}
		call = call.Replayable()
		sent["id"] = call.ID
		sent["type"] = "function"
		sent["function"] = object{"name": call.Name, "arguments": call.Arguments}
		calls = append(calls, sent)
		raw["tool_calls"] = calls
	}
	reply.Raw, err = plainjson.Marshal(raw)
	return err
}
