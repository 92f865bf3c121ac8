package mcptool

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The SDK decodes schemas and structured content into maps and floats, which loses the order of keys and the digits of
// large numbers. It also drops the fields that it does not know. This file gets a result as the server wrote it.

type (
	verbatimKey struct{}
	// methodKey holds the method of the message that an HTTP request carries.
	methodKey struct{}
)

// verbatim makes one request through the SDK, and also returns the JSON of its result.
func verbatim[T any](ctx context.Context, do func(context.Context) (T, error)) (T, json.RawMessage, error) {
	written := make(chan json.RawMessage, 1)
	result, err := do(context.WithValue(ctx, verbatimKey{}, written))
	select {
	case encoded := <-written:
		return result, encoded, err
	default:
		return result, nil, err
	}
}

// tap is a transport that passes results to verbatim, before the SDK reads them.
type tap struct {
	transport mcp.Transport
	mcp.Connection
	// waiting maps a request's id to the channel for its result.
	waiting sync.Map
}

func (t *tap) Connect(ctx context.Context) (_ mcp.Connection, err error) {
	t.Connection, err = t.transport.Connect(ctx)
	return t, err
}

func (t *tap) Write(ctx context.Context, message jsonrpc.Message) error {
	request, isRequest := message.(*jsonrpc.Request)
	if !isRequest {
		return t.Connection.Write(ctx, message)
	}
	if written := ctx.Value(verbatimKey{}); written != nil && request.IsCall() {
		t.waiting.Store(request.ID, written)
		context.AfterFunc(ctx, func() { t.waiting.Delete(request.ID) })
	}
	return t.Connection.Write(context.WithValue(ctx, methodKey{}, request.Method), message)
}

func (t *tap) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := t.Connection.Read(ctx)
	if response, isResponse := message.(*jsonrpc.Response); isResponse {
		if written, isWanted := t.waiting.LoadAndDelete(response.ID); isWanted {
			select {
			case written.(chan json.RawMessage) <- response.Result:
			default:
			}
		}
	}
	return message, err
}
