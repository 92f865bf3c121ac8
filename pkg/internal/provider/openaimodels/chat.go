package openaimodels

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// Chat calls Chat Completions, on OpenAI or any compatible server.
type Chat struct {
	provider.Account
	Dialects Dialects
}

// dialect is how a server differs from most compatible ones.
type dialect struct {
	// newLimit means that the output limit is max_completion_tokens. OpenAI's newer models refuse max_tokens, and many
	// compatible servers know nothing else and would ignore the new name. limitWorks means that the name has worked.
	newLimit, limitWorks bool
	noStreamOptions      bool
	hasAnswered          bool
	// refusals counts the refused calls. Each guess at a dialect is made at only one in guessEvery of them, since most
	// refusals have another cause.
	refusals int
}

const guessEvery = 16

// Dialects remembers each model's dialect, so that a process pays only once for the refusal that shows it.
type Dialects struct{ known *lru.Cache[string, dialect] }

// NewDialects returns an empty memory.
func NewDialects() Dialects {
	known, _ := lru.New[string, dialect](1024)
	return Dialects{known}
}

// Call makes one model call.
func (c *Chat) Call(ctx context.Context, request loop.Request) (*loop.Reply, error) {
	key := ids.Digest(c.BaseURL, c.Query, request.Agent.Model)
	spoken, isKnown := c.Dialects.known.Get(key)
	if !isKnown {
		spoken.newLimit = c.BaseURL == "" || request.Agent.Provider.OnBedrock()
	}
	hasLimit := request.Agent.MaxOutputTokens > 0
	mayRename := hasLimit
	// A server that has only ever refused may mind stream_options without naming it.
	mayDropOptions := !spoken.hasAnswered && spoken.refusals%guessEvery == 1
	mayGuessLimit := !spoken.limitWorks && !spoken.newLimit && spoken.refusals%guessEvery == 0
	atFirst := spoken
	var firstErr error
	for {
		reply, err := c.call(ctx, request, c.body(request, spoken))
		failed := provider.Details(err)
		namesLimit := failed.Mentions("max_tokens") && failed.Mentions("max_completion_tokens")
		switch {
		case err == nil:
			spoken.hasAnswered = true
			spoken.limitWorks = spoken.limitWorks || hasLimit
			c.Dialects.known.Add(key, spoken)
			return reply, nil
		case !failed.NotSent || !failed.Invalid || failed.Filtered:
			return reply, err
		case failed.Mentions("stream_options") && !spoken.noStreamOptions:
			spoken.noStreamOptions = true
		case mayRename && (namesLimit || mayGuessLimit):
			mayRename = false
			spoken.newLimit = !spoken.newLimit
			if !namesLimit {
				firstErr = err
			}
		case mayDropOptions && !spoken.noStreamOptions:
			spoken.newLimit = atFirst.newLimit
			spoken.noStreamOptions = true
			firstErr = cmp.Or(firstErr, err)
		default:
			atFirst.refusals++
			c.Dialects.known.Add(key, atFirst)
			// The refusal of a guess says less than the first.
			return reply, cmp.Or(firstErr, err)
		}
	}
}

func (c *Chat) body(request loop.Request, spoken dialect) object {
	agent := request.Agent
	body := object{"model": agent.Model, "stream": true, "messages": chatMessages(request)}
	if !spoken.noStreamOptions {
		body["stream_options"] = object{"include_usage": true}
	}
	if limit := agent.MaxOutputTokens; limit > 0 && spoken.newLimit {
		body["max_completion_tokens"] = limit
	} else if limit > 0 {
		body["max_tokens"] = limit
	}
	if agent.Temperature != nil {
		body["temperature"] = agent.Temperature
	}
	if agent.ReasoningEffort != "" {
		body["reasoning_effort"] = agent.ReasoningEffort
	}
	var tools []object
	for _, tool := range request.Tools {
		tools = append(tools, object{"type": "function", "function": tool})
		body["tools"] = tools
	}
	switch choice := request.ToolChoice; choice {
	case "":
	case config.NoTools, config.RequiredTools:
		body["tool_choice"] = choice
	default:
		body["tool_choice"] = object{"type": "function", "function": object{"name": choice}}
	}
	if request.OutputSchema != nil && !c.formatWouldStopCalls(request) {
		body["response_format"] = object{"type": "json_schema", "json_schema": outputFormat(request.OutputSchema)}
	}
	return body
}

