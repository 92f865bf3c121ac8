package onaws

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/aws/aws-lambda-go/lambdacontext"

	"github.com/turnbook/turnbook/pkg/internal/admit"
)

const (
	// outsideGo is the memory that Go's limit does not count: the program's own pages, and Lambda's.
	outsideGo = 56 << 20
	// baseHeap is what a function needs besides its conversations.
	baseHeap = 40 << 20
	// memoryPerCoreMB is the memory at which Lambda gives a function a whole core.
	memoryPerCoreMB = 1769
)

// limitThreads keeps a function that has only part of a core from spending it on a second thread's search for work.
func limitThreads() {
	hasOneCoreAtMost := lambdacontext.MemoryLimitInMB > 0 && lambdacontext.MemoryLimitInMB <= memoryPerCoreMB
	if hasOneCoreAtMost && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
}

// limitMemory keeps garbage from taking the function past its memory. It returns how many bytes of conversation the
// function can work on at once, or 0 if its memory is not known.
func limitMemory() int64 {
	if lambdacontext.MemoryLimitInMB == 0 {
		return 0
	}
	heap := int64(lambdacontext.MemoryLimitInMB)<<20 - outsideGo
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(heap)
	}
	return (heap - baseHeap) / admit.Copies
}
