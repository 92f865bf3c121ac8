package agentsim

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// This file is Amazon Bedrock's front door. It takes the service's API key, or a signature whose secret access key is
// that same key.

// BedrockRegion is where the simulated Bedrock is.
const BedrockRegion = "us-east-1"

func (s *Server) routeBedrock(mux *http.ServeMux) {
	route := func(path string, handle func(request) reply) {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			if r.PathValue("model") != "" {
				w = converseWriter{w}
			}
			s.serve(w, r, CallModel, handle)
		})
	}
	route("/model/{model}/converse-stream", s.converse)
	route("/openai/v1/chat/completions", func(r request) reply { return s.callModel(r, chatAPI{}) })
	route("/openai/v1/responses", func(r request) reply { return s.callModel(r, responsesAPI{}) })
	route(bedrockMessages, s.messagesOnBedrock)
}

const bedrockMessages = "/anthropic/v1/messages"

func isForBedrock(r request) bool { return !strings.HasPrefix(r.URL.Path, "/v1/") }

func (s *Server) dispatchBedrock(r request, handle func(request) reply) reply {
	authorization := r.Header.Get("Authorization")
	_, hasKeyHeader := r.Header["X-Api-Key"]
	var isAllowed bool
	switch {
	case authorization != "" && hasKeyHeader:
	case strings.HasPrefix(authorization, "AWS4-"):
		isAllowed = s.isSigned(r)
	case r.URL.Path == bedrockMessages:
		isAllowed = r.Header.Get("X-Api-Key") == s.apiKey
	default:
		isAllowed = authorization == "Bearer "+s.apiKey
	}
	if !isAllowed {
		// The real service quotes the request that it expected, with its token.
		sent := fmt.Sprint(authorization, " ", r.Header.Get("X-Api-Key"), " ", r.Header.Get("X-Amz-Security-Token"))
		return refuse(&refusal{status: http.StatusForbidden, kind: "access_denied", message: "Not allowed: " + sent})
	}
	return handle(r)
}

var signatureParts = regexp.MustCompile(`Credential=([^/]+)/.*SignedHeaders=([^,]+),`)

// isSigned signs the request again, as it has arrived, and compares.
func (s *Server) isSigned(r request) bool {
	parts := signatureParts.FindStringSubmatch(r.Header.Get("Authorization"))
	at, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if parts == nil || err != nil || time.Since(at).Abs() > 5*time.Minute {
		return false
	}
	again := r.Clone(r.Context())
	again.Header = http.Header{}
	signed := strings.Split(parts[2], ";")
	for name, values := range r.Header {
		// A header of AWS's own must be covered.
		if lower := strings.ToLower(name); slices.Contains(signed, lower) || strings.HasPrefix(lower, "x-amz") {
			again.Header[name] = values
		}
	}
	credentials := aws.Credentials{AccessKeyID: parts[1], SecretAccessKey: s.apiKey}
	service := pick(strings.Contains(r.Host, "bedrock-mantle."), "bedrock-mantle", "bedrock")
	hash := fmt.Sprintf("%x", sha256.Sum256(r.body))
	err = v4.NewSigner().SignHTTP(r.Context(), credentials, again, hash, service, BedrockRegion, at)
	return err == nil && again.Header.Get("Authorization") == r.Header.Get("Authorization")
}

// messagesOnBedrock is the Messages API at its first version, where only a block may have a cache marker.
func (s *Server) messagesOnBedrock(r request) reply {
	var body map[string]json.RawMessage
	var messages []struct {
		Role    string                       `json:"role"`
		Content []map[string]json.RawMessage `json:"content"`
	}
	switch {
	case r.Header.Get("Anthropic-Version") != "2023-06-01":
		return refuse(badRequest("", "This model does not have that version of the API."))
	case json.Unmarshal(r.body, &body) != nil || json.Unmarshal(body["messages"], &messages) != nil:
		return refuse(badRequest("", "Invalid body."))
	case body["cache_control"] != nil:
		return refuse(badRequest("", "cache_control: Extra inputs are not permitted"))
	}
	// A marker caches as the top-level one does, and no signature covers it.
	for _, message := range messages {
		for _, block := range message.Content {
			if marker := block["cache_control"]; marker != nil {
				body["cache_control"] = marker
				delete(block, "cache_control")
			}
		}
	}
	body["messages"], _ = json.Marshal(messages)
	r.body, _ = json.Marshal(body)
	return s.callModel(r, messagesAPI{})
}
