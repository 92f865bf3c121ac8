package child

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// hideEnvironment keeps a child, which runs as the same user, from reading our variables and memory through /proc.
var hideEnvironment = sync.OnceFunc(func() {
	refusal := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	if refusal == nil {
		return
	}
	slog.Warn("the system will not hide this process's memory from its children; run only programs that you trust",
		"error", errors.Join(refusal, eraseEnvironment()))
})

// eraseEnvironment blanks the variables that /proc shows. Go has its own copy of them.
func eraseEnvironment() error {
	stat, err := os.ReadFile("/proc/self/stat")
	if err != nil {
		return err
	}
	// Fields 50 and 51 say where the variables start and end. Field 2, in brackets, may hold spaces.
	fromThird := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	var start, end int64
	fromFiftieth := bytes.Join(fromThird[min(47, len(fromThird)):], []byte(" "))
	if _, err := fmt.Sscan(string(fromFiftieth), &start, &end); err != nil {
		return err
	}
	memory, err := os.OpenFile("/proc/self/mem", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = memory.WriteAt(make([]byte, end-start), start)
	return errors.Join(err, memory.Close())
}

// dieWithParent has the kernel kill the child when we die, in case it does not exit when its input closes.
func dieWithParent(attributes *syscall.SysProcAttr) {
	if allowsDeathSignal() {
		attributes.Pdeathsig = syscall.SIGKILL
	}
}

// allowsDeathSignal is false in a sandbox such as Lambda's, where a child that asked for the signal would not start.
var allowsDeathSignal = sync.OnceValue(func() bool {
	// No signal has this number, so the kernel changes nothing. A sandbox refuses before the kernel looks at it.
	const noSignal = 1 << 10
	return errors.Is(unix.Prctl(unix.PR_SET_PDEATHSIG, noSignal, 0, 0, 0), unix.EINVAL)
})

// killLeftovers kills the processes that were started for a scratch directory, or for one below it. It finds them by
// the variable that they inherited, since they may have left their process group, or outlived a killed server.
func killLeftovers(path string) {
	environments, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range environments {
		variables, _ := os.ReadFile(file)
		pid, err := strconv.Atoi(filepath.Base(filepath.Dir(file)))
		if err == nil && bytes.Contains(variables, []byte(ScratchVariable+"="+path+"/")) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}
