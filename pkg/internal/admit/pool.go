// Package admit shares the embedded server's workers and memory fairly, so that no tenant, tool or target can take all
// of either. On AWS it only shares an invocation's memory among the sessions of its batch.
package admit

import (
	"container/list"
	"context"
	"slices"
	"sync"
)

// Key says who some work is for. Work with one key starts in the order that it came, and keys take turns.
type Key struct {
	Tenant string
	// Destination, if set, is what the work may be held up by, such as a tool.
	Destination string
}

// Shares are the parts of a pool that one tenant, and one destination, may hold. Each is a part of what the others have
// left, so each greedy one leaves room for the next. One tenant at one destination gets the product of the two.
type Shares struct{ Tenant, Destination float64 }

// Pool lends out a quantity, such as slots or bytes.
type Pool struct {
	capacity int64
	// maxWeight is the most that one piece of work counts as.
	maxWeight int64
	shares    Shares

	mu   sync.Mutex
	used int64
	held map[holder]int64
	// flows has the keys with work that waits, and rota the same flows in the order of their next turn.
	flows map[Key]*flow
	rota  list.List
}

// holder is a tenant, a destination, or one tenant at one destination.
type holder struct {
	Key
	share float64
}

type flow struct {
	key     Key
	waiting list.List
	place   *list.Element
}

func (f *flow) first() *request { return f.waiting.Front().Value.(*request) }

type request struct {
	weight int64
	start  func(release func())
	// place is nil once the request has started.
	place *list.Element
}

// NewPool returns a pool of which nothing is lent. No work counts as more than half of it, because that might then wait
// for ever on a busy server.
func NewPool(capacity int64, shares Shares) *Pool {
	return &Pool{
		capacity: capacity, maxWeight: capacity / 2, shares: shares, held: map[holder]int64{}, flows: map[Key]*flow{},
	}
}

// NewInvocationPool returns a pool that one piece of work may fill, since the rest can go to another invocation.
func NewInvocationPool(capacity int64) *Pool {
	pool := NewPool(capacity, Shares{Tenant: 1, Destination: 1})
	pool.maxWeight = capacity
	return pool
}

// Submit calls start once there is room for the weight, which may be at once. start must neither block nor use the
// pool. withdraw reports whether it came in time to prevent the call.
func (p *Pool) Submit(key Key, weight int64, start func(release func())) (withdraw func() bool) {
	weight = p.clamp(weight)
	p.mu.Lock()
	defer p.mu.Unlock()
	if release, ok := p.lendAtOnce(key, weight); ok {
		start(release)
		return func() bool { return false }
	}
	f := p.flows[key]
	if f == nil {
		f = &flow{key: key}
		f.place = p.rota.PushBack(f)
		p.flows[key] = f
	}
	r := &request{weight: weight, start: start}
	r.place = f.waiting.PushBack(r)
	return func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		if r.place == nil {
			return false
		}
		p.remove(f, r)
		p.startWaiting()
		return true
	}
}

// TryAcquire takes the weight if that needs no wait. A nil pool always has room.
func (p *Pool) TryAcquire(key Key, weight int64) (release func(), ok bool) {
	if p == nil {
		return func() {}, true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lendAtOnce(key, p.clamp(weight))
}

// Acquire waits until there is room for the weight, or ctx ends.
func (p *Pool) Acquire(ctx context.Context, key Key, weight int64) (release func(), _ error) {
	granted := make(chan func(), 1)
	withdraw := p.Submit(key, weight, func(release func()) { granted <- release })
	select {
	case release := <-granted:
		return release, nil
	case <-ctx.Done():
		if withdraw() {
			return nil, context.Cause(ctx)
		}
		return <-granted, nil
	}
}

func (p *Pool) clamp(weight int64) int64 { return max(1, min(weight, p.maxWeight)) }

func (p *Pool) lendAtOnce(key Key, weight int64) (release func(), ok bool) {
	if p.flows[key] != nil || !p.hasRoom(key, weight) || p.isSavingUp(key.Destination) {
		return nil, false
	}
	return p.lend(key, weight), true
}

func (p *Pool) holders(key Key) []holder {
	tenant := holder{Key{Tenant: key.Tenant}, p.shares.Tenant}
	if key.Destination == "" {
		return []holder{tenant}
	}
	destination := holder{Key{Destination: key.Destination}, p.shares.Destination}
	return []holder{tenant, destination, {key, tenant.share * destination.share}}
}

func (p *Pool) hasRoom(key Key, weight int64) bool {
	isOver := func(h holder) bool { return p.isOverShare(h, weight) }
	return p.used+weight <= p.capacity && !slices.ContainsFunc(p.holders(key), isOver)
}

// isOverShare lets a holder that has nothing take whatever is free, so that a share can never keep it out for good.
func (p *Pool) isOverShare(h holder, weight int64) bool {
	held := p.held[h]
	leftByOthers := p.capacity - (p.used - held)
	return held > 0 && float64(held+weight) > h.share*float64(leftByOthers)
}

// savesUp reports whether a waiting flow is within its tenant's shares. Later work for its destination then waits
// behind it, since lighter work would otherwise take each piece of room as it came free.
func (p *Pool) savesUp(f *flow) bool {
	isOver := func(h holder) bool { return h.Tenant != "" && p.isOverShare(h, f.first().weight) }
	return !slices.ContainsFunc(p.holders(f.key), isOver)
}

func (p *Pool) isSavingUp(destination string) bool {
	for key, f := range p.flows {
		if key.Destination == destination && p.savesUp(f) {
			return true
		}
	}
	return false
}

func (p *Pool) lend(key Key, weight int64) (release func()) {
	p.count(key, weight)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.count(key, -weight)
		p.startWaiting()
	}
}

func (p *Pool) count(key Key, weight int64) {
	p.used += weight
	for _, h := range p.holders(key) {
		p.held[h] += weight
		if p.held[h] == 0 {
			delete(p.held, h)
		}
	}
}

// startWaiting goes down the rota. A flow that is served moves to its end, and so comes up again.
func (p *Pool) startWaiting() {
	savedFor := map[string]bool{}
	for place := p.rota.Front(); place != nil && p.used < p.capacity; {
		f := place.Value.(*flow)
		first := f.first()
		next := place.Next()
		if savedFor[f.key.Destination] || !p.hasRoom(f.key, first.weight) {
			savedFor[f.key.Destination] = savedFor[f.key.Destination] || p.savesUp(f)
			place = next
			continue
		}
		p.rota.MoveToBack(place)
		p.remove(f, first)
		first.start(p.lend(f.key, first.weight))
		isLastAndStays := next == nil && f.waiting.Len() > 0
		if !isLastAndStays {
			place = next
		}
	}
}

func (p *Pool) remove(f *flow, r *request) {
	f.waiting.Remove(r.place)
	r.place = nil
	if f.waiting.Len() == 0 {
		p.rota.Remove(f.place)
		delete(p.flows, f.key)
	}
}
