package admit

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var usual = Shares{Tenant: 0.8, Destination: 0.8}

// grab takes all that a key can get.
func grab(p *Pool, key Key) (count int) {
	for ; ; count++ {
		if _, ok := p.TryAcquire(key, 1); !ok {
			return count
		}
	}
}

func TestEachGreedyHolderLeavesRoomForTheNext(t *testing.T) {
	for name, c := range map[string]struct {
		keys []Key
		want []int
	}{
		"tenants":                 {[]Key{{"a", ""}, {"b", ""}, {"c", ""}, {"d", ""}}, []int{800, 160, 32, 6}},
		"one tenant's tools":      {[]Key{{"a", "x"}, {"a", "y"}, {"a", "z"}, {"b", "z"}}, []int{640, 160, 0, 128}},
		"the tenants of one tool": {[]Key{{"a", "x"}, {"b", "x"}, {"c", "x"}, {"c", "y"}}, []int{640, 160, 0, 128}},
	} {
		p := NewPool(1000, usual)
		var got []int
		for _, key := range c.keys {
			got = append(got, grab(p, key))
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestKeysTakeTurnsAndEachKeepsItsOrder(t *testing.T) {
	p := NewPool(1, usual)
	release, _ := p.TryAcquire(Key{Tenant: "a"}, 1)
	var started []string
	for _, work := range []string{"a1", "a2", "a3", "b1", "b2", "c1"} {
		p.Submit(Key{Tenant: work[:1]}, 1, func(next func()) {
			started = append(started, work)
			release = next
		})
	}
	for range 6 {
		release()
	}
	assert.Equal(t, []string{"a1", "b1", "c1", "a2", "b2", "a3"}, started)
}

func TestHeavyWorkIsNotStarvedByABacklogOfLightWork(t *testing.T) {
	p := NewPool(100, usual)
	var running []func()
	startLight := func(tenant string) {
		p.Submit(Key{tenant, "large"}, 3, func(release func()) { running = append(running, release) })
	}
	for range 30 {
		startLight("a")
		startLight("c")
	}
	hasStarted := false
	p.Submit(Key{"b", "large"}, 30, func(func()) { hasStarted = true })
	_, passes := p.TryAcquire(Key{"d", "small"}, 1)
	assert.True(t, passes)
	for i := range 20 {
		running[i]()
		startLight("a")
		startLight(fmt.Sprint("newcomer", i))
	}
	assert.True(t, hasStarted)
}

func TestAnyMixStaysWithinThePoolAndAllOfItRuns(t *testing.T) {
	const capacity = 100
	for seed := range uint64(50) {
		dice := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // The seed makes a failure repeatable.
		p := NewPool(capacity, usual)
		var running []func()
		var used int64
		unstarted := 0
		endOne := func() {
			i := dice.IntN(len(running))
			end := running[i]
			running = append(running[:i], running[i+1:]...)
			end()
		}
		for range 300 {
			key := Key{fmt.Sprint(dice.IntN(3)), []string{"", "x", "y"}[dice.IntN(3)]}
			weight := 1 + dice.Int64N(capacity/2)
			unstarted++
			withdraw := p.Submit(key, weight, func(release func()) {
				unstarted--
				used += weight
				require.LessOrEqual(t, used, int64(capacity), "seed %d", seed)
				running = append(running, func() {
					used -= weight
					release()
				})
			})
			if dice.IntN(5) == 0 && withdraw() {
				unstarted--
			}
			if dice.IntN(2) == 0 && len(running) > 0 {
				endOne()
			}
			lacksRoom := map[string]bool{}
			for key, f := range p.flows {
				lacksRoom[key.Destination] = lacksRoom[key.Destination] || !p.hasRoom(key, f.first().weight)
			}
			for destination, lacks := range lacksRoom {
				require.True(t, lacks, "seed %d: work for %q waits although all of it fits", seed, destination)
			}
		}
		for len(running) > 0 {
			endOne()
		}
		assert.Zero(t, unstarted, "seed %d", seed)
		assert.Empty(t, p.held)
		assert.Empty(t, p.flows)
	}
}

func TestWorkThatIsLargerThanThePoolStillRuns(t *testing.T) {
	_, ok := NewPool(100, usual).TryAcquire(Key{Tenant: "a"}, 1000)
	assert.True(t, ok)
}

func TestAnAccountWaitsForOnePermitOnceItHasReadMuch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		terms := Terms{Pool: NewPool(100, usual), Key: Key{Tenant: "a"}, Free: 10, Permit: 50, Patience: time.Second}
		first, endFirst := Open(t.Context(), terms)
		second, endSecond := Open(t.Context(), terms)
		require.NoError(t, Grow(first, 11))
		require.NoError(t, Grow(first, 1000))
		require.NoError(t, Grow(second, 10))
		require.NoError(t, Grow(Exempt(second), 1000))
		require.ErrorIs(t, Grow(second, 1), ErrOverloaded)

		time.AfterFunc(time.Second/2, func() { Settle(first) })
		require.NoError(t, Grow(second, 1))
		endFirst()
		endSecond()
		require.NoError(t, Grow(context.WithoutCancel(first), 1000))
		assert.Zero(t, terms.Pool.used, "an account that has ended took a permit")
	})
}
