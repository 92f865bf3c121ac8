package agentsim

import (
	"regexp"
	"slices"
)

// This file has the habits of the hosts that Quirks.ChatHost names.

var mistralCallID = regexp.MustCompile(`^[a-zA-Z0-9]{9}$`)

func (s *Server) checkChatHost(body chatBody) *refusal {
	host := s.quirks.ChatHost
	if host == "azure" && body.MaxTokens > 0 {
		return badRequest("max_tokens", "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
	}
	if host == "mistral" && body.MaxCompletionTokens > 0 {
		return badRequest("", "Extra inputs are not permitted.")
	}
	for i, message := range body.Messages {
		isFragment := func(detail object) bool { return detail["signature"] != s.sign(detail["text"]) }
		switch {
		case host == "mistral" && message.Role == "tool" && !mistralCallID.MatchString(message.ToolCallID):
			return badRequest("", "A tool call's id must be of a-z, A-Z and 0-9, with a length of 9.")
		case host == "mistral" && message.Role == "user" && i > 0 && body.Messages[i-1].Role == "tool":
			return badRequest("", "Unexpected role 'user' after role 'tool'.")
		case host == "deepseek" && len(message.ToolCalls) > 0 && message.Reasoning == nil:
			return badRequest("", "reasoning_content must be passed back in thinking mode.")
		case slices.ContainsFunc(message.Details, isFragment):
			return badRequest("", "Provider returned error")
		}
	}
	return nil
}

// chatReasoning returns the deltas that carry some reasoning. A field that chatMessage lacks is refused when it comes
// back.
func (s *Server) chatReasoning(reasoning string) (deltas []object) {
	detail := func(field, value string) object {
		return object{"reasoning_details": []object{{"type": "reasoning.text", "index": 0, field: value}}}
	}
	for _, half := range halves(reasoning) {
		switch s.quirks.ChatHost {
		case "groq":
			deltas = append(deltas, object{"reasoning_content": half, "channel": "analysis"})
		case "unknown field":
			deltas = append(deltas, object{"reasoning_content": half, "mood": "calm"})
		case "openrouter":
			deltas = append(deltas, detail("text", half))
		case "mistral":
			thinking := object{"type": "thinking", "thinking": []object{{"type": "text", "text": half}}}
			deltas = append(deltas, object{"content": []object{thinking}})
		default:
			deltas = append(deltas, object{"reasoning_content": half})
		}
	}
	if s.quirks.ChatHost == "openrouter" {
		deltas = append(deltas, detail("signature", s.sign(reasoning)))
	}
	return deltas
}

func (s *Server) chatContent(word string) any {
	if s.quirks.ChatHost == "mistral" && len(word)%2 == 0 {
		return []object{{"type": "text", "text": word}}
	}
	return word
}
