package openaimodels

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// streamOnly are the fields of a delta that are not part of a message. Groq refuses its own when they come back.
var streamOnly = []string{"role", "index", "channel", "executed_tools", "annotations", "token_id", "obfuscation"}

// chatOutput gathers a message. It keeps the fields that it does not know, since servers need them back.
type chatOutput struct {
	texts map[string]*loop.Text
	lists map[string]*chatList
	whole map[string]json.RawMessage
	calls []*chatCall
	// thinking is the reasoning that came inside the content, as Mistral sends it.
	thinking loop.Text
}

type chatCall struct {
	id, name  string
	index     *int
	arguments loop.Text
	others    map[string]json.RawMessage
}

func newChatOutput() *chatOutput {
	return &chatOutput{
		texts: map[string]*loop.Text{"content": {}},
		lists: map[string]*chatList{},
		whole: map[string]json.RawMessage{},
	}
}

// pieceOf is empty unless the value is a string.
func pieceOf(value json.RawMessage) (piece loop.Piece) {
	if bytes.HasPrefix(value, []byte(`"`)) {
		return loop.Piece(value)
	}
	return nil
}

func (o *chatOutput) add(delta map[string]json.RawMessage, preview func(int, string)) error {
	for name, value := range delta {
		var list []json.RawMessage
		switch {
		case slices.Contains(streamOnly, name) || string(value) == "null" || string(value) == `""`:
		case name == "content":
			if err := o.addContent(value, preview); err != nil {
				return err
			}
		case pieceOf(value) != nil:
			o.texts[name] = cmp.Or(o.texts[name], &loop.Text{})
			o.texts[name].Add(pieceOf(value))
		case name == "function_call":
			// This is how calls were sent before there could be several.
			o.addCall(slices.Concat([]byte(`{"function":`), value, []byte("}")))
		case json.Unmarshal(value, &list) != nil:
			o.whole[name] = value
		case name == "tool_calls":
			for _, piece := range list {
				o.addCall(piece)
			}
		default:
			o.lists[name] = cmp.Or(o.lists[name], &chatList{})
			o.lists[name].add(list)
		}
	}
	return nil
}

// addContent takes a string, a part, or a list of either.
func (o *chatOutput) addContent(content json.RawMessage, preview func(int, string)) error {
	return eachText(content, func(kind string, piece loop.Piece) {
		if kind == "thinking" {
			o.thinking.Add(piece)
		} else if text := o.texts["content"].Add(piece); text != "" {
			preview(0, text)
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

// addCall adds a streamed piece of a tool call. A new id starts a new call. Otherwise the piece is matched by its
// index, which some servers leave out or never change.
func (o *chatOutput) addCall(encoded json.RawMessage) {
	var piece struct {
		ID       string
		Index    *int
		Function struct {
			Name      string
			Arguments json.RawMessage
		}
	}
	var others map[string]json.RawMessage
	_ = json.Unmarshal(encoded, &piece)
	_ = json.Unmarshal(encoded, &others)
	var call *chatCall
	for _, earlier := range o.calls {
		sameIndex := piece.Index == nil || earlier.index == nil || *piece.Index == *earlier.index
		if sameIndex && (piece.ID == "" || piece.ID == earlier.id) {
			call = earlier
		}
	}
	arguments := piece.Function.Arguments
	var text string
	// Some servers send the arguments as an object, and not as a string of JSON.
	if json.Unmarshal(arguments, &text) != nil {
		text = string(arguments)
		arguments, _ = json.Marshal(text)
	}
	// A name that follows complete arguments starts another call, unless the server is only repeating this one.
	named := call != nil && piece.Function.Name != "" && json.Valid([]byte(call.arguments.String()))
	identified := piece.ID != "" || piece.Index != nil
	if named && identified && (strings.TrimSpace(text) == "" || text == call.arguments.String()) {
		return
	}
	if call == nil || named {
		call = &chatCall{id: piece.ID, index: piece.Index, others: map[string]json.RawMessage{}}
		o.calls = append(o.calls, call)
	}
	call.name = cmp.Or(call.name, piece.Function.Name)
	call.arguments.Add(pieceOf(arguments))
	maps.Copy(call.others, others)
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
		case name == "reasoning_content" || name == "reasoning":
			reasoning = text
		}
	}
	if reasoning != "" {
		reply.Reasoning = []string{reasoning}
	}
	var calls []object
	for _, gathered := range o.calls {
		call := loop.Call{ID: callID(gathered.id), Name: gathered.name, Arguments: gathered.arguments.String()}
		reply.Calls = append(reply.Calls, call)
		sent := object{}
		for name, value := range gathered.others {
			sent[name] = value
		}
		delete(sent, "index")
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
