package acp

import (
	"errors"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// output is an agent's standard output, for a reader that deals with each read before it makes the next.
type output struct {
	pipe *os.File
	// busy is set from before bytes leave the pipe until the reader is back for more.
	busy atomic.Bool
}

func (o *output) Read(into []byte) (int, error) {
	o.busy.Store(false)
	raw, err := o.pipe.SyscallConn()
	if err == nil {
		err = raw.Read(hasBytes)
	}
	if err != nil {
		return 0, err
	}
	o.busy.Store(true)
	return o.pipe.Read(into)
}

func hasBytes(fd uintptr) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return ready > 0 || err != nil
		}
	}
}

// catchUp returns once the reader has dealt with all that the agent has written, or has closed the pipe.
func (o *output) catchUp() {
	raw, err := o.pipe.SyscallConn()
	for ; err == nil; time.Sleep(time.Millisecond) {
		var unread bool
		err = raw.Control(func(fd uintptr) { unread = hasBytes(fd) })
		if !unread && !o.busy.Load() {
			return
		}
	}
}
