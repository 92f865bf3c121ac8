package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/client"
)

// turnRun sends one turn, shows it, and answers its approvals.
type turnRun struct {
	client    *client.Client
	sessionID string
	user      string
	view      *view
	// context and files go with the prompt.
	context string
	files   []client.Part

	allowAll, interactive bool
	// quiet leaves out the turn's id.
	quiet bool
	// disposable means that the session is thrown away afterwards.
	disposable bool
	// usageTimeout is how long to stay, after the turn has ended, for usage that is pending.
	usageTimeout time.Duration
}

// run returns the turn once it has ended, or once it needs an answer that cannot be asked for.
func (r turnRun) run(ctx context.Context, agent, prompt string) (client.Turn, error) {
	if strings.TrimSpace(prompt) == "" {
		return client.Turn{}, usageError("the prompt is empty; write some text")
	}
	turn, err := r.client.Send(
		ctx,
		r.sessionID,
		client.TurnRequest{
			Agent: agent, User: r.user, Input: append(client.Text(prompt), r.files...), Context: r.context, Stream: true,
		},
	)
	if err != nil {
		return turn, err
	}
	if !r.quiet {
		r.view.status("session", "%s, %s", r.sessionID, turn.ID)
	}
	return r.show(ctx, turn)
}

func (r turnRun) show(ctx context.Context, turn client.Turn) (client.Turn, error) {
	stop := r.view.showWaiting(ctx, func(ctx context.Context) string { return r.whySlow(ctx, turn) })
	err := r.follow(ctx, turn)
	stop()
	if ctx.Err() != nil && r.disposable {
		return turn, errors.New("interrupted; the session is thrown away once any running tool has ended")
	}
	if ctx.Err() != nil {
		return turn, fmt.Errorf("interrupted; that does not cancel turn %s of session %s", turn.ID, r.sessionID)
	}
	if err == nil {
		turn, err = r.client.Turn(ctx, r.sessionID, turn.ID)
	}
	switch {
	case err != nil:
		return turn, err
	case r.disposable && !turn.Status.Ended():
		return turn, r.cancelUnanswerable(ctx, turn)
	case turn.Status.Ended():
		return r.awaitUsage(ctx, turn), nil
	}
	return turn, nil
}

const (
	yesUsage  = "allow every call that needs one approval, and is not past a limit"
	userUsage = "the end user whom a new session is for"
)

// longSilence is well past the lag of a turn's LastHeardAt.
const longSilence = 30 * time.Second

func (r turnRun) whySlow(ctx context.Context, turn client.Turn) string {
	turn, err := r.client.Turn(ctx, r.sessionID, turn.ID)
	switch {
	case err != nil && ctx.Err() == nil:
		return "the server does not answer"
	case turn.LastError != nil:
		return "trying again after: " + turn.LastError.Message
	case turn.NextAttemptAt != nil:
		return "for the provider's rate limit"
	case turn.Status == client.Queued:
		return r.whyQueued(ctx)
	case turn.LastHeardAt != nil && time.Since(*turn.LastHeardAt) > longSilence:
		return "the provider was last heard at " + turn.LastHeardAt.Local().Format(time.TimeOnly)
	}
	return ""
}

func (r turnRun) whyQueued(ctx context.Context) string {
	if session, err := r.client.Session(ctx, r.sessionID); err == nil && session.Status == client.Waiting {
		return "an earlier turn of this session waits for an answer; see turnbook approvals"
	}
	return "the turn has not started"
}

// awaitUsage waits for a turn's pending usage. A local server would otherwise stop before the usage arrived.
func (r turnRun) awaitUsage(ctx context.Context, turn client.Turn) client.Turn {
	deadline := time.Now().Add(r.usageTimeout)
	for turn.Usage.Status == "pending" && time.Now().Before(deadline) {
		latest, err := r.client.Turn(ctx, r.sessionID, turn.ID)
		if err != nil {
			break
		}
		turn = latest
		time.Sleep(100 * time.Millisecond)
	}
	if r.view.usagePending && turn.Usage.Status != "pending" {
		r.view.status("usage", "%s", describeUsage(turn.Usage))
	}
	return turn
}

// cancelUnanswerable cancels a turn that waits for an answer that nobody can give. It then waits for the usage, which
// gives the cancellation time to reach the provider.
func (r turnRun) cancelUnanswerable(ctx context.Context, turn client.Turn) error {
	turn, err := r.client.Cancel(ctx, r.sessionID, turn.ID)
	r.awaitUsage(ctx, turn)
	if err != nil {
		return err
	}
	return exitError{errors.New("the turn needed an answer that cannot be given here, so it was cancelled; " +
		"use a terminal or --yes for an approval, and turnbook serve for a client's result"), exitWaiting}
}

func (r turnRun) follow(ctx context.Context, turn client.Turn) error {
	for update, err := range r.client.FollowTurn(ctx, turn) {
		if err != nil {
			return err
		}
		r.view.update(update)
		var call client.Call
		needsAnswer := slices.Contains(
			[]string{"approval.requested", "result.requested", "resolution.requested"},
			update.Type,
		)
		if !needsAnswer || json.Unmarshal(update.Data, &call) != nil {
			continue
		}
		// The call may have been answered since, elsewhere or before this chat.
		now, err := r.client.Turn(ctx, r.sessionID, turn.ID)
		i := slices.IndexFunc(now.Pending, func(pending client.Call) bool { return pending.ID == call.ID })
		switch {
		case err != nil:
			return err
		case i < 0, now.Pending[i].Kind == "result" && now.Pending[i].Runner != "client":
		// It has been answered, or an async tool will answer it. Keep following.
		case now.Pending[i].Kind != "approval" || !r.allowAll && !r.interactive:
			return nil
		// --yes is a standing answer, and none may stand in for a person here.
		case r.allowAll && (now.Pending[i].OverLimit != "" || now.Pending[i].Approvers > 1):
			return nil
		default:
			if err := r.answer(ctx, now.Pending[i]); errors.Is(err, io.EOF) || errors.Is(err, errNeedsOthers) {
				return nil
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

var errNeedsOthers = errors.New("the call waits for other approvers")

func (r turnRun) answer(ctx context.Context, call client.Call) error {
	answer := call.Answer(client.Allow)
	answer.Actor = actor + ", unasked"
	if !r.allowAll {
		if discardTypedLines() {
			r.view.status("not sent", "what was typed before this question")
		}
		r.view.ask("  Allow " + oneLine(call.Name+" "+string(call.Arguments)) + "? [y/N/always] ")
		line, err := readLine(ctx)
		r.view.answered()
		if err != nil {
			return err
		}
		line = strings.ToLower(line)
		answer.Actor = actor
		answer.Remember = line == "always"
		if line != "y" && line != "yes" && !answer.Remember {
			answer.Decision = client.Deny
		}
	}
	resolved, err := r.client.Answer(ctx, r.sessionID, call.ID, answer)
	if resolved.VotesNeeded > 0 {
		return errNeedsOthers
	}
	// Somebody else was quicker, and the stream will show what they decided.
	if refused, fromServer := errors.AsType[*client.Error](err); fromServer && refused.Status == http.StatusConflict {
		r.view.status("not sent", "that call had been answered elsewhere")
		return nil
	}
	return err
}
