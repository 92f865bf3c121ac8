//go:build aws

package localstack

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/internal/testproc"
)

// slotsPerFunction is each function's concurrency. The Runtime Interface Emulator takes one invocation at a time.
const slotsPerFunction = 3

type function struct {
	properties functionProperties
	role       *role
	slots      []*slot
	idle       chan *slot
	// observe, if set, is called before each invocation. What it returns is called after it, with the answer.
	observe atomic.Pointer[func(*slot) func(answer []byte)]
}

// slot is one emulator with one process of the function.
type slot struct{ url, pidFile, logFile string }

func startFunction(
	t testing.TB,
	tmpl *template,
	name string,
	properties functionProperties,
	lambdaTools http.Handler,
	slots int,
	overrides ...string,
) *function {
	f := &function{
		properties: properties,
		role:       newRole(t, tmpl, properties.Role.GetAtt[0], lambdaTools),
		idle:       make(chan *slot, slots),
	}
	env := []string{
		"AWS_ENDPOINT_URL=" + f.role.endpoint,
		"AWS_REGION=" + awstest.Region,
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=" + awstest.Credential,
		"AWS_SECRET_ACCESS_KEY=" + awstest.Credential,
		fmt.Sprint(
			"AWS_LAMBDA_FUNCTION_TIMEOUT=",
			properties.Timeout,
		),
		fmt.Sprint("AWS_LAMBDA_FUNCTION_MEMORY_SIZE=", properties.MemorySize),
	}
	for variable, expression := range properties.Environment.Variables {
		env = append(env, variable+"="+tmpl.value(t, expression))
	}
	env = append(env, overrides...)
	for range slots {
		addresses, err := testproc.FreeAddresses(t.Context(), 2)
		require.NoError(t, err)
		dir := t.TempDir()
		s := &slot{
			"http://" + addresses[0] + "/2015-03-31/functions/function/invocations",
			filepath.Join(dir, "pid"),
			filepath.Join(dir, "log"),
		}
		// The shell notes the process id, so that a test can kill the function and not its emulator.
		emulator := exec.CommandContext(context.Background(), "aws-lambda-rie",
			"--runtime-interface-emulator-address", addresses[0], "--runtime-api-address", addresses[1],
			"/bin/sh", "-c", `echo $$ > "$0" && exec "./$1"`, s.pidFile, properties.Handler)
		logFile, err := os.Create(s.logFile)
		require.NoError(t, err)
		emulator.Dir = filepath.Join(tmpl.assembly, "asset."+strings.TrimSuffix(properties.Code.S3Key, ".zip"))
		emulator.Env = append(slices.Clip(env), "TMPDIR="+dir)
		emulator.Stdout = logFile
		emulator.Stderr = logFile
		require.NoError(t, emulator.Start())
		t.Cleanup(func() {
			_ = emulator.Process.Kill()
			_ = emulator.Wait()
			_ = logFile.Close()
			s.kill()
			if t.Failed() {
				t.Logf("%s logged:\n%s", name, strings.Join(s.ownLog(), "\n"))
			}
		})
		require.NoError(t, testproc.AwaitListener(t.Context(), addresses[0]))
		f.slots = append(f.slots, s)
		f.idle <- s
	}
	return f
}

// pid is 0 unless the function has started since it was last killed.
func (s *slot) pid() int {
	noted, _ := os.ReadFile(s.pidFile)
	pid, _ := strconv.Atoi(strings.TrimSpace(string(noted)))
	return pid
}

func (s *slot) kill() {
	if pid := s.pid(); pid > 0 && os.Remove(s.pidFile) == nil {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

func (s *slot) pause(duration time.Duration) {
	if pid := s.pid(); pid > 0 && syscall.Kill(pid, syscall.SIGSTOP) == nil {
		time.AfterFunc(duration, func() {
			if s.pid() == pid {
				_ = syscall.Kill(pid, syscall.SIGCONT)
			}
		})
	}
}

// ownLog leaves out the emulator's lines.
func (s *slot) ownLog() (lines []string) {
	content, _ := os.ReadFile(s.logFile)
	for line := range strings.Lines(string(content)) {
		if strings.HasPrefix(line, "{") {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

// invoke runs the function. started, if set, is told which slot has the invocation.
func (f *function) invoke(ctx context.Context, payload []byte, started func(*slot)) (body []byte, _ error) {
	s := <-f.idle
	defer func() { f.idle <- s }()
	if started != nil {
		started(s)
	}
	if observe := f.observe.Load(); observe != nil {
		ended := (*observe)(s)
		defer func() { ended(body) }()
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err = io.ReadAll(response.Body)
	// The emulator answers 200 to a handler's error and to a time-out too.
	var failure struct{ ErrorType, ErrorMessage string }
	_ = json.Unmarshal(body, &failure)
	if err == nil &&
		(response.StatusCode != http.StatusOK || failure.ErrorType != "" || bytes.HasPrefix(body, []byte("Task timed out"))) {
		err = fmt.Errorf("the invocation failed with %d: %s", response.StatusCode, body)
	}
	return body, err
}
