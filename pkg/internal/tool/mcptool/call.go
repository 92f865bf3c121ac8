package mcptool

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool"
	"github.com/turnbook/turnbook/pkg/internal/tool/output"
)

// Prepare connects to the tool's server, and builds the request.
func (p *Pool) Prepare(ctx context.Context, call tool.Call) (tool.Prepared, error) {
	c, err := p.connect(ctx, call.Server, false)
	// The SDK copies arguments into headers only for a tool that it has listed on this connection.
	if err == nil && bytes.Contains(call.Tool.Parameters, []byte(`"x-mcp-header"`)) {
		_, err = c.list(ctx)
	}
	if failed, ok := errors.AsType[*failure](err); ok {
		return tool.Prepared{Send: func(context.Context) session.Attempt { return tool.Unreached(failed.reason) }}, nil
	}
	if err != nil {
		return tool.Prepared{}, err
	}
	params := &mcp.CallToolParams{Name: call.Tool.Remote, Arguments: call.Arguments}
	meta, err := json.Marshal(call.Context)
	if err == nil {
		err = json.Unmarshal(meta, &params.Meta)
	}
	return tool.Prepared{
		Secrets: c.secrets,
		Send:    func(ctx context.Context) session.Attempt { return c.call(ctx, call, params) },
	}, err
}

func (c *connection) call(ctx context.Context, call tool.Call, params *mcp.CallToolParams) session.Attempt {
	if c.lifetime.Err() != nil {
		return tool.Unreached("the connection to the server had ended")
	}
	var trace requestTrace
	attempt, err := request(ctx, c, func() (session.Attempt, error) {
		return c.send(context.WithValue(ctx, requestTraceKey{}, &trace), params)
	})
	if err == nil {
		return attempt
	}
	sent, status, after := trace.outcome()
	refused, _ := errors.AsType[*jsonrpc.Error](err)
	// The SDK uses these codes for a broken connection, and servers the first of them for a time-out.
	answered := refused != nil && (refused.Code > -32001 || refused.Code < -32005)
	switch {
	case c.Transport != config.Stdio && !sent:
		return tool.Unreached("no connection to the server")
	case status >= http.StatusMultipleChoices:
		body := http.StatusText(status)
		if answered {
			body = refused.Message
		}
		attempt := tool.Refused(call, status, body)
		attempt.After = after
		return attempt
	case answered:
		return tool.Failed(
			fmt.Sprintf("MCP error %d: %s", refused.Code, refused.Message),
			refused.Code == jsonrpc.CodeInternalError,
		)
	default:
		return tool.Unknown(outbound.Cause(ctx, errors.New("the server's answer broke off, or was over 16 MiB")))
	}
}

func (c *connection) send(ctx context.Context, params *mcp.CallToolParams) (session.Attempt, error) {
	result, written, err := verbatim(ctx, func(ctx context.Context) (*mcp.CallToolResult, error) {
		return c.session.CallTool(ctx, params)
	})
	if err != nil {
		return session.Attempt{}, err
	}
	return attemptOf(result, written), nil
}

func attemptOf(result *mcp.CallToolResult, written json.RawMessage) session.Attempt {
	if result.NeedsInput() {
		return tool.Failed("The server asked for more input, which Turnbook does not give.", false)
	}
	var pieces []output.Piece
	for _, content := range result.Content {
		pieces = append(pieces, pieceOf(content))
	}
	pieces = withStructured(pieces, written)
	outcome := event.OutcomeOK
	if result.IsError {
		outcome = event.OutcomeError
	}
	return session.Attempt{Result: output.Join(outcome, pieces...)}
}

func pieceOf(content mcp.Content) output.Piece {
	switch content := content.(type) {
	case *mcp.TextContent:
		return output.Text(content.Text)
	case *mcp.ImageContent:
		return output.File(content.MIMEType, content.Data)
	case *mcp.AudioContent:
		return output.File(content.MIMEType, content.Data)
	case *mcp.EmbeddedResource:
		if resource := content.Resource; resource != nil && resource.Blob != nil {
			return output.File(resource.MIMEType, resource.Blob)
		} else if resource != nil {
			return output.Text(resource.Text)
		}
	}
	encoded, _ := plainjson.Marshal(content)
	return output.Text(string(encoded))
}
