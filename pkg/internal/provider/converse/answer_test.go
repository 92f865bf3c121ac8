package converse

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

const (
	delta   = "contentBlockDelta"
	refund  = `{"delta":{"text":"Your refund is $1"}}`
	endTurn = `{"stopReason":"end_turn"}`
)

// verdict sums up what the loop will do about an error.
func verdict(err error) string {
	switch failed := provider.Details(err); {
	case err == nil:
		return "whole"
	case failed.BadCall != "":
		return "tell the model"
	case failed.Unexplained:
		return "retry a little"
	case failed.Retryable:
		return "retry " + failed.Code
	case failed.Invalid:
		return "look into it"
	default:
		return "fail " + failed.Code
	}
}

func TestEachExceptionMeansTheSameInARefusalAndInAStream(t *testing.T) {
	for _, test := range []struct {
		name          string
		status        int
		message, want string
	}{
		{"Throttling", 429, "Too many tokens.", "retry rate_limit"},
		{"ModelNotReady", 429, "Not ready.", "retry rate_limit"},
		{"ServiceUnavailable", 503, "Busy.", "retry provider"},
		{"InternalServer", 500, "Oops.", "retry provider"},
		{"ModelTimeout", 408, "Too slow.", "retry provider"},
		{"ModelStreamError", 424, "It broke.", "retry provider"},
		{"ModelStreamError", 424, "Model produced invalid sequence as part of ToolUse.", "tell the model"},
		{"ModelError", 424, "It failed.", "look into it"},
		{"Validation", 400, "Bad image.", "look into it"},
		{"Validation", 400, "Input is too long for requested model.", "fail context_length"},
		{"Validation", 400, "input length and max_tokens exceed context limit", "fail context_length"},
		{"Validation", 400, "too many total text bytes", "fail context_length"},
		{"Validation", 400, "prompt is too long", "fail context_length"},
		{"Validation", 400, "Invocation with on-demand throughput is not supported.", "fail model_unavailable"},
		{"ServiceQuotaExceeded", 400, "Over the quota.", "fail quota"},
		{"AccessDenied", 403, "canary", "fail auth"},
		{"ResourceNotFound", 404, "End of life.", "fail model_unavailable"},
	} {
		body := fmt.Sprintf(`{"message":%q}`, test.message)
		name := test.name + "Exception"
		for _, server := range []*canned{
			{status: test.status, exception: name + ":http://internal.amazon.com/", body: body},
			streaming(delta, refund, name, body),
		} {
			_, err := server.call(t, asking(claude))
			assert.Equal(t, test.want, verdict(err), "%+v", test)
			assert.Len(t, server.requests, 1)
			assert.ErrorContains(t, err, "req-1")
			assert.NotContains(t, err.Error(), "canary")
			if test.status != 403 {
				assert.ErrorContains(t, err, test.message)
			}
		}
	}
}

func TestOnlyAKnownStopReasonEndsAnAnswer(t *testing.T) {
	for reason, want := range map[string]string{
		"end_turn": "whole", "tool_use": "whole", "stop_sequence": "whole",
		"max_tokens": "wholemax_tokens", "model_context_window_exceeded": "wholemax_tokens",
		"guardrail_intervened": "wholerefusal", "content_filtered": "wholerefusal",
		"malformed_tool_use": "tell the model", "malformed_model_output": "tell the model",
		"brand_new": "retry a little", "": "retry a little",
	} {
		reply, err := streaming(delta, refund, "messageStop", `{"stopReason":"`+reason+`"}`).call(t, asking(claude))
		assert.Equal(t, want, verdict(err)+reply.StopReason, reason)
	}
}

func TestAStreamThatIsCutIsWholeOnlyAfterItsStopReason(t *testing.T) {
	answer := streaming(delta, refund, "messageStop", endTurn).body
	whole := answer + streaming("metadata", `{"usage":{"inputTokens":1,"outputTokens":1}}`).body
	for cut := range len(whole) {
		reply, err := (&canned{body: whole[:cut]}).call(t, asking(claude))
		assert.Equal(t, cut >= len(answer), err == nil, cut)
		assert.True(t, err == nil || provider.Details(err).Retryable, cut)
		assert.Nil(t, reply.Tokens)
	}
}

