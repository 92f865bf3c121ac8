package child

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// hideEnvironment keeps a child, which runs as the same user, from reading our variables and memory through /proc.
func hideEnvironment() { _ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }

// dieWithParent covers a child that does not exit when its input closes.
func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }
