package mcptool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/turnbook/turnbook/pkg/internal/child"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

const (
	// connectTimeout bounds reaching a server, and again listing its tools.
	connectTimeout = 15 * time.Second
	closeGrace     = 3 * time.Second
)

const (
	// lastHandshakeVersion is the last version of MCP that begins with initialize.
	lastHandshakeVersion = "2025-11-25"
	// firstStatelessVersion begins with server/discover, and has no session.
	firstStatelessVersion = "2026-07-28"
)

// address is a server with its secrets read.
type address struct {
	config.MCPServer
	// settings are the headers, or a child's variables.
	settings map[string]string
	secrets  []string
}

func resolve(ctx context.Context, secrets *secret.Resolver, server config.MCPServer) (a address, err error) {
	values := server.Headers
	a.MCPServer = server
	if server.Transport == config.Stdio {
		values = server.Env
	}
	a.settings, a.secrets, err = secrets.ResolveAll(ctx, values)
	return a, err
}

type connection struct {
	address
	session *mcp.ClientSession
	// lifetime is cancelled when the MCP session ends.
	lifetime context.Context
	end      context.CancelCauseFunc
	// busy counts the requests that are still waited for.
	busy atomic.Int64
}

// request runs do, and stops waiting for it when ctx ends. The SDK itself blocks for ever on a child that has stopped
// reading.
func request[T any](ctx context.Context, c *connection, do func() (T, error)) (result T, err error) {
	c.busy.Add(1)
	defer c.busy.Add(-1)
	type reply struct {
		result T
		err    error
	}
	replied := make(chan reply, 1)
	go func() {
		result, err := do()
		replied <- reply{result, err}
	}()
	select {
	case r := <-replied:
		return r.result, r.err
	case <-ctx.Done():
		return result, ctx.Err()
	}
}

// close waits for running calls to finish, and then gives the server closeGrace to exit by itself.
func (c *connection) close() {
	for c.busy.Load() > 0 {
		time.Sleep(100 * time.Millisecond)
	}
	defer time.AfterFunc(closeGrace, func() { c.end(nil) }).Stop()
	_ = c.session.Close()
	<-c.lifetime.Done()
}

// failure says why a server could not be used. Anybody with a key may read the reason, so it holds no address and
// nothing that the server wrote.
type failure struct {
	reason string
	status int
	// mayBeVersion means that a child started and then failed, which another version of the protocol might avoid.
	mayBeVersion bool
}

func (f *failure) Error() string { return f.reason }

func (a address) dial(transport http.RoundTripper) (*connection, error) {
	if a.Transport == config.Stdio {
		return a.start()
	}
	if a.Transport != "" {
		return a.dialAs(a.Transport, transport)
	}
	c, err := a.dialAs(config.StreamableHTTP, transport)
	// The MCP specification says to detect a server that has only the older transport by these statuses.
	legacyStatuses := []int{http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed}
	if failed, ok := errors.AsType[*failure](err); ok && slices.Contains(legacyStatuses, failed.status) {
		if legacy, legacyErr := a.dialAs(config.LegacySSE, transport); legacyErr == nil {
			return legacy, nil
		}
	}
	return c, err
}

// start begins with initialize, because older servers exit or fall silent at any other first message. A server that
// refuses it is started again, for the newest version of the protocol.
func (a address) start() (*connection, error) {
	deadline := time.Now().Add(config.MCPStartTimeout)
	c, err := a.open(nil, lastHandshakeVersion, deadline)
	if failed, ok := errors.AsType[*failure](err); ok && failed.mayBeVersion {
		return a.open(nil, "", deadline)
	}
	return c, err
}

func (a address) dialAs(kind string, transport http.RoundTripper) (*connection, error) {
	a.Transport = kind
	return a.open(transport, "", time.Now().Add(connectTimeout))
}

