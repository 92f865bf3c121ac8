package responses

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// The types of item.
const (
	messageItem          = "message"
	functionCallItem     = "function_call"
	functionOutputItem   = "function_call_output"
	serverCallItem       = "mcp_call"
	approvalRequestItem  = "mcp_approval_request"
	approvalResponseItem = "mcp_approval_response"

	approvalPrefix = "mcpr_"
)

// item is an item of a request's input.
type item struct {
	object
	// field is its place in the request.
	field, kind, role string
	// owner is the response that it is from or that it answers, if that is one of ours. local is the rest of its id.
	owner *ID
	local string
}

func (i item) isAnswer() bool { return i.kind == functionOutputItem || i.kind == approvalResponseItem }
func (i item) isInput() bool  { return i.kind == messageItem && i.role == event.UserRole }

// input is a request's input, sorted by what is to be done with it.
type input struct {
	// instructions are those of the system and developer messages.
	instructions []string
	// resent is the response that the input resends the conversation up to, if it does.
	resent *ID
	// answers are for the latest response that the input speaks of, and fresh is whatever else the ledger lacks.
	answers, fresh []item
	all            []item
}

func readInput(given json.RawMessage) (in input, _ error) {
	items, err := readItems(given)
	if err != nil {
		return in, err
	}
	for _, item := range items {
		if item.role == "system" || item.role == "developer" {
			parts, err := item.parts("content")
			if err != nil {
				return in, err
			}
			if slices.ContainsFunc(parts, isFile) {
				return in, unsupported(item.field+".content", "send files in a user's message")
			}
			in.instructions = append(in.instructions, event.TextOf(parts))
			continue
		}
		in.all = append(in.all, item)
		if item.owner == nil {
			in.fresh = append(in.fresh, item)
			continue
		}
		if in.resent == nil || *in.resent != *item.owner {
			in.resent = item.owner
			in.answers = nil
		}
		if item.isAnswer() {
			in.answers = append(in.answers, item)
		} else {
			in.fresh = nil
		}
	}
	return in, nil
}

func readItems(given json.RawMessage) ([]item, error) {
	var list []object
	if json.Unmarshal(given, new(string)) == nil && string(given) != "null" {
		return []item{{object: object{"content": given}, field: "input", kind: messageItem, role: event.UserRole}}, nil
	}
	if given != nil && json.Unmarshal(given, &list) != nil {
		return nil, apierr.Invalid("input", "send a string, or a list of items")
	}
	items := make([]item, len(list))
	for i, fields := range list {
		items[i] = item{
			object: fields, field: fmt.Sprintf("input[%d]", i), kind: cmp.Or(fields.text("type"), messageItem),
			role: fields.text("role"),
		}
		id := cmp.Or(fields.text("call_id"), fields.text("id"))
		if items[i].kind == approvalResponseItem {
			id = fields.text("approval_request_id")
		}
		if local, owner, isOurs := parseItemID(id); isOurs {
			items[i].owner = &owner
			items[i].local = local
		}
	}
	return items, nil
}

// parts reads a field that is a string, or a list of texts and files.
func (i item) parts(name string) (parts []event.Part, _ error) {
	field := i.field + "." + name
	var list []object
	if json.Unmarshal(i.object[name], &list) != nil {
		if json.Unmarshal(i.object[name], new(string)) != nil {
			return nil, apierr.Invalid(field, "send a string, or a list of parts")
		}
		list = []object{{"type": json.RawMessage(`"input_text"`), "text": i.object[name]}}
	}
	for n, given := range list {
		part, err := readPart(fmt.Sprintf("%s[%d]", field, n), given)
		if err != nil {
			return nil, err
		}
		if isFile(part) || strings.TrimSpace(part.Text) != "" {
			parts = append(parts, part)
		}
	}
	return parts, nil
}

func readPart(field string, given object) (event.Part, error) {
	anyDetail := settled{"detail": {`"auto"`}}
	switch given.text("type") {
	case "input_text", "output_text", "refusal":
		return event.Part{Type: event.TextPart, Text: cmp.Or(given.text("text"), given.text("refusal"))}, nil
	case "input_image":
		part, err := frontend.ReadDataURL(field+".image_url", "", given.text("image_url"))
		return part, cmp.Or(refuseReferences(field, given), given.only(field+".", anyDetail, "type", "image_url"), err)
	case "input_file":
		data := given.text("file_data")
		if !strings.HasPrefix(data, "data:") {
			data = "data:;base64," + data
		}
		part, err := frontend.ReadDataURL(field+".file_data", given.text("filename"), data)
		otherErr := given.only(field+".", anyDetail, "type", "filename", "file_data")
		return part, cmp.Or(refuseReferences(field, given), otherErr, err)
	default:
		return event.Part{}, unsupported(field+".type", "use input_text, input_image or input_file")
	}
}

