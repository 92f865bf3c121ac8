//go:build !linux

package child

import "syscall"

// hideEnvironment does nothing here.
func hideEnvironment() {}

func dieWithParent(*syscall.SysProcAttr) {}

func killLeftovers(string) {}
