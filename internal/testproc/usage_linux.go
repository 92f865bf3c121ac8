package testproc

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// CPU is the processor time that a running process has used.
func CPU(t testing.TB, pid int) time.Duration {
	// This is the clock that clock_getcpuclockid(3) gives.
	clock := ^int32(pid)<<3 | 2
	used := unix.Timespec{}
	require.NoError(t, unix.ClockGettime(clock, &used))
	return time.Duration(used.Nano())
}

// PeakMB is the most memory that a running process has had resident.
func PeakMB(t testing.TB, pid int) float64 {
	status, err := os.ReadFile(fmt.Sprint("/proc/", pid, "/status"))
	require.NoError(t, err)
	kibibytes, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	require.NoError(t, err)
	return kibibytes * 1024 / 1e6
}
