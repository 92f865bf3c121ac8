package responses

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// serverLabel names the MCP server that the agent's own tools are shown as.
const serverLabel = "turnbook"

// Request is the body of OpenAI's request to create a response, as far as it can be honoured.
type Request struct {
	Model              string            `json:"model" minLength:"1" maxLength:"128" doc:"The agent's name."`
	Input              json.RawMessage   `json:"input,omitempty" doc:"A string, or a list of items."`
	Instructions       string            `json:"instructions,omitempty" doc:"Appended to the agent's, for this turn only."`
	PreviousResponseID string            `json:"previous_response_id,omitempty"`
	Conversation       json.RawMessage   `json:"conversation,omitempty" doc:"A session's id, as a string or as {id}."`
	Tools              []json.RawMessage `json:"tools,omitempty" maxItems:"64" doc:"Functions that the caller runs."`
	Text               json.RawMessage   `json:"text,omitempty" doc:"Its format may give a JSON Schema for the answer."`
	Metadata           map[string]string `json:"metadata,omitempty"`
	User               string            `json:"user,omitempty" doc:"The app's end user."`
	SafetyIdentifier   string            `json:"safety_identifier,omitempty" doc:"The same as user."`
	Stream             bool              `json:"stream,omitempty"`
	Background         bool              `json:"background,omitempty"`

	all object
}

// UnmarshalJSON keeps every field, so that one which cannot be honoured is refused and not dropped.
func (r *Request) UnmarshalJSON(body []byte) error {
	type declared Request
	return cmp.Or(json.Unmarshal(body, (*declared)(r)), json.Unmarshal(body, &r.all))
}

// object is a JSON object whose fields have not been read.
type object map[string]json.RawMessage

// settled has the values of other fields that ask for what happens anyway, as canonical JSON.
type settled map[string][]string

// only refuses any field that is not listed, unless it is null or has a settled value.
func (o object) only(prefix string, values settled, listed ...string) error {
	for _, name := range slices.Sorted(maps.Keys(o)) {
		if slices.Contains(listed, name) {
			continue
		}
		value, _ := plainjson.Canonical(o[name])
		if string(value) != "null" && !slices.Contains(values[name], string(value)) {
			return unsupported(prefix+apierr.Shorten(name), cmp.Or(remedies[prefix+name], "leave it out"))
		}
	}
	return nil
}

func (o object) text(name string) (text string) {
	_ = json.Unmarshal(o[name], &text)
	return text
}

func (o object) has(name string) bool { return o[name] != nil && string(o[name]) != "null" }

func readObject(field string, value json.RawMessage) (o object, _ error) {
	if value != nil && json.Unmarshal(value, &o) != nil {
		return nil, apierr.Invalid(field, "send an object")
	}
	return o, nil
}

func unsupported(field, remedy string) *apierr.Error {
	return apierr.New(
		apierr.BadRequest,
		"unsupported_parameter",
		"Turnbook cannot honour this; %s",
		remedy,
	).WithField(
		field,
	)
}

const setOnAgent = "leave it out, and set it in the agent's definition"

var remedies = map[string]string{
	"temperature": setOnAgent, "top_p": setOnAgent, "max_output_tokens": setOnAgent, "reasoning": setOnAgent,
	"tool_choice": setOnAgent, "parallel_tool_calls": setOnAgent, "service_tier": setOnAgent, "text.verbosity": setOnAgent,
	"max_tool_calls": "leave it out, and set the agent's max_steps",
	"store":          "every turn is stored, so leave it out, and delete the response afterwards",
	"messages":       "this is the Responses API, so send input",
}

var settledFields = settled{
	"store": {"true"}, "tool_choice": {`"auto"`}, "parallel_tool_calls": {"true"}, "include": {"[]"},
	"truncation": {`"auto"`}, "service_tier": {`"auto"`}, "reasoning": {"{}"}, "top_logprobs": {"0"},
	"stream_options": {"{}", `{"include_obfuscation":false}`},
}

