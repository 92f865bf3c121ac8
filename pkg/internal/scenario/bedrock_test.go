//go:build !aws

package scenario

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file is about the model APIs on Amazon Bedrock.

var role = credentials.NewStaticCredentialsProvider("AKIDCANARY", providerKey, "canary-session-token")

var bedrockRoutes = map[string]string{
	config.OpenAIChat:        "/openai/v1",
	config.OpenAIResponses:   "/openai/v1",
	config.AnthropicMessages: "/anthropic",
}

// onBedrock deploys the provider with some keys besides aws, and with some edits. Its requests go to handler.
func (w *world) onBedrock(handler http.Handler, keys string, edits ...string) {
	w.serve("bedrock.invalid", handler)
	w.serve("bedrock-mantle.invalid", handler)
	w.deploy(append(edits, baseProvider, "{kind: "+w.kind+", aws: {region: us-east-1}, "+keys+"}")...)
}

func (w *world) bedrockAt(host string) string {
	return `base_url: "http://` + host + bedrockRoutes[w.kind] + `?b=2&a=x+y", headers: {X-Amz-Team: north}`
}

func failingCredentials(errs ...error) aws.CredentialsProvider {
	var tries atomic.Int64
	return aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
		if try := int(tries.Add(1)); try <= len(errs) {
			return aws.Credentials{}, errs[try-1]
		}
		return role.Retrieve(ctx)
	})
}

func TestRequestsToBedrockAreSignedWithTheirQueryAndHeaders(t *testing.T) {
	for _, host := range []string{"bedrock.invalid", "bedrock-mantle.invalid"} {
		runOnEach(t, loopKinds, thinker, agentsim.Quirks{}, func(w *world) {
			w.credentials = role
			w.onBedrock(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
				assert.Equal(w, "x y", r.URL.Query().Get("a"))
				assert.Contains(w, r.Header.Get("Authorization"), "x-amz-security-token;x-amz-team")
				w.sim.ServeHTTP(out, r)
			}), w.bedrockAt(host))
			w.finish(w.send("one"))
			turn := w.finish(w.send("two"))
			w.reasoned(3)
			assert.Equal(w, 4, w.sim.Requests(agentsim.CallModel), "no request was refused")
			assert.EqualValues(w, 800, *turn.Usage.CacheRead, "caching is on")
			w.billedExactly()
		})
	}
}

func TestABedrockAPIKeyNeedsNoAWSCredentials(t *testing.T) {
	runOnEach(t, loopKinds, chat, agentsim.Quirks{}, func(w *world) {
		w.credentials = failingCredentials(errors.New("there are none"))
		w.onBedrock(w.sim, w.bedrockAt("bedrock.invalid")+`, api_key: "env:PROVIDER_KEY"`)
		w.finish(w.send("hi"))
	})
}

func TestMissingAWSCredentialsFailAtOnceAndPassingTroubleIsRetried(t *testing.T) {
	runOnEach(t, loopKinds, chat, agentsim.Quirks{}, func(w *world) {
		w.credentials = failingCredentials(errors.New("there are none"), &net.OpError{Op: "dial", Err: io.EOF})
		w.onBedrock(w.sim, w.bedrockAt("bedrock.invalid"))
		turn := w.send("hi")
		assert.Contains(w, w.fails(turn, "auth").Message, "set AWS_PROFILE")
		assert.Equal(w, usage.Final, w.read(turn).Usage.Status)
		assert.Zero(w, w.sim.Requests(agentsim.CallModel))

		w.finish(w.send("and now?"))
		w.billedExactly()
	})
}

func TestNoAWSCredentialReachesAMessageOrTheWireLog(t *testing.T) {
	runOnEach(t, loopKinds, chat, agentsim.Quirks{}, func(w *world) {
		var log strings.Builder
		before := slog.Default()
		w.Cleanup(func() { slog.SetDefault(before) })
		slog.SetDefault(telemetry.NewLogger(writerFunc(func(line []byte) (int, error) {
			w.locked(func() { log.Write(line) })
			return len(line), nil
		}), telemetry.LogOptions{Wire: true}))
		w.credentials = credentials.NewStaticCredentialsProvider("AKIDCANARY", "wrong-secret", "canary-session-token")
		w.onBedrock(w.sim, w.bedrockAt("bedrock.invalid"), "prices:", "log: {wire: true}\nprices:")

		w.sim.Inject(
			agentsim.Fault{Op: agentsim.CallModel, Times: -1, Status: 400, Message: "AKIDCANARY canary-session-token"},
		)
		assert.Contains(w, w.fails(w.send("hi"), "provider").Message, "[redacted] [redacted]")
		w.sim.Heal()
		refusal := w.fails(w.send("hi"), "auth").Message
		assert.Contains(w, refusal, "the function's role")
		w.locked(func() {
			assert.Contains(w, log.String(), "Not allowed")
			assert.NotRegexp(w, `(?i)canary|Signature=\w`, refusal+log.String())
		})
	})
}

