// Package mcptool lists and calls the tools of MCP servers.
package mcptool

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"golang.org/x/sync/singleflight"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

const pingTimeout = 5 * time.Second

// Pool keeps one connection to each server, for all of this process's calls.
type Pool struct {
	secrets   *secret.Resolver
	transport http.RoundTripper

	dialing singleflight.Group
	closing sync.WaitGroup
	mu      sync.Mutex
	open    map[string]*connection
}

// NewPool returns a pool with no connection yet.
func NewPool(secrets *secret.Resolver, transport http.RoundTripper) *Pool {
	return &Pool{secrets: secrets, transport: transport, open: map[string]*connection{}}
}

// connect returns a connection that was just checked or made, so that a server's restart does not leave a call with an
// unknown outcome. An error is a *failure, unless a secret could not be read.
func (p *Pool) connect(ctx context.Context, server config.MCPServer, reconnect bool) (*connection, error) {
	resolved, err := resolve(ctx, p.secrets, server)
	if err != nil {
		return nil, err
	}
	source := server.Source()
	p.mu.Lock()
	known := p.open[source]
	p.mu.Unlock()
	if known != nil && !reconnect && slices.Equal(known.secrets, resolved.secrets) && known.alive(ctx) {
		return known, nil
	}
	dialed, err, _ := p.dialing.Do(source, func() (any, error) {
		if replacement := p.drop(source, known); replacement != nil {
			return replacement, nil
		}
		made, err := resolved.dial(p.transport)
		if err == nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.open[source] = made
		}
		return made, err
	})
	return dialed.(*connection), err
}

// drop closes a connection once its calls have ended. If another has already replaced it, it returns that.
func (p *Pool) drop(source string, old *connection) (replacement *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if present := p.open[source]; present != old || old == nil {
		return present
	}
	delete(p.open, source)
	p.closing.Go(old.close)
	return nil
}

// Close ends every connection and child process.
func (p *Pool) Close() {
	p.mu.Lock()
	open := maps.Clone(p.open)
	p.mu.Unlock()
	for source, c := range open {
		p.drop(source, c)
	}
	p.closing.Wait()
}

// alive reports whether a connection still works. A child process is not pinged: it may answer only one request at a
// time, and its exit is noticed anyway.
func (c *connection) alive(ctx context.Context) bool {
	if c.lifetime.Err() != nil || c.Transport == config.Stdio {
		return c.lifetime.Err() == nil
	}
	// The stateless protocol has no session to lose.
	if c.session.InitializeResult().ProtocolVersion >= firstStatelessVersion && c.Transport == config.StreamableHTTP {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	err := c.session.Ping(ctx, nil)
	refused, ok := errors.AsType[*jsonrpc.Error](err)
	return err == nil || ok && refused.Code == jsonrpc.CodeMethodNotFound
}
