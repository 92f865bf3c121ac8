package openaimodels

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// chatList gathers a streamed list, such as OpenRouter's reasoning_details. Its items come as fragments, and a
// signature holds only for the whole.
type chatList struct{ items []*chatItem }

type chatItem struct {
	// other is an item that is not an object.
	other  json.RawMessage
	fields map[string]json.RawMessage
	texts  map[string]*loop.Text
}

// streamedFields are those whose fragments are joined. Of any other, the last value that is not empty is kept.
var streamedFields = []string{"text", "summary", "thinking"}

func (l *chatList) add(fragments []json.RawMessage) {
	for _, fragment := range fragments {
		var fields map[string]json.RawMessage
		if json.Unmarshal(fragment, &fields) != nil {
			l.items = append(l.items, &chatItem{other: fragment})
			continue
		}
		item := l.itemFor(fields)
		for name, value := range fields {
			isEmpty := string(value) == `""` || string(value) == "null"
			if piece := pieceOf(value); piece != nil && slices.Contains(streamedFields, name) {
				item.texts[name] = cmp.Or(item.texts[name], &loop.Text{})
				item.texts[name].Add(piece)
			} else if !isEmpty || item.fields[name] == nil {
				item.fields[name] = value
			}
		}
	}
}

// itemFor finds the item that a fragment continues, or starts one. Encrypted data always comes whole.
func (l *chatList) itemFor(fields map[string]json.RawMessage) *chatItem {
	if fields["index"] != nil && fields["data"] == nil {
		for _, item := range slices.Backward(l.items) {
			if bytes.Equal(item.fields["index"], fields["index"]) && bytes.Equal(item.fields["type"], fields["type"]) {
				return item
			}
		}
	}
	item := &chatItem{fields: map[string]json.RawMessage{}, texts: map[string]*loop.Text{}}
	l.items = append(l.items, item)
	return item
}

func (l *chatList) whole() (items []any) {
	for _, item := range l.items {
		if item.other != nil {
			items = append(items, item.other)
			continue
		}
		for name, text := range item.texts {
			item.fields[name], _ = plainjson.Marshal(text.String())
		}
		items = append(items, item.fields)
	}
	return items
}

// text joins all that was streamed. The list may be nil.
func (l *chatList) text() string {
	var all strings.Builder
	for _, item := range cmp.Or(l, &chatList{}).items {
		for _, name := range streamedFields {
			all.WriteString(cmp.Or(item.texts[name], &loop.Text{}).String())
		}
	}
	return all.String()
}
