package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	heapFloor = 64 << 20
	// leastGrowth is in percent. A large heap is that of many turns which mostly wait, so collecting it often costs little.
	leastGrowth = 12
	// smallestHeap is Go's own floor, which it scales by GOGC.
	smallestHeap = 4 << 20
)

// relaxCollector lets the heap reach heapFloor between collections, unless GOGC is set. The server's live heap is so
// small that they would otherwise come every few turns. It tunes itself again after each one.
func relaxCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(max(leastGrowth, int(100*heapFloor/max(live[0].Value.Uint64(), smallestHeap))-100))
	runtime.AddCleanup(new(*int), func(struct{}) { relaxCollector() }, struct{}{})
}
