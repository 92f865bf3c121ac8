package responses

import (
	"maps"
	"unicode"
	"unicode/utf8"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

type fields = map[string]any

// The statuses of a response. An item has some of them too.
const (
	queued     = "queued"
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
	failed     = "failed"
	cancelled  = "cancelled"
)

// maxDeltaRunes bounds a delta in a script that has no spaces.
const maxDeltaRunes = 16

// writer builds a response, and sends its events if there is a stream.
type writer struct {
	id       ID
	response Response
	// frames gets the events whose numbers are above after.
	frames *follow.Frames
	after  int

	// sequence is the next event's number, and items is the next item's index.
	sequence, items int
	// open is the message that is being written.
	open *openMessage
}

type openMessage struct {
	id    string
	index int
	// text is what has come, and sent is how many of its bytes have gone out.
	text []byte
	sent int
}

func (w *writer) send(eventType string, event fields) {
	if w.frames != nil && w.sequence > w.after {
		event["type"] = eventType
		event["sequence_number"] = w.sequence
		_ = w.frames.Data("event: "+eventType+"\n", event)
	}
	w.sequence++
}

func (w *writer) begin() {
	if w.response.Background {
		w.response.Status = queued
	}
	w.send("response.created", fields{"response": w.response})
	w.response.Status = inProgress
	w.send("response.in_progress", fields{"response": w.response})
}

func (w *writer) addItem(item fields) (index int) {
	index = w.items
	w.items++
	w.send("response.output_item.added", fields{"output_index": index, "item": item})
	return index
}

func (w *writer) finishItem(index int, item fields) {
	w.send("response.output_item.done", fields{"output_index": index, "item": item})
	if item["status"] != incomplete {
		w.response.Output = append(w.response.Output, item)
	}
}

func textContent(text string) fields {
	return fields{"type": "output_text", "text": text, "annotations": []any{}, "logprobs": []any{}}
}

func assistantMessage(id, status string, content ...fields) fields {
	return fields{
		"type":    messageItem,
		"id":      id,
		"role":    event.AssistantRole,
		"status":  status,
		"content": append([]fields{}, content...),
	}
}

// sendAboutText sends an event about the open message's text.
func (w *writer) sendAboutText(eventType string, event fields) {
	maps.Copy(event, fields{"item_id": w.open.id, "output_index": w.open.index, "content_index": 0})
	w.send(eventType, event)
}

// preview sends text word by word, however it has come. So a stream that is resumed has the same events under the same
// numbers, even once the turn's own deltas have expired.
func (w *writer) preview(preview frontend.Preview) {
	if w.open == nil {
		id := w.id.item(preview.MessageID)
		w.open = &openMessage{id: id, index: w.addItem(assistantMessage(id, inProgress))}
		w.sendAboutText("response.content_part.added", fields{"part": textContent("")})
	}
	w.open.text = append(w.open.text, preview.Text...)
	for size := w.open.nextWord(); size > 0; size = w.open.nextWord() {
		w.sendDelta(size)
	}
}

// nextWord is the size of the next whole word that has not gone out, or 0.
func (m *openMessage) nextWord() (size int) {
	unsent := m.text[m.sent:]
	for runes := 1; size < len(unsent); runes++ {
		character, bytes := utf8.DecodeRune(unsent[size:])
		size += bytes
		if unicode.IsSpace(character) || runes == maxDeltaRunes {
			return size
		}
	}
	return 0
}

func (w *writer) sendDelta(size int) {
	delta := string(w.open.text[w.open.sent:][:size])
	w.open.sent += size
	w.sendAboutText("response.output_text.delta", fields{"delta": delta, "logprobs": []any{}})
}

func (w *writer) message(message frontend.Message) {
	if message.Anew && w.open != nil {
		w.closeMessage(incomplete)
		message.ID += "_anew"
	}
	if w.open == nil {
		message.Rest = message.Text
	}
	if message.Text != "" {
		w.preview(frontend.Preview{MessageID: message.ID, Text: message.Rest})
		w.closeMessage(completed)
	}
}

func (w *writer) closeMessage(status string) {
	if w.open == nil {
		return
	}
	if unsent := len(w.open.text) - w.open.sent; unsent > 0 {
		w.sendDelta(unsent)
	}
	text := string(w.open.text)
	w.sendAboutText("response.output_text.done", fields{"text": text, "logprobs": []any{}})
	w.sendAboutText("response.content_part.done", fields{"part": textContent(text)})
	w.finishItem(w.open.index, assistantMessage(w.open.id, status, textContent(text)))
	w.open = nil
}

func (w *writer) question(q question) {
	id := w.id.item(q.local())
	arguments := string(q.Arguments)
	if q.approvalID != "" {
		request := fields{
			"type": approvalRequestItem, "id": id, "server_label": serverLabel, "name": q.Name, "arguments": arguments,
		}
		w.finishItem(w.addItem(request), request)
		return
	}
	call := fields{"type": functionCallItem, "id": "fc_" + id, "call_id": id, "name": q.Name}
	index := w.addCall(call, "response.function_call_arguments", arguments)
	call["status"] = completed
	w.finishItem(index, call)
}

// addCall adds a call's item without arguments, and then sends those.
func (w *writer) addCall(call fields, eventPrefix, arguments string) (index int) {
	call["status"] = inProgress
	call["arguments"] = ""
	index = w.addItem(call)
	call["arguments"] = arguments
	w.send(eventPrefix+".delta", fields{"item_id": call["id"], "output_index": index, "delta": arguments})
	w.send(
		eventPrefix+".done",
		fields{"item_id": call["id"], "output_index": index, "arguments": arguments, "name": call["name"]},
	)
	return index
}

func (w *writer) serverCall(finished frontend.Finished, approvalID string) {
	call := fields{
		"type": serverCallItem, "id": w.id.item("mcp_" + finished.ID), "server_label": serverLabel, "name": finished.Name,
	}
	if approvalID != "" {
		call["approval_request_id"] = approvalID
	}
	index := w.addCall(call, "response.mcp_call_arguments", string(finished.Arguments))
	status := completed
	if finished.Outcome == event.OutcomeOK {
		call["output"] = finished.Output
	} else {
		status = failed
		call["error"] = fields{"type": "mcp_tool_execution_error", "content": finished.Output}
	}
	call["status"] = status
	w.send("response.mcp_call."+status, fields{"item_id": call["id"], "output_index": index})
	w.finishItem(index, call)
}

func (w *writer) complete(status string, tokens usage.Tokens) {
	w.closeMessage(incomplete)
	w.response.Status = status
	w.response.Usage = usageOf(tokens)
	// The protocol has no event for a response that is cancelled.
	if status == cancelled {
		status = incomplete
	}
	w.send("response."+status, fields{"response": w.response})
}

// breakOff ends a stream whose response goes on. It takes no number, so that the stream can be resumed after the last.
func (w *writer) breakOff(failure event.Failure) {
	_ = w.frames.Data("event: error\n", fields{
		"type": "error", "sequence_number": max(w.sequence-1, w.after), "code": failure.Code, "message": failure.Message,
		"param": nil, "error": fields{"type": "server_error", "code": failure.Code, "message": failure.Message, "param": nil},
	})
}
