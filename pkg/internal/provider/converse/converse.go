// Package converse makes model calls for our own loop, over Amazon Bedrock's ConverseStream API.
//
// The AWS SDK decodes the stream, and package bedrock has it sign the request. Bodies are plain JSON and not the SDK's
// types, which have no place for params, reorder a schema's keys, and lose a character that is split between events.
package converse

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/turnbook/turnbook/pkg/internal/bedrockmodel"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// Model calls ConverseStream.
type Model struct{ provider.Account }

type object = map[string]any

var (
	// cleanEnds are the stop reasons of a whole answer.
	cleanEnds = []string{"end_turn", "tool_use", "stop_sequence"}
	// ownEnds are the reasons for cutting an answer short that only this API has.
	ownEnds = map[string]string{"guardrail_intervened": provider.Refusal, "content_filtered": provider.Refusal}
)

// Call makes one model call.
func (m *Model) Call(ctx context.Context, request loop.Request) (*loop.Reply, error) {
	family := bedrockmodel.FamilyOf(request.Agent.Model)
	reply, err := m.call(ctx, request, family)
	// Not every model of a family has a cache, and the answer is the same without one.
	failed := provider.Details(err)
	if family.Caching != bedrockmodel.Nowhere && failed.NotSent && failed.Mentions("caching", "cachepoint") {
		family.Caching = bedrockmodel.Nowhere
		return m.call(ctx, request, family)
	}
	return reply, err
}

func (m *Model) call(ctx context.Context, request loop.Request, family bedrockmodel.Family) (*loop.Reply, error) {
	reply := &loop.Reply{}
	encoded, err := loop.Encode(body(request, family), request.Agent.Params)
	if err != nil {
		return reply, err
	}
	response, err := m.post(ctx, request.Agent.Model, encoded)
	if err != nil {
		return reply, m.Explain(err)
	}
	defer func() { _ = response.Body.Close() }()
	out := &output{request: request, byIndex: map[int]*streamed{}}
	failure, broken := readEvents(m.Account, response, out.read)
	out.usage.into(reply)
	reply.StopReason = cmp.Or(ownEnds[out.reason], provider.FinishReasons[out.reason])
	switch {
	case out.size.Err() != nil:
		return reply, out.size.Err()
	case failure != nil:
		return reply, failure
	case slices.Contains(cleanEnds, out.reason) || reply.StopReason != "":
		// A stream that breaks after the stop reason has lost only its usage.
		return reply, out.finish(reply, family)
	case out.reason != "":
		return reply, loop.EndedBadly(m.Account, out.reason)
	default:
		return reply, loop.EndedEarly(m.Account, broken)
	}
}

func (m *Model) post(ctx context.Context, model string, body []byte) (*http.Response, error) {
	// A model's name may be an ARN, with a slash in it.
	address := strings.TrimSuffix(m.BaseURL, "/") + "/model/" + httpbinding.EscapePath(model, true) + "/converse-stream"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if m.Key != "" {
		request.Header.Set("Authorization", "Bearer "+m.Key)
	}
	return m.HTTPClient().Do(request)
}
