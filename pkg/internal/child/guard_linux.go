package child

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// hideEnvironment keeps a child, which runs as the same user, from reading our variables and memory through /proc.
func hideEnvironment() { _ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }

// dieWithParent has the kernel kill the child when we die, in case it does not exit when its input closes.
func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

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
