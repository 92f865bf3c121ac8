package acp

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/child"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// maxIdle limits the memory that idle children use. With that many idle, a child is stopped when its turn ends.
const maxIdle = 16

// Pool keeps each session's child between its turns.
type Pool struct {
	scratch *child.Scratch
	// keep is false where a process is frozen between invocations, and the next turn may go to another.
	keep bool

	mu   sync.Mutex
	idle map[session.Ref]idleChild
	// awaited counts, for each session, the workers that wait for its scratch directory.
	awaited  map[session.Ref]int
	stopping sync.WaitGroup
}

type idleChild struct {
	*process
	timer *time.Timer
}

// NewPool returns a pool with no child yet.
func NewPool(scratch *child.Scratch, keep bool) *Pool {
	return &Pool{scratch: scratch, keep: keep, idle: map[session.Ref]idleChild{}, awaited: map[session.Ref]int{}}
}

func (p *Pool) hasRoom(child *process) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.keep && child.Child.IdleTimeout > 0 && len(p.idle) < maxIdle
}

func (p *Pool) put(ref session.Ref, child *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// The child's worker has lost its lease, and an idle child would keep the directory from the successor.
	if p.awaited[ref] > 0 {
		p.stopping.Go(child.stop)
		return
	}
	p.idle[ref] = idleChild{child, time.AfterFunc(child.Child.IdleTimeout, func() { p.unload(ref, child) })}
}

// take returns the session's idle child, or nil.
func (p *Pool) take(ref session.Ref) *process {
	p.mu.Lock()
	defer p.mu.Unlock()
	found, ok := p.idle[ref]
	delete(p.idle, ref)
	if ok {
		found.timer.Stop()
	}
	return found.process
}

// takeDir takes a session's scratch directory, once an earlier worker's child has left it.
func (p *Pool) takeDir(ctx context.Context, ref session.Ref) (child.Dir, error) {
	p.countWaiter(ref, +1)
	defer p.countWaiter(ref, -1)
	p.Unload(ref)
	return provider.TakeSessionDir(ctx, p.scratch, ref, folders...)
}

func (p *Pool) countWaiter(ref session.Ref, change int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.awaited[ref] += change
	if p.awaited[ref] == 0 {
		delete(p.awaited, ref)
	}
}

// Unload ends a session's child, if that is idle.
func (p *Pool) Unload(ref session.Ref) { p.unload(ref, nil) }

// unload stops the session's idle child. If only is set, it stops no other child than that one.
func (p *Pool) unload(ref session.Ref, only *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if found, ok := p.idle[ref]; ok && cmp.Or(only, found.process) == found.process {
		delete(p.idle, ref)
		found.timer.Stop()
		p.stopping.Go(found.stop)
	}
}

// Close ends the idle children.
func (p *Pool) Close() {
	p.mu.Lock()
	refs := slices.Collect(maps.Keys(p.idle))
	p.mu.Unlock()
	for _, ref := range refs {
		p.Unload(ref)
	}
	p.stopping.Wait()
}
