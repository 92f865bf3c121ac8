package openaimodels

import (
	"cmp"
	"encoding/json"
	"iter"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// chatList gathers a streamed list, such as OpenRouter's reasoning_details. Its items come as fragments, and a
// signature holds only for the whole.
type chatList struct {
	items []*chatItem
	// last has the last item of each index and type.
	last map[itemKey]*chatItem
}

type itemKey struct{ index, kind string }

type chatItem struct {
	// loose, if set, stands for a run of items that nothing can continue, as JSON with a comma before each. There may
	// be one for each token, and so they take little memory.
	loose []byte
	// other is an item that is not an object.
	other  json.RawMessage
	fields rawFields
	texts  textFields
}

func newChatItem() *chatItem { return &chatItem{fields: rawFields{}, texts: textFields{}} }

// streamedFields are those whose fragments are joined. Of any other, the last value that is not empty is kept.
var streamedFields = []string{"text", "summary", "thinking"}

func (i *chatItem) add(fields rawFields, size *provider.AnswerSize) {
	for name, value := range fields {
		isEmpty := string(value) == `""` || string(value) == "null"
		if piece := pieceOf(value); piece != nil && slices.Contains(streamedFields, name) {
			i.texts.add(name, piece, size)
		} else if !isEmpty || i.fields[name] == nil {
			i.fields.set(name, value, size)
		}
	}
}

func (l *chatList) add(fragments []json.RawMessage, size *provider.AnswerSize) {
	for _, fragment := range fragments {
		var fields rawFields
		_ = json.Unmarshal(fragment, &fields)
		if fields["index"] == nil {
			l.addLoose(fragment, size)
			continue
		}
		key := itemKey{string(fields["index"]), string(fields["type"])}
		// Encrypted data always comes whole.
		if l.last[key] == nil || fields["data"] != nil {
			l.last[key] = newChatItem()
			l.items = append(l.items, l.last[key])
			size.AddItem(0)
		}
		l.last[key].add(fields, size)
	}
}

func (l *chatList) addLoose(fragment json.RawMessage, size *provider.AnswerSize) {
	if len(l.items) == 0 || l.items[len(l.items)-1].loose == nil {
		l.items = append(l.items, &chatItem{})
	}
	run := l.items[len(l.items)-1]
	run.loose = append(run.loose, ',')
	run.loose = append(run.loose, fragment...)
	size.Add(len(",") + len(fragment))
}

// all yields each item, with the loose ones read one at a time.
func (l *chatList) all() iter.Seq[*chatItem] {
	return func(yield func(*chatItem) bool) {
		for _, item := range l.items {
			if item.loose == nil && !yield(item) {
				return
			}
			for _, fragment := range item.fragments() {
				if !yield(looseItem(fragment)) {
					return
				}
			}
		}
	}
}

func (i *chatItem) fragments() (fragments []json.RawMessage) {
	if i.loose != nil {
		_ = json.Unmarshal(slices.Concat([]byte("["), i.loose[1:], []byte("]")), &fragments)
	}
	return fragments
}

func looseItem(fragment json.RawMessage) *chatItem {
	var fields rawFields
	if json.Unmarshal(fragment, &fields) != nil {
		return &chatItem{other: fragment}
	}
	item := newChatItem()
	// It was counted when it came.
	item.add(fields, new(provider.AnswerSize))
	return item
}

func (i *chatItem) whole() json.RawMessage {
	if i.other != nil {
		return i.other
	}
	for name, text := range i.texts {
		i.fields[name], _ = plainjson.Marshal(text.String())
	}
	encoded, _ := plainjson.Marshal(i.fields)
	return encoded
}

func (l *chatList) whole() (items []json.RawMessage) {
	for item := range l.all() {
		items = append(items, item.whole())
	}
	return items
}

// text joins all that was streamed. The list may be nil.
func (l *chatList) text() string {
	var all strings.Builder
	for item := range cmp.Or(l, &chatList{}).all() {
		for _, name := range streamedFields {
			all.WriteString(cmp.Or(item.texts[name], &loop.Text{}).String())
		}
	}
	return all.String()
}
