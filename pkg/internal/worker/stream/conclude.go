package stream

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/schema"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// conclude says what the provider's end of a run means for the turn.
func (h *host) conclude(end provider.End) (session.Exit, error) {
	exit := session.End{Failure: end.Failure, Output: h.answer, StopReason: end.StopReason, Reading: h.priced(end.Usage), Lost: end.Lost}
	if end.Failure != nil {
		return exit, nil
	}
	if h.chunk != nil {
		return h.chunk.exit(exit), nil
	}
	if !h.wantsJSON {
		return exit, nil
	}
	if !h.concluded || end.StopReason != "" {
		exit.Failure = &session.Failure{Code: session.CodeInvalidOutput, Message: "the model stopped without a whole final answer"}
		return exit, nil
	}
	accepted, err := h.accepted()
	if err != nil {
		return nil, err
	}
	if exit.OutputJSON, err = structured(h.answer, accepted.OutputSchema); err != nil {
		exit.Failure = &session.Failure{Code: session.CodeInvalidOutput, Message: "the answer, which is in output, " + err.Error()}
	}
	return exit, nil
}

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
