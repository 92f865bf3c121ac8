// Package editor serves an agent of any deployment to an ACP editor.
package editor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/turnbook/turnbook/pkg/client"
)

// Serve speaks ACP until the editor leaves or ctx ends. Neither cancels a turn.
func Serve(
	ctx context.Context,
	server *client.Client,
	options client.SessionOptions,
	version string,
	in io.Reader,
	out io.Writer,
) error {
	input := &watchedInput{Reader: in}
	a := &agent{server: server, name: options.Agent, user: options.User, version: version, ready: make(chan struct{})}
	a.conn = sdk.NewAgentSideConnection(a, out, input)
	a.conn.SetLogger(slog.New(slog.DiscardHandler))
	close(a.ready)
	select {
	case <-a.conn.Done():
		if !input.ended.Load() {
			return errors.New("the editor's messages could not be read; each must be under 10 MiB, so attach smaller files")
		}
	case <-ctx.Done():
	}
	return nil
}

// watchedInput records whether the input has ended. The SDK closes the connection in the same way whether the editor
// has left or a message could not be read, and this tells the two apart.
type watchedInput struct {
	io.Reader
	ended atomic.Bool
}

func (w *watchedInput) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.ended.Store(err != nil)
	return n, err
}

type agent struct {
	unsupported
	server              *client.Client
	name, user, version string
	// conn is set once ready is closed.
	conn  *sdk.AgentSideConnection
	ready chan struct{}
}

// rpcError makes a JSON-RPC error with the cause in its message, which is all that most editors show.
func rpcError(err error) error {
	const internalError = -32603
	if err == nil {
		return nil
	}
	return sdk.NewRequestError(internalError, err.Error(), nil)
}

func (a *agent) Initialize(context.Context, sdk.InitializeRequest) (sdk.InitializeResponse, error) {
	<-a.ready
	return sdk.InitializeResponse{
		ProtocolVersion: sdk.ProtocolVersionNumber,
		AgentInfo:       &sdk.Implementation{Name: "turnbook", Title: &a.name, Version: a.version},
		AgentCapabilities: sdk.AgentCapabilities{
			LoadSession:        true,
			PromptCapabilities: sdk.PromptCapabilities{Image: true, EmbeddedContext: true},
		},
	}, nil
}

// NewSession leaves out the editor's directory and MCP servers, since only the operator says what an agent can reach.
func (a *agent) NewSession(ctx context.Context, _ sdk.NewSessionRequest) (sdk.NewSessionResponse, error) {
	opened, err := a.server.OpenSession(ctx, client.SessionOptions{Agent: a.name, User: a.user})
	return sdk.NewSessionResponse{SessionId: sdk.SessionId(opened.ID)}, rpcError(err)
}

func (a *agent) LoadSession(
	ctx context.Context,
	request sdk.LoadSessionRequest,
) (none sdk.LoadSessionResponse, _ error) {
	found, err := a.server.Session(ctx, string(request.SessionId))
	if err == nil && found.Agent != a.name {
		err = fmt.Errorf("session %s belongs to the agent %s; load it with that one", found.ID, found.Agent)
	}
	if err != nil {
		return none, rpcError(err)
	}
	// A turn's input is sent when the turn starts, because it may have been accepted during the turn before.
	inputs := map[string][]client.Part{}
	for event, err := range a.server.Events(ctx, found.ID, 0) {
		if err != nil {
			return none, rpcError(err)
		}
		update := client.Update{Event: event}
		switch payload := event.Payload().(type) {
		case client.TurnAccepted:
			inputs[event.TurnID] = payload.Input
		case client.Message:
			update.Text = payload.Text
		}
		updates := updatesFor(update)
		if event.Type == "turn.started" {
			updates = userUpdates(inputs[event.TurnID])
			delete(inputs, event.TurnID)
		}
		if err := a.sendUpdates(ctx, request.SessionId, updates...); err != nil {
			return none, err
		}
	}
	return none, nil
}

func (a *agent) sendUpdates(ctx context.Context, id sdk.SessionId, updates ...sdk.SessionUpdate) error {
	for _, update := range updates {
		if err := a.conn.SessionUpdate(ctx, sdk.SessionNotification{SessionId: id, Update: update}); err != nil {
			return err
		}
	}
	return nil
}

// Cancel has nothing to do, because the SDK ends the prompt's context.
func (*agent) Cancel(context.Context, sdk.CancelNotification) error { return nil }

// unsupported answers what the agent does not advertise.
type unsupported struct{}

func (unsupported) Authenticate(context.Context, sdk.AuthenticateRequest) (none sdk.AuthenticateResponse, _ error) {
	return none, sdk.NewMethodNotFound(sdk.AgentMethodAuthenticate)
}

func (unsupported) Logout(context.Context, sdk.LogoutRequest) (none sdk.LogoutResponse, _ error) {
	return none, sdk.NewMethodNotFound(sdk.AgentMethodLogout)
}

func (unsupported) CloseSession(context.Context, sdk.CloseSessionRequest) (none sdk.CloseSessionResponse, _ error) {
	return none, sdk.NewMethodNotFound(sdk.AgentMethodSessionClose)
}

func (unsupported) DeleteSession(context.Context, sdk.DeleteSessionRequest) (none sdk.DeleteSessionResponse, _ error) {
	return none, sdk.NewMethodNotFound(sdk.AgentMethodSessionDelete)
}

func (unsupported) ListSessions(context.Context, sdk.ListSessionsRequest) (none sdk.ListSessionsResponse, _ error) {
	return none, sdk.NewMethodNotFound(sdk.AgentMethodSessionList)
}

func (unsupported) ResumeSession(context.Context, sdk.ResumeSessionRequest) (none sdk.ResumeSessionResponse, _ error) {
	return none, sdk.NewMethodNotFound(sdk.AgentMethodSessionResume)
}

func (unsupported) SetSessionConfigOption(
	context.Context,
	sdk.SetSessionConfigOptionRequest,
) (none sdk.SetSessionConfigOptionResponse, _ error) {
	return none, sdk.NewMethodNotFound(sdk.AgentMethodSessionSetConfigOption)
}

func (unsupported) SetSessionMode(
	context.Context,
	sdk.SetSessionModeRequest,
) (none sdk.SetSessionModeResponse, _ error) {
	return none, sdk.NewMethodNotFound(sdk.AgentMethodSessionSetMode)
}
