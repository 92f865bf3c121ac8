package main

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// shell is a folder and an environment to run the binary in.
type shell struct {
	testing.TB
	program, dir string
	env          []string
	// typed is the standard input.
	typed string
}

func newShell(t testing.TB, env ...string) *shell {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	return &shell{t, binary, t.TempDir(), append(env, "AWS_EC2_METADATA_DISABLED=true", "TMPDIR="+t.TempDir()), ""}
}

func (s *shell) write(name, content string) {
	require.NoError(s, os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o600))
}

func (s *shell) read(name string) string {
	content, err := os.ReadFile(filepath.Join(s.dir, name))
	require.NoError(s, err)
	return string(content)
}

// editConfig takes pairs of old and new text.
func (s *shell) editConfig(edits ...string) {
	s.write("turnbook.yaml", strings.NewReplacer(edits...).Replace(s.read("turnbook.yaml")))
}

func (s *shell) getenv(name string) (value string) {
	for _, pair := range s.env {
		if found, has := strings.CutPrefix(pair, name+"="); has {
			value = found
		}
	}
	return value
}

func (s *shell) command(args ...string) *exec.Cmd {
	command := exec.CommandContext(s.Context(), s.program, args...)
	command.Dir = s.dir
	command.Env = s.env
	command.Stdin = strings.NewReader(s.typed)
	return command
}

func (s *shell) run(wantCode int, args ...string) (stdout, stderr string) {
	s.Helper()
	var out, errs bytes.Buffer
	command := s.command(args...)
	command.Stdout = &out
	command.Stderr = &errs
	_ = command.Run()
	require.Equal(s, wantCode, command.ProcessState.ExitCode(), "%s%s", &out, &errs)
	return out.String(), errs.String()
}

// serve starts a server and points the shell at it. It returns what the server printed on the way up.
func (s *shell) serve(flags ...string) (*exec.Cmd, string) {
	server := s.command(append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)...)
	output, err := server.StdoutPipe()
	require.NoError(s, err)
	server.Stderr, err = os.Create(filepath.Join(s.dir, "server.log"))
	require.NoError(s, err)
	require.NoError(s, server.Start())
	s.Cleanup(func() { _ = server.Wait() })
	printed := ""
	for lines := bufio.NewScanner(output); lines.Scan(); {
		printed += lines.Text() + "\n"
		if match := regexp.MustCompile(`^Listening on (\S+),`).FindStringSubmatch(lines.Text()); match != nil {
			s.env = append(s.env, "TURNBOOK_URL="+match[1])
			return server, printed
		}
	}
	require.FailNow(s, "the server did not start", printed)
	return nil, ""
}

func (s *shell) newKey(scopes string) string {
	secret, _ := s.run(0, "keys", "create", "--scopes", scopes)
	return strings.TrimSpace(secret)
}
