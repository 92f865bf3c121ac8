package loop

import (
	"cmp"
	"encoding/base64"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// A strict budget needs a bound on a request's tokens, not an estimate. No tokenizer makes more tokens of a text than
// it has bytes. The rest is allowed for by these.
const (
	// requestTokens is for what a server adds by itself, such as its instructions on calling tools.
	requestTokens = 1024
	// framingTokens is for the markup around a message, a call, a result or a tool.
	framingTokens = 32
	// pictureTokens is above what any vendor is known to count for an image. A PDF gets as many, and one for each byte.
	pictureTokens = 50_000
	// strictOutputTokens stands in for max_output_tokens. Every current model takes it.
	strictOutputTokens = 4096
)

// worstCase is the most tokens that a request can use.
func worstCase(request Request) session.WorstCase {
	agent := request.Agent
	tokens := requestTokens + len(agent.Instructions) + len(request.OutputSchema)
	for _, value := range agent.Params {
		tokens += len(value)
	}
	for _, tool := range request.Tools {
		tokens += framingTokens + len(tool.Name) + len(tool.Description) + len(tool.Parameters)
	}
	for _, message := range request.Messages {
		written := mostTokens(message.Content)
		for _, call := range message.Calls {
			written += len(call.Arguments)
			tokens += 2*(framingTokens+len(call.ID)+len(call.Name)) + mostTokens(call.Parts())
		}
		// A raw form is sent in place of the text and the arguments, and a part of a stale one beside them.
		tokens += framingTokens + max(written, len(message.Raw)) + len(message.Stale)
	}
	return session.WorstCase{
		InputTokens: int64(tokens), OutputTokens: int64(cmp.Or(agent.MaxOutputTokens, strictOutputTokens)),
	}
}

func mostTokens(parts []event.Part) (tokens int) {
	for _, part := range parts {
		tokens += len(part.Text)
		if part.Type == event.DocumentPart {
			tokens += base64.StdEncoding.DecodedLen(len(part.Data))
		}
		if part.Type != event.TextPart && part.MediaType != event.PlainText {
			tokens += pictureTokens
		}
	}
	return tokens
}
