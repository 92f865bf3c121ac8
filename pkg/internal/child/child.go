// Package child starts the programs that the config names.
package child

import (
	"bytes"
	"context"
	"maps"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// inherited lists the only variables that a child gets from us: enough to find programs, and no credential.
var inherited = []string{"PATH", "HOME", "TMPDIR"}

// Environ is a child's whole environment, given the variables that the config lists.
func Environ(listed map[string]string) []string {
	hideEnvironment()
	all := map[string]string{}
	for _, name := range inherited {
		if value, set := os.LookupEnv(name); set {
			all[name] = value
		}
	}
	maps.Copy(all, listed)
	environ := []string{}
	for name, value := range all {
		environ = append(environ, name+"="+value)
	}
	return environ
}

// Command prepares a program with the variables given. When ctx ends, it is killed with whatever it has started.
func Command(ctx context.Context, argv []string, env map[string]string) *exec.Cmd {
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.Env = Environ(env)
	command.SysProcAttr = ownGroup()
	dieWithParent(command.SysProcAttr)
	command.Cancel = func() error { return Kill(command) }
	// A grandchild that holds a pipe open must not hold up Wait.
	command.WaitDelay = time.Second
	return command
}

// Tail keeps the end of what a child writes, for a log line.
type Tail struct {
	mu   sync.Mutex
	kept []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	const limit = 4 << 10
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, p...)
	t.kept = t.kept[max(0, len(t.kept)-limit):]
	if len(t.kept) == limit {
		// Drop the partial first line. It may start with the end of a secret, which scrubbing would not recognize.
		_, t.kept, _ = bytes.Cut(t.kept, []byte("\n"))
	}
	return len(p), nil
}

func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.TrimSpace(string(t.kept))
}
