// Package acp runs turns on any agent that speaks version 1 of the Agent Client Protocol, as a child process.
//
// Nothing that such an agent is in the middle of can be resumed, so its worker stays with it for the whole turn, and a
// prompt is never sent twice.
package acp

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"time"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/turnbook/turnbook/pkg/internal/child"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

const (
	// maxLineBytes is the SDK's own limit.
	maxLineBytes = 10 << 20
	// slotBytes is how much of an update one place in the inbox stands for.
	slotBytes = 32 << 10
	exitGrace = 2 * time.Second
	// replyGrace lets the SDK hand over a reply that came just ahead of the child's exit.
	replyGrace = 100 * time.Millisecond
)

// process is a running agent.
type process struct {
	provider.Program
	nonce string
	dir   child.Dir
	conn  *sdk.Connection
	// inbox holds each update, *permissionRequest, *toolCall and withdrawal, in the order in which they came.
	// A large update is followed by padding. The last item may be a longLine.
	inbox chan any
	// exited is closed once exit is set.
	exited chan struct{}
	exit   event.AgentExited
	// life ends when the process is killed.
	life   context.Context
	kill   context.CancelFunc
	stdin  io.Closer
	stdout output
	tools  *toolServer

	agent
}

func start(program provider.Program, dir child.Dir, cwd string) (*process, error) {
	p := &process{Program: program, nonce: rand.Text(), dir: dir, inbox: make(chan any, 256), exited: make(chan struct{})}
	p.life, p.kill = context.WithCancel(context.Background())
	command := child.Command(p.life, append([]string{p.Path}, p.Child.Command[1:]...), p.Environment(dir))
	// We make the pipe ourselves. Wait would close the one from StdoutPipe before its last lines were read.
	stdout, childEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = childEnd.Close() }()
	var stderr child.Tail
	command.Dir = cwd
	command.Stdout = childEnd
	command.Stderr = &stderr
	stdin, err := command.StdinPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		p.kill()
		slog.Error("an ACP agent could not be started", "error", errors.Join(err, stdout.Close()))
		return nil, provider.Misconfigured("%s", config.MissingCommand(p.Child.Command[0]))
	}
	go func() {
		_ = command.Wait()
		_ = child.Kill(command)
		// Something that it started may have left the group, and hold the pipe open.
		_ = stdout.SetReadDeadline(time.Now().Add(exitGrace))
		p.exit.Reason = command.ProcessState.String()
		if command.ProcessState.Exited() {
			p.exit.Code = new(command.ProcessState.ExitCode())
		}
		if text := stderr.String(); text != "" && !command.ProcessState.Success() && p.life.Err() == nil {
			slog.Warn("an ACP agent exited", "how", p.exit.Reason, telemetry.Content("stderr", p.Scrub(text)))
		}
		close(p.exited)
	}()
	requests, toSDK := io.Pipe()
	p.stdin = stdin
	p.stdout.pipe = stdout
	p.conn = sdk.NewConnection(p.handle, stdin, requests)
	// The SDK would log what the agent says.
	p.conn.SetLogger(slog.New(slog.DiscardHandler))
	go p.read(toSDK)
	return p, nil
}

// read puts the agent's updates in the inbox, and passes requests and replies to the SDK. The SDK would drop the
// connection once 1,024 updates were queued. A full inbox only makes the agent wait.
func (p *process) read(toSDK io.WriteCloser) {
	lines := bufio.NewScanner(&p.stdout)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		var message struct {
			ID     json.RawMessage
			Method string
			Params struct{ Update json.RawMessage }
		}
		// Only the shape of an update matters here, and a line that is no JSON has no id.
		_ = json.Unmarshal(lines.Bytes(), &message)
		switch {
		case message.Method == sdk.ClientMethodSessionUpdate:
			p.post(message.Params.Update)
			for range len(message.Params.Update) / slotBytes {
				p.post(padding{})
			}
		case message.ID != nil || message.Method == "$/cancel_request":
			_, _ = toSDK.Write(append(slices.Clip(lines.Bytes()), '\n'))
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		p.post(longLine{})
	}
	_ = p.stdout.pipe.Close()
	// An agent that has closed its output, or written too long a line, is of no more use.
	select {
	case <-p.exited:
	case <-time.After(exitGrace):
		p.kill()
		<-p.exited
	}
	time.Sleep(replyGrace)
	_ = toSDK.Close()
}

func (p *process) post(item any) {
	select {
	case p.inbox <- item:
	case <-p.life.Done():
	}
}

// padding takes up a place in the inbox, so that the inbox holds a bounded number of bytes.
type padding struct{}

// longLine stands for a line of more than maxLineBytes.
type longLine struct{}

// withdrawal says that the agent no longer waits for something that it asked.
type withdrawal struct{ of any }

// wait returns our answer to something that has been posted, unless the agent stops waiting.
func wait[T any](ctx context.Context, p *process, asked any, answer <-chan T) (_ T, answered bool) {
	select {
	case given := <-answer:
		return given, true
	case <-ctx.Done():
	case <-p.life.Done():
	}
	// An agent that dies drops its requests too, and that is recorded as its exit.
	select {
	case <-p.exited:
	case <-time.After(replyGrace):
		p.post(withdrawal{asked})
	}
	var none T
	return none, false
}

// handle answers the agent's requests. It offers no files and no terminal.
func (p *process) handle(ctx context.Context, method string, params json.RawMessage) (any, *sdk.RequestError) {
	if method != sdk.ClientMethodSessionRequestPermission {
		return nil, sdk.NewMethodNotFound(method)
	}
	asked := &permissionRequest{answer: make(chan string, 1)}
	if err := json.Unmarshal(plainjson.MapStrings(params, p.Scrub), asked); err != nil {
		return nil, sdk.NewInvalidParams(nil)
	}
	p.post(asked)
	outcome := map[string]string{"outcome": "cancelled"}
	if optionID, _ := wait(ctx, p, asked, asked.answer); optionID != "" {
		outcome = map[string]string{"outcome": "selected", "optionId": optionID}
	}
	return map[string]any{"outcome": outcome}, nil
}

type reply[T any] struct {
	result T
	err    error
}

// send starts a request and does not wait, since an agent that has stopped reading would block the caller for ever.
func send[T any](p *process, method string, params any) <-chan reply[T] {
	replied := make(chan reply[T], 1)
	go func() {
		result, err := sdk.SendRequest[T](p.conn, p.life, method, params)
		replied <- reply[T]{result, err}
	}()
	return replied
}

// await waits for a reply. Everything that the agent sent before the reply goes to take first.
func await[T any](ctx context.Context, p *process, replied <-chan reply[T], take func(any)) (result T, _ error) {
	for {
		select {
		case item := <-p.inbox:
			take(item)
		case r := <-replied:
			p.drain(take)
			return r.result, r.err
		case <-ctx.Done():
			return result, context.Cause(ctx)
		}
	}
}

// drain takes what is in the inbox now, and no more.
func (p *process) drain(take func(any)) {
	for left := len(p.inbox); left > 0 && len(p.inbox) > 0; left-- {
		take(<-p.inbox)
	}
}

// gone reports whether a request failed because the process has ended.
func (p *process) gone() bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(replyGrace):
		return false
	}
}

// end closes the agent's input, gives it a moment to finish writing its files, and then kills it.
func (p *process) end() {
	_ = p.stdin.Close()
	select {
	case <-p.exited:
	case <-time.After(exitGrace):
	}
	p.kill()
	<-p.exited
	p.tools.close()
}

// stop ends the process and removes its scratch directory.
func (p *process) stop() {
	p.end()
	p.dir.Remove()
}
