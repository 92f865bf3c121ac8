package child

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// refusePrctl gives this process a seccomp filter such as Lambda is reported to have.
func refusePrctl(t *testing.T) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_PRCTL, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	require.NoError(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	_, _, errno := unix.Syscall(
		unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(program)),
	)
	require.Zero(t, errno)
}

func TestAChildStartsAndSeesNoCredentialWherePrctlIsRefused(t *testing.T) {
	const variable, credential = "SANDBOXED_CREDENTIAL", "canary-credential"
	// A filter cannot be taken off again, so the test goes on in a process of its own.
	if os.Getenv(variable) == "" {
		sandboxed := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
		sandboxed.Env = []string{variable + "=" + credential, "PATH=" + os.Getenv("PATH")}
		output, err := sandboxed.CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Contains(t, string(output), "will not hide this process's memory")
		return
	}
	refusePrctl(t)
	seen, err := Command(t.Context(), []string{"cat", fmt.Sprintf("/proc/%d/environ", os.Getpid())}, nil).Output()
	require.NoError(t, err)
	assert.NotContains(t, string(seen), credential)
	assert.Equal(t, credential, os.Getenv(variable))
}

func TestAChildDiesWithItsParentWhereThatIsAllowed(t *testing.T) {
	assert.Equal(t, unix.SIGKILL, Command(t.Context(), []string{"true"}, nil).SysProcAttr.Pdeathsig)
}
