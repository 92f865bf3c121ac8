package openaimodels

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// chatCalls gathers the tool calls of a message.
type chatCalls struct {
	all []*chatCall
	// last has the number, from 1, of the last call that each key fits.
	last map[callKey]int
}

type chatCall struct {
	id, name  string
	arguments loop.Text
	nesting   nesting
	others    rawFields
}

// callKey is a way to name a call. An empty id or index fits every call.
type callKey struct{ id, index string }

// noIndex is the index of a call that began without one.
const noIndex = "none"

type callPiece struct {
	ID       string
	Index    *int
	Function struct {
		Name      string
		Arguments json.RawMessage
	}
}

// add adds a streamed piece of a tool call. A new id starts a new call. Otherwise the piece is matched by its index,
// which some servers leave out or never change.
func (c *chatCalls) add(encoded json.RawMessage, size *provider.AnswerSize) {
	var piece callPiece
	var others rawFields
	_ = json.Unmarshal(encoded, &piece)
	_ = json.Unmarshal(encoded, &others)
	call := c.continuedBy(piece)
	arguments := piece.Function.Arguments
	var text string
	// Some servers send the arguments as an object, and not as a string of JSON.
	if json.Unmarshal(arguments, &text) != nil {
		text = string(arguments)
		arguments, _ = json.Marshal(text)
	}
	// A name that follows complete arguments starts another call, unless the server is only repeating this one.
	named := call != nil && piece.Function.Name != "" && call.nesting.isClosed()
	identified := piece.ID != "" || piece.Index != nil
	if named && identified && (strings.TrimSpace(text) == "" || text == call.arguments.String()) {
		return
	}
	if call == nil || named {
		call = c.begin(piece)
		size.AddItem(len(call.id))
	}
	if call.name == "" {
		call.name = piece.Function.Name
		size.Add(len(call.name))
	}
	call.nesting.follow(call.arguments.Add(pieceOf(arguments), size))
	for name, value := range others {
		if name != "index" && name != "function" {
			call.others.set(name, value, size)
		}
	}
}

// continuedBy returns the last call that a piece fits, or nil.
func (c *chatCalls) continuedBy(piece callPiece) *chatCall {
	number := c.last[callKey{id: piece.ID}]
	if piece.Index != nil {
		number = max(c.last[callKey{piece.ID, strconv.Itoa(*piece.Index)}], c.last[callKey{piece.ID, noIndex}])
	}
	if number == 0 {
		return nil
	}
	return c.all[number-1]
}

func (c *chatCalls) begin(piece callPiece) *chatCall {
	call := &chatCall{id: piece.ID, others: rawFields{}}
	c.all = append(c.all, call)
	index := noIndex
	if piece.Index != nil {
		index = strconv.Itoa(*piece.Index)
	}
	for _, key := range []callKey{{piece.ID, index}, {id: piece.ID}, {index: index}, {}} {
		c.last[key] = len(c.all)
	}
	return call
}

// nesting follows JSON as it comes. A server may repeat the name with every piece, and parsing the arguments again each
// time would be quadratic.
type nesting struct {
	depth                     int
	hasBegun, quoted, escaped bool
}

func (n *nesting) follow(text string) {
	n.hasBegun = n.hasBegun || strings.TrimSpace(text) != ""
	for _, c := range text {
		switch {
		case n.escaped:
			n.escaped = false
		case c == '"':
			n.quoted = !n.quoted
		case n.quoted:
			n.escaped = c == '\\'
		case c == '{' || c == '[':
			n.depth++
		case c == '}' || c == ']':
			n.depth--
		}
	}
}

func (n *nesting) isClosed() bool { return n.hasBegun && n.depth == 0 && !n.quoted }