func (r Request) checkFields() error {
	if r.PreviousResponseID != "" && r.all.has("conversation") {
		return apierr.Invalid("conversation", "send either this or previous_response_id")
	}
	if _, isTaken := r.Metadata[originKey]; isTaken {
		return apierr.Invalid("metadata", "the key %s is Turnbook's own; use another", originKey)
	}
	return r.all.only("", settledFields,
		"model", "input", "instructions", "previous_response_id", "conversation", "tools", "text", "metadata", "user",
		"safety_identifier", "stream", "background")
}

// fingerprint is the same for equal requests, whether they are streamed or not.
func (r Request) fingerprint() (string, error) {
	fields := maps.Clone(r.all)
	delete(fields, "stream")
	encoded, err := plainjson.Marshal(fields)
	if err != nil {
		return "", err
	}
	canonical, err := plainjson.Canonical(encoded)
	return ids.Digest(string(canonical)), err
}

func (r Request) conversationID() (id string, _ error) {
	if !r.all.has("conversation") {
		return "", nil
	}
	if json.Unmarshal(r.Conversation, &id) != nil {
		named, _ := readObject("", r.Conversation)
		id = named.text("id")
	}
	return id, ids.Check("conversation", id)
}

func (r Request) outputSchema() (json.RawMessage, error) {
	text, textErr := readObject("text", r.Text)
	format, formatErr := readObject("text.format", text["format"])
	err := cmp.Or(
		textErr,
		formatErr,
		text.only("text.", nil, "format"),
		// An answer is always checked against its schema, which is what strict asks for.
		format.only("text.format.", nil, "type", "name", "description", "schema", "strict"),
	)
	switch kind := format.text("type"); {
	case err != nil || format == nil || kind == "text":
		return nil, err
	case kind == "json_object":
		return json.RawMessage(`{"type":"object"}`), nil
	case kind != "json_schema":
		return nil, unsupported("text.format.type", "use text, json_object or json_schema")
	case !format.has("schema"):
		return nil, apierr.Invalid("text.format.schema", "this field is required; add it")
	default:
		return described(format["schema"], format.text("description")), nil
	}
}

// described puts a format's description where the model reads it.
func described(schema json.RawMessage, description string) json.RawMessage {
	decoded, _ := plainjson.Decode(schema)
	keywords, isObject := decoded.(*plainjson.Object)
	if !isObject || description == "" || keywords.Has("description") {
		return schema
	}
	keywords.Set("description", description)
	return plainjson.Encode(keywords)
}

func (r Request) toolSpecs(agent *config.Agent) (specs []config.ToolSpec, _ error) {
	for i, declared := range r.Tools {
		field := fmt.Sprintf("tools[%d]", i)
		tool, err := readObject(field, declared)
		switch {
		case err != nil:
		case tool.text("type") == "function":
			spec := config.ToolSpec{
				Name:        tool.text("name"),
				Description: tool.text("description"),
				Parameters:  tool["parameters"],
			}
			specs = append(specs, spec)
			err = cmp.Or(
				tool.only(field+".", settled{"defer_loading": {"false"}}, "type", "name", "description", "parameters", "strict"),
				checkNameIsFree(field, agent, spec.Name),
			)
		case tool.text("type") == "mcp" && tool.text("server_label") == serverLabel:
			// Some frameworks take an approval request only from a server that they have declared.
			err = tool.only(field+".", settled{"require_approval": {`"always"`}}, "type", "server_label", "server_url")
		default:
			err = unsupported(field+".type", "send only functions, and declare other tools in the agent's definition")
		}
		if err != nil {
			return nil, err
		}
	}
	return specs, nil
}

func checkNameIsFree(field string, agent *config.Agent, name string) error {
	if own, isOwn := agent.Tool(name); isOwn && own.Kind == config.ClientTool || !agent.ReservesName(name) {
		return nil
	}
	return apierr.Invalid(field+".name", "the agent has a tool of this name; rename the function")
}
