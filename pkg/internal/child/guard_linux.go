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

// dieWithParent covers a child that does not exit when its input closes.
func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

// endStrays kills the processes that were started for a scratch directory, or for one below it. They are known by the
// variable that they have inherited, since they may have left their process group, or outlived a killed server.
func endStrays(path string) {
	environments, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range environments {
		variables, _ := os.ReadFile(file)
		if pid, err := strconv.Atoi(
			filepath.Base(filepath.Dir(file)),
		); err == nil &&
			bytes.Contains(variables, []byte(ScratchVariable+"="+path+"/")) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}
