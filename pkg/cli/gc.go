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
	// goMinHeap is Go's own smallest heap, which it scales by the GC percent.
	goMinHeap = 4 << 20
	// outsideGo is the memory that Go's limit does not count: the program's own pages, and SQLite's.
	outsideGo = 64 << 20
)

// tuneGC sets the GC percent from the size of the live heap, now and after every collection, unless GOGC is set.
// No fixed percent suits the server. With Go's default, a small heap is collected every few turns, which costs a fifth
// more processor time, and a thousand streaming turns take 60 MB more.
func tuneGC() {
	if os.Getenv("GOGC") != "" {
		return
	}
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	live := max(sample[0].Value.Uint64(), goMinHeap)
	percentToGoal := int(100*minHeapGoal/live) - 100
	debug.SetGCPercent(max(percentToGoal, minGCPercent))
	// Nothing refers to this object, so the next collection runs its cleanup.
	runtime.AddCleanup(new(*int), func(struct{}) { tuneGC() }, struct{}{})
}

// limitMemory has Go collect, and give pages back, before garbage takes the server past its memory. GOMEMLIMIT
// overrides it.
func limitMemory(megabytes int) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(megabytes)<<20 - outsideGo)
	}
}