// formatWouldStopCalls is true of llama.cpp, vLLM and Ollama. They constrain all that the model writes, so it could
// call no tool, and they give no error. Once an answer has been sent back, only an answer is wanted anyway.
func (c *Chat) formatWouldStopCalls(request loop.Request) bool {
	mayCall := len(request.Tools) > 0 && request.ToolChoice != config.NoTools
	return mayCall && c.BaseURL != "" && !request.Correcting
}

type chatChunk struct {
	Object string
	Model  string
	Usage  *wireUsage
	Groq   struct {
		Usage *wireUsage
		Error *provider.VendorError
	} `json:"x_groq"`
	Error   *provider.VendorError
	Choices []struct {
		Delta        map[string]json.RawMessage
		FinishReason string `json:"finish_reason"`
		Error        *provider.VendorError
	}
}

// cleanEnds are the finish reasons of a whole answer.
var cleanEnds = []string{
	"stop", "tool_calls", "tool_call", "function_call", "eos", "eos_token", "end", "end_turn", "stop_sequence", "tool_use",
}

// chatStream is the state of a stream that is being read.
type chatStream struct {
	*Chat
	request loop.Request
	output  *chatOutput
	model   string
	usage   *wireUsage
	// reason is the finish reason. usageCame means that the usage has come in a closing chunk of its own.
	reason          string
	usageCame, done bool
	// failure is an error that the server sent.
	failure *provider.VendorError
}

func (c *Chat) call(ctx context.Context, request loop.Request, body object) (*loop.Reply, error) {
	s := &chatStream{Chat: c, request: request, output: newChatOutput()}
	err := stream(ctx, c.Account, "chat/completions", body, request.Agent.Params, s.read)
	reply := &loop.Reply{Model: s.model}
	if s.output.size.Err() != nil || s.reason == "" && errors.Is(err, provider.ErrAnswerTooLarge) {
		// No closing usage will come, so a running total is the best that is known.
		s.usage.into(reply)
		return reply, provider.ErrAnswerTooLarge
	}
	// A running total is not what the whole call cost.
	if s.reason != "" || s.usageCame {
		s.usage.into(reply)
	}
	// Snowflake gives no finish reason, but does close with its usage and [DONE].
	isWhole := slices.Contains(cleanEnds, s.reason) || s.reason == "" && s.usageCame && s.done
	reply.StopReason = provider.FinishReasons[s.reason]
	switch {
	case s.failure != nil:
		return reply, c.InStream(*s.failure)
	case s.reason == "tool_calls" && len(s.output.calls.all) == 0:
		return reply, loop.CallIsMissing(c.Account)
	case isWhole || reply.StopReason != "":
		// A stream that breaks after the finish reason has lost only its usage.
		return reply, s.output.finish(reply, request.CallID)
	case s.reason != "" || s.done:
		return reply, loop.EndedBadly(c.Account, cmp.Or(s.reason, "none"))
	default:
		return reply, loop.EndedEarly(c.Account, err)
	}
}

func (s *chatStream) read(data []byte) (done bool, _ error) {
	if bytes.HasPrefix(data, []byte("[DONE]")) {
		s.done = true
		return true, nil
	}
	var chunk chatChunk
	if err := json.Unmarshal(data, &chunk); err != nil {
		return false, provider.Unexplained(
			s.Vendor + " sent something else than a Chat Completions chunk; check the provider's kind and base_url",
		)
	}
	s.model = cmp.Or(chunk.Model, s.model)
	// Some servers repeat running totals, so keep the last figure and do not add them up.
	s.usage = cmp.Or(chunk.Usage, chunk.Groq.Usage, s.usage)
	s.usageCame = s.usageCame || chunk.Usage != nil && len(chunk.Choices) == 0
	s.failure = cmp.Or(chunk.Error, chunk.Groq.Error)
	if chunk.Object == "error" {
		s.failure = new(provider.ReadVendorError(data))
	}
	for _, choice := range chunk.Choices {
		s.failure = cmp.Or(s.failure, choice.Error)
		if err := s.output.add(choice.Delta, s.request); err != nil {
			return false, provider.Final(s.Vendor + " " + s.Scrub(err.Error()))
		}
		// A later reason replaces only a clean one.
		if choice.FinishReason != "" && (s.reason == "" || slices.Contains(cleanEnds, s.reason)) {
			s.reason = strings.ToLower(choice.FinishReason)
			s.request.Whole()
		}
	}
	return s.failure != nil, s.request.Admit(&s.output.size)
}
