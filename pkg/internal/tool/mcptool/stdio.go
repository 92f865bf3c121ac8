package mcptool

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os/exec"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/turnbook/turnbook/pkg/internal/child"
)

// exitGrace is how long a child gets to exit after its input is closed, and again after SIGTERM.
const exitGrace = time.Second

// stdio is the transport to a child process. The SDK's own gives up at the first line that is not a message.
type stdio struct {
	command *exec.Cmd
	// noise gets the lines of the child's output that are not messages.
	noise io.Writer
}

func (s stdio) Connect(ctx context.Context) (mcp.Connection, error) {
	stdout, err := s.command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	stdin, err := s.command.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := s.command.Start(); err != nil {
		return nil, err
	}
	messages, filtered := io.Pipe()
	go func() { _ = filtered.CloseWithError(copyMessages(filtered, s.noise, stdout)) }()
	return (&mcp.IOTransport{Reader: messages, Writer: childInput{stdin, s.command}}).Connect(ctx)
}

// childInput ends the child when it is closed, in the steps that MCP specifies.
type childInput struct {
	io.WriteCloser
	command *exec.Cmd
}

func (c childInput) Close() error {
	err := c.WriteCloser.Close()
	defer time.AfterFunc(exitGrace, func() { _ = c.command.Process.Signal(syscall.SIGTERM) }).Stop()
	defer time.AfterFunc(2*exitGrace, func() { _ = child.Kill(c.command) }).Stop()
	return errors.Join(err, c.command.Wait())
}

// copyMessages separates the JSON-RPC messages in a child's output from its banners and logs.
func copyMessages(messages, noise io.Writer, output io.Reader) error {
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, mcp.DefaultMaxLineLength)
	// indented collects an object that is printed over many lines, from a "{" at the margin to a "}" there.
	var indented []byte
	for lines.Scan() {
		line := bytes.TrimRight(lines.Bytes(), " \t\r")
		switch {
		case string(line) == "{":
			indented = []byte("{")
		case len(indented) > mcp.DefaultMaxLineLength:
			indented = nil
		case indented != nil:
			indented = append(indented, line...)
		}
		message := messageIn(line)
		if string(line) == "}" {
			message = messageIn(indented)
			indented = nil
		}
		if message == nil {
			_, _ = io.WriteString(noise, string(line)+"\n")
		} else if _, err := io.WriteString(messages, string(message)+"\n"); err != nil {
			return err
		}
	}
	return lines.Err()
}

// messageIn returns the message, or the batch of them, that a line holds. It returns nil if there is none.
func messageIn(line []byte) []byte {
	if _, err := jsonrpc.DecodeMessage(line); err == nil && json.Valid(line) {
		return line
	}
	var batch []json.RawMessage
	if json.Unmarshal(line, &batch) == nil && len(batch) > 0 {
		if _, err := jsonrpc.DecodeMessage(batch[0]); err == nil {
			return line
		}
	}
	// A banner that lacks its line break runs into the first response. A request after other text is only a log of ours.
	rest := line[max(0, bytes.Index(line, []byte(`{"`))):]
	message, _ := jsonrpc.DecodeMessage(rest)
	if _, isResponse := message.(*jsonrpc.Response); isResponse && json.Valid(rest) {
		return rest
	}
	return nil
}
