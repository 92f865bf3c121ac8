// Package memnet is a network inside one process. Real HTTP runs over it, with no socket, under names that stay the
// same from one start to the next. Unlike a socket, it also works under testing/synctest's clock.
package memnet

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
)

// Network connects hosts by name. Its zero value is empty and ready.
type Network struct{ hosts sync.Map }

type listener struct {
	host   string
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

// Listen takes a host name, for every port.
func (n *Network) Listen(host string) net.Listener {
	l := &listener{host: host, conns: make(chan net.Conn), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	n.hosts.Store(host, l)
	return l
}

// Serve answers a host's requests until stop is called.
func (n *Network) Serve(host string, handler http.Handler) (stop func()) {
	server := &http.Server{Handler: handler}
	l := n.Listen(host) //nolint:gosec // No stranger can connect.
	go func() { _ = server.Serve(l) }()
	return func() {
		_ = server.Close()
		_ = l.Close()
	}
}

// Transport returns an HTTP transport that reaches this network and nothing else. An https URL needs no TLS there.
func (n *Network) Transport() *http.Transport {
	return &http.Transport{DialContext: n.dial, DialTLSContext: n.dial}
}

func (n *Network) dial(ctx context.Context, _, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	if found, ok := n.hosts.Load(host); ok {
		l := found.(*listener)
		client, server := net.Pipe()
		select {
		case l.conns <- server:
			return client, nil
		case <-l.closed:
		case <-ctx.Done():
		}
	}
	return nil, &net.OpError{Op: "dial", Net: "memnet", Err: errors.New("connection refused")}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.close()
	return nil
}

func (l *listener) Addr() net.Addr { return &net.UnixAddr{Net: "memnet", Name: l.host} }
