package converse

import (
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime"
	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// reading is what an answer holds. signed is the signatures and redacted reasoning that must go back.
type reading struct {
	text, reasoning, signed string
	calls                   []string
	input, output, total    int64
}

func TestRecordedExchangesAreReadAsTheSDKsOwnClientReadsThem(t *testing.T) {
	dir := os.Getenv("TURNBOOK_RECORDINGS")
	if dir == "" {
		t.Skip("TURNBOOK_RECORDINGS is not set")
	}
	lines, err := os.ReadFile(filepath.Join(dir, "model-streams", "converse.jsonl"))
	require.NoError(t, err)
	exchanges := 0
	for line := range strings.Lines(string(lines)) {
		var recorded struct {
			Source, Path string
			Status       int
			Body         []byte `json:"body_base64"`
		}
		require.NoError(t, json.Unmarshal([]byte(line), &recorded))
		exchanges++
		t.Run(filepath.Base(recorded.Source), func(t *testing.T) {
			model, err := url.PathUnescape(strings.Split(recorded.Path, "/")[2])
			require.NoError(t, err)
			server := &canned{status: recorded.Status, body: string(recorded.Body)}
			reply, err := server.call(t, asking(model))
			assert.Equal(t, recorded.Path, server.path)
			if recorded.Status != http.StatusOK {
				failed := provider.Details(err)
				assert.Equal(t, event.CodeModelUnavailable, failed.Code)
				assert.Contains(t, failed.Message, "The provided model identifier is invalid.")
				return
			}
			require.NoError(t, err)
			assert.False(t, reply.Inexact)
			got := reading{reasoning: strings.Join(reply.Reasoning, ""), input: *reply.Tokens.Input}
			got.output = *reply.Tokens.Output
			got.total = reply.Tokens.AllInput() + got.output
			for _, message := range reply.Messages {
				got.text += message.Text
			}
			for _, call := range reply.Calls {
				got.calls = append(got.calls, call.ID+" "+call.Name+" "+call.Arguments)
			}
			for _, b := range rawBlocks(reply.Raw) {
				if b.Reasoning != nil && b.Reasoning.Text != nil {
					got.signed += b.Reasoning.Text.Signature
				} else if b.Reasoning != nil {
					got.signed += string(b.Reasoning.Redacted)
				}
			}
			assert.Equal(t, readWithSDK(t, server), got)
			assert.Equal(t, got.text, server.previewed)
		})
	}
	assert.GreaterOrEqual(t, exchanges, 11)
}

func readWithSDK(t *testing.T, server *canned) (want reading) {
	client := bedrockruntime.New(bedrockruntime.Options{
		Region:      "us-east-1",
		Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
		HTTPClient:  &http.Client{Transport: server},
	})
	answer, err := client.ConverseStream(t.Context(), &bedrockruntime.ConverseStreamInput{ModelId: new("any")})
	require.NoError(t, err)
	callAt := map[int32]int{}
	for e := range answer.GetStream().Events() {
		switch e := e.(type) {
		case *types.ConverseStreamOutputMemberContentBlockStart:
			start, isCall := e.Value.Start.(*types.ContentBlockStartMemberToolUse)
			if isCall && start.Value.Type != types.ToolUseTypeServerToolUse {
				callAt[*e.Value.ContentBlockIndex] = len(want.calls)
				want.calls = append(want.calls, *start.Value.ToolUseId+" "+*start.Value.Name+" ")
			}
		case *types.ConverseStreamOutputMemberContentBlockDelta:
			want.add(e.Value, callAt)
		case *types.ConverseStreamOutputMemberMetadata:
			want.input = int64(*e.Value.Usage.InputTokens)
			want.output = int64(*e.Value.Usage.OutputTokens)
			want.total = int64(*e.Value.Usage.TotalTokens)
		}
	}
	require.NoError(t, answer.GetStream().Close())
	require.Positive(t, want.total)
	return want
}

func (r *reading) add(e types.ContentBlockDeltaEvent, callAt map[int32]int) {
	switch delta := e.Delta.(type) {
	case *types.ContentBlockDeltaMemberText:
		r.text += delta.Value
	case *types.ContentBlockDeltaMemberToolUse:
		if i, isOurs := callAt[*e.ContentBlockIndex]; isOurs {
			r.calls[i] += *delta.Value.Input
		}
	case *types.ContentBlockDeltaMemberReasoningContent:
		switch part := delta.Value.(type) {
		case *types.ReasoningContentBlockDeltaMemberText:
			r.reasoning += part.Value
		case *types.ReasoningContentBlockDeltaMemberSignature:
			r.signed += part.Value
		case *types.ReasoningContentBlockDeltaMemberRedactedContent:
			r.signed += string(part.Value)
		}
	}
}
