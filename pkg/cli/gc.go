package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// minHeapGoal is how large the heap may always get before a collection.
	minHeapGoal = 64 << 20
	// minGCPercent applies to a large heap. A large heap means many turns that mostly wait, so there is processor time to
	// collect often.
	minGCPercent = 12
	// shortTurnsGCPercent is the least for a small heap with few stacks. That means short turns, which need processor
	// time more than memory.
	shortTurnsGCPercent = 200
	fewStackBytes       = 16 << 20
	// goMinHeap is Go's own smallest heap, which it scales by the GC percent.
	goMinHeap = 4 << 20
	// smallHeapLimit is for a small heap that grows at once. Its high percent applies until the cleanup runs, which on
	// a busy server can be a whole collection late.
	smallHeapLimit = 192 << 20
	// outsideGo is the memory that Go's limit does not count: the program's own pages, and SQLite's.
	outsideGo = 64 << 20
)

// tuneGC sets the GC percent from the size of the live heap, now and after every collection.
// No fixed percent suits the server. With Go's default, a small heap is collected every few turns, which costs a fifth
// more processor time, and a thousand streaming turns take 60 MB more.
//
// It also sets Go's memory limit, so that garbage does not take the server past memoryMB. GOGC and GOMEMLIMIT override
// the two.
func tuneGC(memoryMB int) {
	limit := int64(memoryMB)<<20 - outsideGo
	if os.Getenv("GOGC") == "" {
		percent := gcPercent()
		debug.SetGCPercent(percent)
		if percent > minGCPercent {
			limit = min(limit, smallHeapLimit)
		}
		// Nothing refers to this object, so the next collection runs its cleanup.
		runtime.AddCleanup(new(*int), tuneGC, memoryMB)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit)
	}
}

func gcPercent() int {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	live := max(samples[0].Value.Uint64(), goMinHeap)
	stacks := samples[1].Value.Uint64()
	percent := max(int(100*minHeapGoal/live)-100, minGCPercent)
	if percent > minGCPercent && stacks < fewStackBytes {
		return max(percent, shortTurnsGCPercent)
	}
	return percent
}
