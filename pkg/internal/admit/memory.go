package admit

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
)

// Memory divides a server's memory among what can grow. Each part is a pool of its own, so that the API still answers
// while turns wait, and so that nobody waits for a pool of which it holds some. The zero value admits everything.
type Memory struct {
	// Turns is for the conversations of the turns that run.
	Turns *Pool
	// Requests is for the connections and goroutines of the requests that are open.
	Requests *Pool
	// Bodies is for large requests and large answers to them.
	Bodies *Pool
	// Results is for the large results of tools, and the very large answers of models.
	Results *Pool
}

// sizeClassShare keeps some of Turns for small conversations when large ones fill it, and the other way round.
const sizeClassShare = 0.8

// NewMemory leaves a quarter for the program, its caches and its workers' stacks.
func NewMemory(bytes int64, shares Shares) Memory {
	eighth := bytes / 8
	return Memory{
		Turns:    NewPool(3*eighth, Shares{Tenant: shares.Tenant, Destination: sizeClassShare}),
		Requests: NewPool(eighth, shares),
		Bodies:   NewPool(eighth, shares),
		Results:  NewPool(eighth, shares),
	}
}

// Copies is about how many times over some data is in memory: as it came, decoded, and encoded to go on.
const Copies = 4

// RequestTimeout is how long a request waits for memory before it is refused.
const RequestTimeout = 10 * time.Second

// ErrOverloaded refuses a request for which there is no room.
var ErrOverloaded error = apierr.New(apierr.OverLimit, "overloaded",
	"the server has no memory free for this request; send it again after Retry-After, or raise runtime.memory_mb")

// Terms say what an account may do.
type Terms struct {
	Pool *Pool
	Key  Key
	// Free is how many bytes it may read without a permit.
	Free int
	// Permit is what it then takes from the pool, to cover the most that it is likely to read.
	Permit int64
	// Patience, if set, is how long it waits for that, before it fails with ErrOverloaded.
	Patience time.Duration
}

// account counts what one piece of work reads, since it cannot know that beforehand. It takes at most one permit, so
// two accounts can never each wait for what the other holds.
type account struct {
	Terms
	// busy is a lock. It is a channel because it is held during the wait for a permit.
	busy    chan struct{}
	read    int
	release func()
	closed  bool
}

type accountKey struct{}

// Open returns a context in which Grow counts, until end is called.
func Open(ctx context.Context, terms Terms) (_ context.Context, end func()) {
	if terms.Pool == nil {
		return ctx, func() {}
	}
	ctx = context.WithValue(ctx, accountKey{}, &account{Terms: terms, busy: make(chan struct{}, 1)})
	return ctx, func() {
		withAccount(ctx, func(a *account) {
			a.settle()
			a.closed = true
		})
	}
}

// Exempt returns a context in which Grow does nothing.
func Exempt(ctx context.Context) context.Context {
	if ctx.Value(accountKey{}) == nil {
		return ctx
	}
	return context.WithValue(ctx, accountKey{}, nil)
}

func withAccount(ctx context.Context, do func(*account)) {
	if a, ok := ctx.Value(accountKey{}).(*account); ok {
		a.busy <- struct{}{}
		defer func() { <-a.busy }()
		do(a)
	}
}

// Grow counts bytes that are about to be held, and waits for a permit if they are too many to be free.
func Grow(ctx context.Context, bytes int) (err error) {
	withAccount(ctx, func(a *account) {
		a.read += bytes
		if a.read > a.Free {
			err = a.take(ctx, a.Permit, a.Patience)
		}
	})
	return err
}

// Reserve takes the permit now, for a size that is known.
func Reserve(ctx context.Context, bytes int64, patience time.Duration) (err error) {
	withAccount(ctx, func(a *account) { err = a.take(ctx, bytes, patience) })
	return err
}

// Expect changes the size of the permit that Grow will take, and its Patience.
func Expect(ctx context.Context, bytes int64, patience time.Duration) {
	withAccount(ctx, func(a *account) {
		a.Permit = bytes
		a.Patience = patience
	})
}

// Settle says that nothing which was counted is still held.
func Settle(ctx context.Context) { withAccount(ctx, (*account).settle) }

func (a *account) take(ctx context.Context, bytes int64, patience time.Duration) (err error) {
	if a.release != nil || a.closed {
		return nil
	}
	if patience > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, patience, ErrOverloaded)
		defer cancel()
	}
	a.release, err = a.Pool.Acquire(ctx, a.Key, bytes)
	return err
}

func (a *account) settle() {
	if a.release != nil {
		a.release()
	}
	a.release = nil
	a.read = 0
}

// Transport counts the body of each response in the account of its request.
type Transport struct{ Next http.RoundTripper }

// RoundTrip makes a Transport an http.RoundTripper.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.Next.RoundTrip(request)
	if err == nil {
		response.Body = countedBody{response.Body, request.Context()}
	}
	return response, err
}

type countedBody struct {
	io.ReadCloser
	ctx context.Context
}

func (b countedBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	if err == nil {
		err = Grow(b.ctx, n)
	}
	return n, err
}