func TestAnUnknownBedrockRouteThatAnswersWithJSONIsNotTriedAgain(t *testing.T) {
	runOnEach(t, loopKinds, chat, agentsim.Quirks{}, func(w *world) {
		unknown := `{"Output":{"__type":"com.amazon.coral.service#UnknownOperationException"},"Version":"1.0"}`
		w.onBedrock(replying(200, unknown, "Content-Type", "application/json"), w.bedrockAt("bedrock.invalid"))
		assert.Contains(w, w.fails(w.send("hi"), "provider").Message, "check the provider's kind and base_url")
	})
}

func TestChatOnBedrockStartsWithTheNewerOutputLimit(t *testing.T) {
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{}, func(w *world) {
		w.credentials = role
		w.onBedrock(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			assert.Contains(w, string(body), `"max_completion_tokens":50`)
			replying(403, "")(out, r)
		}), w.bedrockAt("bedrock.invalid"), "max_steps: 200", "max_output_tokens: 50")
		w.fails(w.send("hi"), "auth")
	})
}

func TestCallIDsThatMantleRepeatsAreToldApart(t *testing.T) {
	runOn(t, config.OpenAIResponses, inRounds(trackCall, trackCall, trackCall), agentsim.Quirks{}, func(w *world) {
		callID := regexp.MustCompile(`"call_id":"[^"]+"`)
		w.credentials = role
		w.onBedrock(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			answer := httptest.NewRecorder()
			w.sim.ServeHTTP(answer, r)
			renumbered := callID.ReplaceAll(answer.Body.Bytes(), []byte(`"call_id":"call_0"`))
			out.WriteHeader(answer.Code)
			_, _ = out.Write(renumbered)
		}), w.bedrockAt("bedrock-mantle.invalid"))
		w.finish(w.send("track all three"))
		assert.Len(w, w.shopEffects(), 3)
		assert.Equal(w, 4, w.sim.Requests(agentsim.CallModel), "no request was refused")
	})
}

func TestATurnWithNoAWSCredentialsFallsBack(t *testing.T) {
	runOn(t, config.BedrockConverse, chat, agentsim.Quirks{}, func(w *world) {
		w.credentials = failingCredentials(errors.New("there are none"))
		spare := `{kind: openai-chat, base_url: "` + baseURL(config.OpenAIChat) + `", api_key: "env:PROVIDER_KEY"}`
		w.onBedrock(
			w.sim, w.bedrockAt("bedrock.invalid"),
			"providers:", "providers:\n  spare: "+spare,
			"max_steps: 200", "fallback: [{provider: spare, model: spare-model}]",
		)
		assert.Equal(w, "spare-model", *w.finish(w.send("hi")).Model)
	})
}

func TestAConverseAnswerIsKeptIfItsStreamThenFallsSilent(t *testing.T) {
	runOn(t, config.BedrockConverse, chat, agentsim.Quirks{}, func(w *world) {
		answer := agentsim.ConverseFrame("event", "contentBlockDelta", `{"delta":{"text":"Whole."}}`) +
			agentsim.ConverseFrame("event", "messageStop", `{"stopReason":"end_turn"}`)
		w.onBedrock(
			thenSilent(replying(200, answer, "Content-Type", agentsim.ConverseStreamType)),
			w.bedrockAt("bedrock.invalid"),
		)
		turn := w.finish(w.send("hi"))
		assert.Less(w, turn.EndedAt.Sub(turn.CreatedAt), time.Minute)
		assert.Equal(w, usage.Unknown, turn.Usage.Status)
		assert.Zero(w, turn.Retries)
	})
}
