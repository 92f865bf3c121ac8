package converse

import (
	"cmp"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/bedrock"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

const claude = "us.anthropic.claude-sonnet-5"

// canned is a server that always gives one answer, and keeps what it was sent.
type canned struct {
	status                       int
	contentType, exception, body string

	path, previewed string
	requests        []string
}

func (c *canned) RoundTrip(request *http.Request) (*http.Response, error) {
	sent, err := io.ReadAll(request.Body)
	c.path = request.URL.EscapedPath()
	c.requests = append(c.requests, string(sent))
	return &http.Response{
		StatusCode: cmp.Or(c.status, http.StatusOK),
		Header: http.Header{
			"Content-Type":     {cmp.Or(c.contentType, streamType)},
			"X-Amzn-Errortype": {c.exception},
			"X-Amzn-Requestid": {"req-1"},
		},
		Body: io.NopCloser(strings.NewReader(c.body)),
	}, err
}

func (c *canned) call(t *testing.T, request loop.Request) (*loop.Reply, error) {
	request.Admit = (*provider.AnswerSize).Err
	request.Delta = func(_ int, text string) { c.previewed += text }
	request.Reasoned = func() {}
	request.CallID = func(given string) string { return given }
	request.Whole = func() {}
	model := bedrock.Model{
		Provider: config.Provider{Kind: config.BedrockConverse, APIKey: "env:KEY", AWS: config.AWS{Region: "us-east-1"}},
		Account:  provider.Account{Key: "canary-key", Transport: c},
		API:      func(account provider.Account) loop.Model { return &Model{account} },
	}
	return model.Call(t.Context(), request)
}

// streaming takes pairs of an event's type and its payload.
func streaming(events ...string) *canned {
	server := &canned{}
	for i := 0; i < len(events); i += 2 {
		messageType := "event"
		if strings.HasSuffix(events[i], "Exception") {
			messageType = "exception"
		}
		server.body += agentsim.ConverseFrame(messageType, events[i], events[i+1])
	}
	return server
}

func said(role, text string) loop.Message {
	return loop.Message{Role: role, Content: []event.Part{{Type: event.TextPart, Text: text}}}
}

func asking(model string, more ...loop.Message) loop.Request {
	return loop.Request{Agent: &config.Agent{Model: model}, Messages: append([]loop.Message{said("user", "Hi")}, more...)}
}

// bodyOf is what the server is sent for a request.
func bodyOf(t *testing.T, request loop.Request) string {
	server := streaming("messageStop", `{"stopReason":"end_turn"}`)
	_, err := server.call(t, request)
	require.NoError(t, err)
	return server.requests[0]
}
