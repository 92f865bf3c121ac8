package agentsim

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/protocol/eventstream"
)

// converseWriter marks a response that is to have AWS's forms of stream and of refusal.
type converseWriter struct{ http.ResponseWriter }

func (w converseWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// ConverseStreamType is the media type of AWS's binary event stream.
const ConverseStreamType = "application/vnd.amazon.eventstream"

var (
	exceptionsByStatus = map[int]string{
		http.StatusBadRequest:          "ValidationException",
		http.StatusForbidden:           "AccessDeniedException",
		http.StatusNotFound:            "ResourceNotFoundException",
		http.StatusRequestTimeout:      "ModelTimeoutException",
		http.StatusTooManyRequests:     "ThrottlingException",
		http.StatusInternalServerError: "InternalServerException",
		http.StatusServiceUnavailable:  "ServiceUnavailableException",
	}
	// exceptionsByCode translates a Step's FailWith. Any other is sent as it is.
	exceptionsByCode = map[string]string{
		"server_error":          "internalServerException",
		"overloaded_error":      "serviceUnavailableException",
		"rate_limit_exceeded":   "throttlingException",
		"invalid_request_error": "validationException",
	}
)

func (w converseWriter) refuse(why *refusal) {
	exception := cmp.Or(why.code, exceptionsByStatus[why.status], "UnknownError")
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Amzn-Errortype", exception+":http://internal.amazon.com/coral/com.amazon.bedrock/")
	w.WriteHeader(why.status)
	_ = json.NewEncoder(w).Encode(object{"message": why.message})
}

// ConverseFrame frames a JSON payload. messageType is "event" or "exception".
func ConverseFrame(messageType, name, payload string) string {
	message := eventstream.Message{Payload: []byte(payload)}
	message.Headers.Set(":"+messageType+"-type", eventstream.StringValue(name))
	message.Headers.Set(":content-type", eventstream.StringValue("application/json"))
	message.Headers.Set(":message-type", eventstream.StringValue(messageType))
	var framed strings.Builder
	_ = eventstream.NewEncoder().Encode(&framed, message)
	return framed.String()
}

func converseEvent(name string, fields object) string {
	// The service pads each event.
	fields["p"] = "abcdefgh"
	payload, _ := json.Marshal(fields)
	return ConverseFrame("event", name, string(payload))
}

func (converseAPI) write(s *Server, c *conversation, step Step) []string {
	frames := []string{converseEvent("messageStart", object{"role": "assistant"})}
	index := 0
	delta := func(fields object) string {
		return converseEvent("contentBlockDelta", object{"contentBlockIndex": index, "delta": fields})
	}
	emit := func(block ...string) {
		frames = append(frames, block...)
		frames = append(frames, converseEvent("contentBlockStop", object{"contentBlockIndex": index}))
		index++
	}
	if step.Reasoning != "" {
		signature := s.sign(c.prefix, step.Reasoning)
		s.issued[signature] = c.signed
		emit(
			delta(object{"reasoningContent": object{"text": step.Reasoning}}),
			delta(object{"reasoningContent": object{"signature": signature}}),
		)
	}
	emit(words(strings.Join(step.Say, " "), func(word string) string { return delta(object{"text": word}) })...)
	if step.FailWith != "" {
		payload, _ := json.Marshal(object{"message": step.FailMessage})
		return append(
			frames,
			ConverseFrame("exception", cmp.Or(exceptionsByCode[step.FailWith], step.FailWith), string(payload)),
		)
	}
	for _, call := range step.Calls {
		start := object{"toolUse": object{"toolUseId": newID("tooluse_"), "name": call.Name}}
		block := []string{converseEvent("contentBlockStart", object{"contentBlockIndex": index, "start": start})}
		// A call with no arguments has an empty input.
		for _, half := range halves(pick(call.Arguments == "{}", "", call.Arguments)) {
			block = append(block, delta(object{"toolUse": object{"input": half}}))
		}
		emit(block...)
	}
	stop := pick(step.Truncated, "max_tokens", pick(len(step.Calls) > 0, "tool_use", "end_turn"))
	frames = append(frames, converseEvent("messageStop", object{"stopReason": stop}))
	if s.quirks.NoUsage {
		return frames
	}
	return append(frames, converseEvent("metadata", object{"usage": c.usage.converse()}))
}

func (u Usage) converse() object {
	return object{
		"inputTokens":           u.Input - u.Cached,
		"cacheReadInputTokens":  u.Cached,
		"cacheWriteInputTokens": 0,
		"outputTokens":          u.Output,
		"totalTokens":           u.Input + u.Output,
	}
}
