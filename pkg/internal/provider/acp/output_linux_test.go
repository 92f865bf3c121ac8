package acp

import (
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Go's scheduler sends SIGURG. If that passed for output, a tool call would wait for ever for the output to be read.
func TestASignalIsNotTakenForAnAgentsOutput(t *testing.T) {
	empty, writeEnd, err := os.Pipe()
	require.NoError(t, err)
	defer func() { _ = empty.Close() }()
	defer func() { _ = writeEnd.Close() }()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := unix.Gettid()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		for range 50_000 {
			_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
		}
	}()
	for fd := empty.Fd(); ; {
		select {
		case <-sent:
			return
		default:
			require.False(t, hasBytes(fd))
		}
	}
}
