package acp

import (
	"bytes"
	"context"
	"crypto/subtle"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	sdk "github.com/coder/acp-go-sdk"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

const (
	serverName = "turnbook"
	// progressEvery keeps an agent from giving up on a call that waits for a person.
	progressEvery   = 10 * time.Second
	maxRequestBytes = 4 << 20
)

// toolCall is a call of one of our tools.
type toolCall struct {
	name      string
	arguments json.RawMessage
	answer    chan event.Result
}

// toolServer offers an agent's tools to its one child, over MCP on loopback.
type toolServer struct {
	address sdk.McpServer
	server  *http.Server
	process *process
	tools   []config.Tool
	token   string
	// running maps the JSON-RPC id of each request in progress to the function that cancels it.
	running sync.Map
}

func serveTools(ctx context.Context, p *process, tools []config.Tool, token string) (*toolServer, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &toolServer{process: p, tools: tools, token: "Bearer " + token}
	s.address.Http = &sdk.McpServerHttpInline{
		Name:    serverName,
		Url:     "http://" + listener.Addr().String() + "/mcp",
		Headers: []sdk.HttpHeader{{Name: "Authorization", Value: s.token}},
	}
	s.server = &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
	go func() { _ = s.server.Serve(listener) }()
	return s, nil
}

func (s *toolServer) close() {
	if s != nil {
		_ = s.server.Close()
	}
}

// ServeHTTP keeps no MCP session, so it matches a cancellation to its request itself.
func (s *toolServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte(s.token)) != 1 {
		http.Error(w, "the token is missing or wrong", http.StatusUnauthorized)
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil {
		http.Error(w, "the request is over the limit of 4 MiB", http.StatusRequestEntityTooLarge)
		return
	}
	var message struct {
		ID     json.RawMessage
		Method string
		Params struct{ RequestID json.RawMessage }
	}
	_ = json.Unmarshal(body, &message)
	wanted, giveUp := context.WithCancel(r.Context())
	defer giveUp()
	if cancel, ok := s.running.Load(string(message.Params.RequestID)); ok && message.Method == "notifications/cancelled" {
		cancel.(context.CancelFunc)()
	} else if message.ID != nil {
		s.running.Store(string(message.ID), giveUp)
		defer s.running.Delete(string(message.ID))
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	handler := mcp.NewStreamableHTTPHandler(
		func(*http.Request) *mcp.Server { return s.serverFor(wanted) },
		&mcp.StreamableHTTPOptions{Stateless: true},
	)
	handler.ServeHTTP(w, r)
}

// serverFor returns the MCP server for one request. wanted ends when the agent stops waiting for the answer.
func (s *toolServer) serverFor(wanted context.Context) *mcp.Server {
	server := mcp.NewServer(
		&mcp.Implementation{Name: serverName, Version: "1"},
		&mcp.ServerOptions{Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}}},
	)
	// The tools are not registered, so that the gate and not the SDK refuses a call, and the ledger has it.
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			if call, ok := request.(*mcp.CallToolRequest); ok {
				return s.call(ctx, wanted, call), nil
			}
			result, err := next(ctx, method, request)
			if list, ok := result.(*mcp.ListToolsResult); ok && list != nil {
				for _, tool := range s.tools {
					offered := tool.Offered()
					listed := &mcp.Tool{Name: offered.Name, Description: offered.Description, InputSchema: offered.Parameters}
					list.Tools = append(list.Tools, listed)
				}
			}
			return result, err
		}
	})
	return server
}

func (s *toolServer) call(ctx, wanted context.Context, request *mcp.CallToolRequest) *mcp.CallToolResult {
	asked := &toolCall{name: request.Params.Name, arguments: request.Params.Arguments, answer: make(chan event.Result, 1)}
	// A call comes over HTTP, so it could overtake what the agent wrote to its output before it.
	s.process.stdout.catchUp()
	s.process.post(asked)
	if token := request.Params.GetProgressToken(); token != nil {
		go func() {
			for beat := 1.0; wanted.Err() == nil; beat++ {
				_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: beat})
				_ = engine.Sleep(wanted, progressEvery)
			}
		}()
	}
	result, answered := wait(wanted, s.process, asked, asked.answer)
	if !answered {
		result = event.UnknownResult("the call was given up")
	}
	content := []mcp.Content{&mcp.TextContent{Text: provider.ResultText(result.Output)}}
	for _, part := range result.Attachments() {
		data := []byte(part.Decoded())
		if part.Type == event.ImagePart {
			content = append(content, &mcp.ImageContent{MIMEType: part.MediaType, Data: data})
		} else {
			resource := &mcp.ResourceContents{URI: "attachment:document.pdf", MIMEType: part.MediaType, Blob: data}
			content = append(content, &mcp.EmbeddedResource{Resource: resource})
		}
	}
	return &mcp.CallToolResult{Content: content, IsError: result.Outcome != event.OutcomeOK}
}