// open makes one try to connect. An empty version is the newest that both sides know.
func (a address) open(transport http.RoundTripper, version string, deadline time.Time) (*connection, error) {
	lifetime, end := context.WithCancelCause(context.Background())
	timedOut := noAnswer(connectTimeout)
	if a.Transport == config.Stdio {
		timedOut = noAnswer(config.MCPStartTimeout)
	}
	defer time.AfterFunc(time.Until(deadline), func() { end(timedOut) }).Stop()

	var via mcp.Transport
	var stderr child.Tail
	server := &origin{address: a, next: transport}
	client := &http.Client{Transport: server, CheckRedirect: outbound.NoRedirects}
	kill := func() {}
	switch a.Transport {
	case config.Stdio:
		command := child.Command(lifetime, a.Command, a.settings)
		command.Stderr = &stderr
		via = stdio{command: command, noise: &stderr}
		kill = func() { _ = child.Kill(command) }
	case config.LegacySSE:
		via = &mcp.SSEClientTransport{Endpoint: a.URL, HTTPClient: client}
	default:
		// A stream that stays open would break when Lambda freezes the process.
		via = &mcp.StreamableClientTransport{Endpoint: a.URL, HTTPClient: client, DisableStandaloneSSE: true}
	}
	// With no capabilities, a server can ask for nothing. A multi-round trip would send the call again.
	peer := mcp.NewClient(&mcp.Implementation{Name: "turnbook", Version: "1"}, &mcp.ClientOptions{
		Capabilities: &mcp.ClientCapabilities{}, MultiRoundTrip: &mcp.MultiRoundTripOptions{Disabled: true},
	})
	peer.AddSendingMiddleware(server.noteVersion, uncached)
	session, err := peer.Connect(lifetime, &tap{transport: via}, &mcp.ClientSessionOptions{ProtocolVersion: version})
	if err != nil {
		err = a.explain(lifetime, err, int(server.lastStatus.Load()), stderr.String())
		end(nil)
		kill()
		return nil, err
	}
	server.version.Store(session.InitializeResult().ProtocolVersion)
	go func() {
		_ = session.Wait()
		end(nil)
		kill()
	}()
	return &connection{address: a, session: session, lifetime: lifetime, end: end}, nil
}

// noAnswer is the cause with which a request to a server times out.
type noAnswer time.Duration

func (n noAnswer) Error() string {
	return fmt.Sprintf("the server gave no answer within %s", time.Duration(n))
}

// explain logs the error's details for the operator, and returns a failure that is safe to show to anybody.
func (a address) explain(ctx context.Context, err error, status int, stderr string) *failure {
	detail := err.Error()
	// A URL's query is a common place for a key.
	if _, query, has := strings.Cut(a.URL, "?"); has {
		detail = strings.ReplaceAll(detail, query, "")
	}
	slog.WarnContext(
		ctx,
		"an MCP server failed",
		"server", a.Name,
		"status", status,
		telemetry.Content("message", secret.Scrub(detail, a.secrets)),
		telemetry.Content("stderr", secret.Scrub(stderr, a.secrets)),
	)

	reason := "the server does not answer as MCP requires; with log.wire, the tool worker logs what it said"
	_, unreachable := errors.AsType[*url.Error](err)
	waited, timedOut := errors.AsType[noAnswer](context.Cause(ctx))
	mayBeVersion := false
	switch {
	case timedOut:
		reason = waited.Error()
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		reason = "the server gave no answer in time"
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
		reason = "the server's command was not found, or may not be run; check command"
	case a.Transport == config.Stdio:
		reason = "the server's command exited, or does not speak MCP; with log.wire, the tool worker logs what it wrote"
		mayBeVersion = true
	case errors.Is(err, errOtherOrigin):
		reason = errOtherOrigin.Error()
	case unreachable:
		reason = "the server could not be reached; check url"
	case status >= http.StatusMultipleChoices:
		reason = fmt.Sprintf("the server answered HTTP %d; check url and headers", status)
	}
	return &failure{reason, status, mayBeVersion}
}
