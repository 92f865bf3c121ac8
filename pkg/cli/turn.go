package cli

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/client"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// turnRun sends one turn, shows it, and answers its approvals.
type turnRun struct {
	client    *client.Client
	sessionID string
	view      *view

	allowAll, interactive bool
	// disposable means that the session is thrown away afterwards.
	disposable bool
	// usagePatience is how long to stay, after the turn has ended, for usage that is pending.
	usagePatience time.Duration
}

// run returns the turn once it has ended, or once it needs an answer that cannot be asked for.
func (r turnRun) run(ctx context.Context, agent, prompt string) (api.Turn, error) {
	turn, err := r.client.SendTurn(ctx, r.sessionID, rand.Text(), map[string]any{"agent": agent, "input": prompt, "stream": true})
	if err != nil {
		return turn, err
	}
	r.view.note("session", "%s, %s", r.sessionID, turn.ID)
	if err = r.follow(ctx, turn); ctx.Err() != nil {
		r.view.endLine()
		return turn, fmt.Errorf("interrupted; that does not cancel turn %s of session %s", turn.ID, r.sessionID)
	}
	if err != nil {
		return turn, err
	}
	if turn, err = r.client.Turn(ctx, r.sessionID, turn.ID); err == nil && r.disposable && !turn.Status.Terminal() {
		return turn, r.giveUp(ctx, turn)
	}
	return turn, err
}

// giveUp cancels a turn that nobody could ever answer, and stays for the provider to hear of it.
func (r turnRun) giveUp(ctx context.Context, turn api.Turn) error {
	turn, err := r.client.Cancel(ctx, r.sessionID, turn.ID)
	for patience := time.Now().Add(r.usagePatience); err == nil && turn.Usage.Status == session.UsagePending && time.Now().Before(patience); {
		time.Sleep(100 * time.Millisecond)
		turn, err = r.client.Turn(ctx, r.sessionID, turn.ID)
	}
	return cmp.Or(err, error(exitError{errors.New("the turn needed an answer that cannot be given here, so it was cancelled; " +
		"use a terminal or --yes for an approval, and turnbook serve for a client's result"), exitWaiting}))
}

func (r turnRun) follow(ctx context.Context, turn api.Turn) error {
	following, stop := context.WithCancel(ctx)
	defer stop()
	started, ended := false, false
	for frame, err := range r.client.Follow(following, r.sessionID, turn.FirstSeq) {
		switch {
		case err != nil && ended:
			return nil
		case err != nil:
			return err
		case frame.Delta != nil && started && !ended:
			r.view.delta(*frame.Delta)
		}
		if frame.Event == nil || frame.Event.TurnID != turn.ID {
			continue
		}
		data, err := frame.Event.Payload()
		if err != nil {
			return err
		}
		started = started || session.Is[session.TurnStarted](*frame.Event)
		usage := r.view.event(data)
		if request, asks := data.(session.ApprovalRequested); asks {
			if !r.allowAll && !r.interactive {
				return nil
			}
			if err := r.answer(ctx, request); err != nil {
				return err
			}
		}
		if request, waits := data.(session.ResultRequested); waits && request.Runner == session.ByClient || session.Is[session.ResolutionRequested](*frame.Event) {
			return nil
		}
		if frame.Event.EndsTurn() {
			ended = true
			time.AfterFunc(r.usagePatience, stop)
		}
		if ended && usage != nil && usage.Status != session.UsagePending {
			return nil
		}
	}
	return nil
}

func (r turnRun) answer(ctx context.Context, request session.ApprovalRequested) error {
	answer := api.ApprovalRequest{Decision: session.Allow, Actor: "the command line, unasked"}
	if !r.allowAll {
		discardTypedLines()
		r.view.ask("Allow " + request.Name + "? [y/N] ")
		line, err := readLine(ctx)
		if err != nil {
			return err
		}
		if answer.Actor = "the command line"; line != "y" && line != "yes" {
			answer.Decision = session.Deny
		}
	}
	err := r.client.Answer(ctx, r.sessionID, request.CallID, answer)
	// Somebody else was quicker, and the stream will show what they decided.
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status == http.StatusConflict {
		return nil
	}
	return err
}

func atTerminal() bool { return term.IsTerminal(int(os.Stdin.Fd())) }

// typedLines is read on a goroutine of its own, so that an interrupt is noticed at a prompt.
var typedLines = sync.OnceValue(func() <-chan string {
	lines := make(chan string)
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(os.Stdin); scanner.Scan(); {
			lines <- strings.ToLower(strings.TrimSpace(scanner.Text()))
		}
	}()
	return lines
})

// discardTypedLines keeps what was typed before a question from answering it.
func discardTypedLines() {
	for open := true; open; {
		select {
		case _, open = <-typedLines():
		case <-time.After(50 * time.Millisecond):
			return
		}
	}
}

func readLine(ctx context.Context) (string, error) {
	select {
	case line := <-typedLines():
		return line, nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
