package stream

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schema"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// maxReasonBytes bounds what a model is told of a mismatch, which may quote its answer.
const maxReasonBytes = 4 << 10

// checkOutput holds the answer to the turn's output schema. One that does not match goes back to the model, as often as
// the agent allows.
func (h *host) checkOutput(end session.End) (session.Exit, error) {
	// Asking again would not help a model that has reached its limit, or has refused.
	if end.StopReason != "" {
		end.Failure = &event.Failure{Code: event.CodeInvalidOutput, Message: noFinalAnswer}
		return end, nil
	}
	accepted, err := h.accepted()
	if err != nil {
		return nil, err
	}
	problem := "is missing"
	end.Failure = &event.Failure{Code: event.CodeInvalidOutput, Message: noFinalAnswer}
	if h.answerIsFinal {
		end.OutputJSON, err = structured(h.answer, accepted.OutputSchema)
		if err == nil {
			end.Failure = nil
			return end, nil
		}
		problem = plainjson.Cut(err.Error(), maxReasonBytes)
		end.Failure.Message = "the answer, which is in output, " + problem
	}
	if h.active.Corrections >= h.agent.RetriesForOutput() {
		return end, nil
	}
	reason := "Your answer " + problem + ". Answer again, with one JSON value that matches the schema, " +
		"and nothing else. Do not repeat a tool call that you have already made."
	rejected := event.AnswerRejected{Reason: reason}
	return session.SendBack{AnswerRejected: rejected, Empty: !h.answerIsFinal, Reading: end.Reading}, nil
}

const noFinalAnswer = "the model stopped without a whole final answer"

var codeFence = regexp.MustCompile("(?s)^```\\w*\\s(.*)```$")

// structured reads an answer as JSON that matches a schema. Models often wrap it in a code fence.
func structured(answer string, document json.RawMessage) (json.RawMessage, error) {
	value, err := plainjson.Canonical([]byte(codeFence.ReplaceAllString(strings.TrimSpace(answer), "$1")))
	if err != nil {
		return nil, fmt.Errorf("is not JSON: %w", err)
	}
	wanted, err := schema.Compile(document)
	if err == nil {
		err = wanted.Check(value)
	}
	if err != nil {
		return nil, fmt.Errorf("does not match output_schema: %w", err)
	}
	return value, nil
}
