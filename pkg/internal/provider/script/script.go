// Package script is the provider that answers from a script, with no model and no network.
package script

import (
	"context"
	"regexp"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Driver runs our own loop over a script.
type Driver struct {
	// StepsOf, if set, gives a turn's steps. If it gives none, they come from the provider's replies.
	StepsOf func(provider.Turn) []config.ScriptedStep
}

var _ provider.LoopDriver = Driver{}

// Run takes the turn's next step.
func (d Driver) Run(ctx context.Context, turn provider.Turn, host provider.LoopHost) (*provider.End, error) {
	step, err := d.next(turn, host)
	if err != nil {
		return nil, err
	}
	return (&loop.Driver{Model: model(step)}).Run(ctx, turn, host)
}

func (d Driver) next(turn provider.Turn, host provider.LoopHost) (_ config.ScriptedStep, err error) {
	if turn.Summary {
		return config.ScriptedStep{Say: "The conversation so far followed a script."}, nil
	}
	var steps []config.ScriptedStep
	if d.StepsOf != nil {
		steps = d.StepsOf(turn)
	}
	if steps == nil {
		steps, err = matching(turn, host)
	}
	if err != nil {
		return config.ScriptedStep{}, err
	}
	// An answer that is sent back, for not matching the output schema, is given again.
	return steps[min(turn.Step, len(steps)-1)], nil
}

func matching(turn provider.Turn, host provider.LoopHost) ([]config.ScriptedStep, error) {
	entries, err := host.History()
	if err != nil {
		return nil, err
	}
	var input string
	if i := slices.IndexFunc(entries, func(entry event.Entry) bool { return entry.TurnID == turn.ID }); i >= 0 {
		input = event.TextOf(entries[i].Content)
	}
	for _, reply := range turn.Agent.Provider.Script {
		if matches, _ := regexp.MatchString(reply.Match, input); matches {
			return reply.Steps, nil
		}
	}
	return nil, provider.Misconfigured("none of the script's replies matches the input; add one, or one with no match")
}

// model always gives the same answer.
type model config.ScriptedStep

func (m model) Call(_ context.Context, request loop.Request) (*loop.Reply, error) {
	reply := &loop.Reply{Tokens: &usage.Tokens{Input: new(int64(0)), Output: new(int64(0))}, IsFree: true}
	if m.Say != "" {
		request.Delta(0, m.Say)
		reply.Messages = []event.Message{{Text: m.Say}}
	}
	for _, call := range m.Calls {
		reply.Calls = append(
			reply.Calls,
			loop.Call{ID: request.CallID(""), Name: call.Name, Arguments: string(call.Arguments)},
		)
	}
	return reply, nil
}
