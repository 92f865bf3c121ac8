package agentsim

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
)

// This file has the refusals that the stateless APIs share.

var toolName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

func (s *Server) overflow(api modelAPI) reply {
	answer := func(status int, body any) reply { return reply{status: status, body: body} }
	switch s.quirks.OverflowAs {
	case "bare message":
		return answer(http.StatusBadRequest, object{"message": "Input is too long for requested model."})
	case "array":
		message := "The input token count exceeds the maximum number of tokens allowed."
		return answer(http.StatusBadRequest, []object{{"error": object{"code": 400, "message": message}}})
	case "unknown words":
		return refuse(badRequest("", "Das passt nicht."))
	case "429":
		message := "Request too large for this model on tokens per min (TPM). The input or output tokens must be reduced."
		return refuse(&refusal{status: http.StatusTooManyRequests, code: "rate_limit_exceeded", message: message})
	case "429 in unknown words":
		return refuse(&refusal{status: http.StatusTooManyRequests, message: "Nicht so viel."})
	default:
		return refuse(api.overflow())
	}
}

func (s *Server) filtered() reply {
	why := badRequest("", "Das geht nicht.")
	switch s.quirks.FilterAs {
	case "":
		why = badRequest("prompt", "The prompt triggered the content management policy.")
		why.code = "content_filter"
	case "unknown words":
	case "empty stream":
		out := new(hub).join()
		out.end()
		return reply{status: http.StatusOK, stream: out}
	default:
		why.status, _ = strconv.Atoi(s.quirks.FilterAs)
		why.kind = "error"
	}
	return refuse(why)
}

// offer checks a tool's definition, and adds it to the prompt.
func (c *conversation) offer(name string, parameters object) *refusal {
	c.prompt.Tools = append(c.prompt.Tools, name)
	combinesAtRoot := slices.ContainsFunc([]string{"anyOf", "oneOf", "allOf", "enum", "not"}, func(keyword string) bool {
		return parameters[keyword] != nil
	})
	lacksItems := anyObjectIn(parameters, func(schema object) bool {
		return schema["type"] == "array" && schema["items"] == nil
	})
	if parameters["type"] != "object" || parameters["properties"] == nil || combinesAtRoot || lacksItems {
		return badRequest("tools", "Invalid schema for the function %s.", name)
	}
	return nil
}

// choose checks a choice of tool. name is empty unless one tool is named.
func (c *conversation) choose(isGiven bool, name string) *refusal {
	if isGiven && len(c.prompt.Tools) == 0 || name != "" && !slices.Contains(c.prompt.Tools, name) {
		return badRequest("tool_choice", "tool_choice is allowed only with the tools that it names.")
	}
	return nil
}

// outputFormat is a request for constrained decoding, to either of OpenAI's APIs.
type outputFormat struct {
	Type   string `json:"type"`
	Name   string `json:"name"`
	Strict bool   `json:"strict"`
	Schema object `json:"schema"`
}

// constrain checks a schema for constrained decoding, which is nil if none is asked for.
func (c *conversation) constrain(schema object, strict bool) *refusal {
	c.constrained = schema != nil
	isOpen := func(schema object) bool { return schema["type"] == "object" && schema["additionalProperties"] != false }
	if schema != nil && (schema["type"] != "object" || strict && anyObjectIn(schema, isOpen)) {
		return badRequest("", "The schema is not supported: its root must be an object, and each object must be closed.")
	}
	return nil
}

func anyObjectIn(value any, matches func(object) bool) bool {
	inner, _ := value.([]any)
	if fields, isObject := value.(object); isObject {
		if matches(fields) {
			return true
		}
		inner = slices.Collect(maps.Values(fields))
	}
	return slices.ContainsFunc(inner, func(value any) bool { return anyObjectIn(value, matches) })
}