func TestASuccessThatIsNoStreamFailsWithTheCause(t *testing.T) {
	_, err := (&canned{contentType: "application/json", body: `{"Output":{"__type":"Unknown"}}`}).call(t, asking(claude))
	assert.Equal(t, "fail provider", verdict(err))
	assert.ErrorContains(t, err, "with application/json, and not with the stream")

	mislabelled := streaming(delta, refund, "messageStop", endTurn)
	mislabelled.contentType = "application/json"
	_, err = mislabelled.call(t, asking(claude))
	assert.NoError(t, err)
}

func TestACharacterMayBeSplitBetweenEvents(t *testing.T) {
	server := streaming(
		delta, `{"delta":{"text":"Hi \ud83d"}}`,
		"somethingNew", `[1]`,
		delta, `{"delta":{"text":"\ude00"}}`,
		"messageStop", endTurn,
	)
	reply, err := server.call(t, asking(claude))
	require.NoError(t, err)
	assert.Equal(t, []string{"Hi 😀", "Hi 😀"}, []string{reply.Messages[0].Text, server.previewed})
}

func TestUsageIsCheckedAgainstItsTotal(t *testing.T) {
	for total, want := range map[int][]any{
		1450: {1000, 50, false},
		5450: {1000, 4050, false},
		1050: {600, 50, false},
		900:  {1000, 50, true},
	} {
		counts := fmt.Sprintf(
			`{"usage":{"inputTokens":1000,"cacheReadInputTokens":300,"cacheWriteInputTokens":100,"outputTokens":50,`+
				`"totalTokens":%d}}`,
			total,
		)
		reply, err := streaming("messageStop", endTurn, "metadata", counts).call(t, asking(claude))
		require.NoError(t, err)
		assert.Equal(t, want, []any{int(*reply.Tokens.Input), int(*reply.Tokens.Output), reply.Inexact}, total)
	}
}

func TestAnAnswerGoesBackInAFormThatItsModelTakes(t *testing.T) {
	server := streaming(
		delta, `{"contentBlockIndex":0,"delta":{"text":"\n"}}`,
		delta, `{"contentBlockIndex":1,"delta":{"reasoningContent":{"text":"Signed."}}}`,
		delta, `{"contentBlockIndex":1,"delta":{"reasoningContent":{"signature":"sig"}}}`,
		delta, `{"contentBlockIndex":2,"delta":{"reasoningContent":{"redactedContent":"YQ=="}}}`,
		delta, `{"contentBlockIndex":2,"delta":{"reasoningContent":{"redactedContent":"Yg=="}}}`,
		delta, `{"contentBlockIndex":3,"delta":{"reasoningContent":{"text":"Unsigned."}}}`,
		"contentBlockStart", `{"contentBlockIndex":4,"start":{"toolUse":{"toolUseId":"a","name":"several.at_once"}}}`,
		delta, `{"contentBlockIndex":4,"delta":{"toolUse":{"input":"{\"order_id\": \"A"}}}`,
		"messageStop", `{"stopReason":"tool_use"}`,
	)
	reply, err := server.call(t, asking(claude))
	require.NoError(t, err)
	assert.Equal(t, []loop.Call{{ID: "a", Name: "several.at_once", Arguments: `{"order_id": "A`}}, reply.Calls)
	assert.Contains(t, bodyOf(t, asking(claude, loop.Message{Role: "assistant", Raw: reply.Raw}, said("user", "Go"))),
		`[{"reasoningContent":{"reasoningText":{"text":"Signed.","signature":"sig"}}},`+
			`{"reasoningContent":{"redactedContent":"YWI="}},`+
			`{"toolUse":{"toolUseId":"a","name":"several_at_once","input":{}}}]`)

	const deepSeek = "deepseek.v3.2"
	reply, err = server.call(t, asking(deepSeek))
	require.NoError(t, err)
	stale := said("assistant", "Hello")
	stale.Stale = reply.Raw
	assert.Contains(t, bodyOf(t, asking(deepSeek, stale, said("user", "Go"))),
		`[{"reasoningContent":{"reasoningText":{"text":"Unsigned."}}},{"text":"Hello"}]`)
}