func refuseReferences(field string, part object) error {
	for _, name := range []string{"file_id", "file_url"} {
		if part.has(name) {
			return unsupported(field+"."+name, "send the file itself, as a data: URL")
		}
	}
	return nil
}

func isFile(part event.Part) bool { return part.Type != event.TextPart }

// splitMessage returns the user's messages at the end of some items, as one, and the items before them.
func splitMessage(items []item) (earlier []item, message []event.Part, _ error) {
	first := len(items)
	for first > 0 && items[first-1].isInput() {
		first--
	}
	if first == len(items) && first > 0 {
		const format = "end the input with a user's message, or with answers to a response that this deployment has given"
		return nil, nil, apierr.Invalid(items[first-1].field, format)
	}
	for _, item := range items[first:] {
		parts, err := item.parts("content")
		if err != nil {
			return nil, nil, err
		}
		message = append(message, parts...)
	}
	if len(message) == 0 || len(message) > turns.MaxParts {
		return nil, nil, apierr.Invalid("input", "send a user's message, of 1 to %d texts or files", turns.MaxParts)
	}
	return items[:first], message, nil
}

// entriesOf reads a conversation that began elsewhere.
func entriesOf(items []item) (entries []event.Entry, _ error) {
	outputs := map[string]item{}
	for _, item := range items {
		if item.kind == functionOutputItem {
			outputs[item.text("call_id")] = item
		}
	}
	for _, item := range items {
		entry, err := item.entry(outputs)
		if err != nil {
			return nil, err
		}
		if len(entry.Content)+len(entry.Calls) > 0 {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

func (i item) entry(outputs map[string]item) (entry event.Entry, err error) {
	entry = event.Entry{Role: event.AssistantRole, Content: []event.Part{}}
	switch {
	case i.isAnswer() || i.kind == approvalRequestItem:
		// What came of these is in the item of their call.
	case i.kind == messageItem && (i.role == event.UserRole || i.role == event.AssistantRole):
		entry.Role = i.role
		entry.Content, err = i.parts("content")
		if err == nil && i.role == event.AssistantRole && slices.ContainsFunc(entry.Content, isFile) {
			err = apierr.Invalid(i.field+".content", "an assistant's message holds only text")
		}
	case i.kind == messageItem:
		err = apierr.Invalid(i.field+".role", "use user, assistant, system or developer")
	case i.kind == serverCallItem:
		entry.Calls = []event.EntryCall{i.call(i.text("output"))}
		if i.has("error") {
			entry.Calls[0].Outcome = event.OutcomeError
			entry.Calls[0].Output = string(i.object["error"])
		}
	case i.kind == functionCallItem:
		output, isAnswered := outputs[i.text("call_id")]
		if !isAnswered {
			return entry, apierr.Invalid(i.field, "this call has no function_call_output; add one")
		}
		parts, err := output.parts("output")
		entry.Calls = []event.EntryCall{i.call(event.TextOf(parts))}
		entry.Calls[0].Attachments = slices.DeleteFunc(parts, func(part event.Part) bool { return !part.IsAttachment() })
		return entry, err
	default:
		err = unsupported(i.field+".type", "leave this item out")
	}
	return entry, err
}

func (i item) call(output string) event.EntryCall {
	arguments := json.RawMessage(i.text("arguments"))
	if !json.Valid(arguments) || plainjson.CheckDepth(arguments) != nil {
		arguments, _ = plainjson.Marshal(i.text("arguments"))
	}
	return event.EntryCall{
		CallID:    "call_" + ids.Digest(i.field),
		Name:      i.text("name"),
		Arguments: arguments,
		Outcome:   event.OutcomeOK,
		Output:    output,
	}
}

// result reads a function's output.
func (i item) result() (frontend.Result, error) {
	result := frontend.Result{CallID: i.local, ResultRequest: turns.ResultRequest{Output: i.object["output"]}}
	parts, err := i.parts("output")
	if err != nil || json.Unmarshal(result.Output, new(string)) == nil {
		return result, err
	}
	for n, part := range parts {
		parts[n].Name = ""
		if part.GoesAsText() {
			parts[n] = event.Part{Type: event.TextPart, Text: part.Decoded()}
		}
	}
	if slices.ContainsFunc(parts, isFile) {
		result.Output, err = plainjson.Marshal(parts)
	} else {
		result.Output, err = plainjson.Marshal(event.TextOf(parts))
	}
	return result, err
}

func (i item) decision() (frontend.Decision, error) {
	var isApproved bool
	if !i.has("approve") || json.Unmarshal(i.object["approve"], &isApproved) != nil {
		return frontend.Decision{}, apierr.Invalid(i.field+".approve", "send true or false")
	}
	decision := frontend.Approve(strings.TrimPrefix(i.local, approvalPrefix), isApproved, i.text("reason"))
	return decision, i.only(i.field+".", nil, "type", "id", "approval_request_id", "approve", "reason")
}
