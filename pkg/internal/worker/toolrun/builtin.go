package toolrun

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// prepareBuiltin reads a call that the state machine runs itself, in the commit that starts it.
func (w Worker) prepareBuiltin(ctx context.Context, head session.Head, j *preparedCall) error {
	if j.call.Tool.Kind == config.TimerTool {
		var mistake error
		j.start.Builtin, mistake = readTimerCall(j.call.Arguments)
		if mistake != nil {
			j.start.Instead = new(event.NotRun(mistake.Error()))
		}
		return nil
	}
	caller, err := w.Agents.Pinned(ctx, head.Active.Pin.Hash)
	if err == nil {
		j.start.Builtin = session.AgentCall{Agent: j.call.Tool.Agent, Budget: caller.Budget}
	}
	return err
}

func readTimerCall(arguments json.RawMessage) (session.Builtin, error) {
	var given struct{ After, At, Note, Cancel string }
	if err := json.Unmarshal(arguments, &given); err != nil {
		return nil, err
	}
	timer := session.TimerCall{Cancel: given.Cancel, Note: given.Note}
	var err error
	switch {
	case given.Cancel != "" && given.After+given.At == "":
		return timer, nil
	case given.Cancel != "" || (given.After == "") == (given.At == ""):
		return nil, errors.New("give exactly one of after, at and cancel")
	case given.After != "":
		timer.After, err = config.ParseDuration(strings.ReplaceAll(given.After, " ", ""))
	default:
		timer.At, err = time.Parse(time.RFC3339, given.At)
		timer.At = timer.At.UTC().Truncate(time.Millisecond)
	}
	if err != nil {
		return nil, errors.New("write after as in 45m, 3h or 2d, or at as in 2030-01-31T09:00:00+01:00")
	}
	return timer, nil
}
