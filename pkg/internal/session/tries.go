package session

import (
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file has the exits after which the turn is tried again at once, in another way.

// Tries counts what an active turn has been through. The stream worker decides from it what to try next.
type Tries struct {
	// Fallback is the model that the turn is on: 0 for the agent's own, and then each of its fallbacks.
	Fallback int `json:"fallback,omitzero"`
	// Streak counts the errors since the model last answered.
	Streak Streak `json:"streak,omitzero"`
	// Corrections counts the answers that went back because they did not match the output schema.
	Corrections int `json:"corrections,omitzero"`
	// Reruns counts the times that a hosted or a child provider has had to start the turn again.
	Reruns int `json:"reruns,omitzero"`
	// Seeded means that the turn runs in a new provider session, which gets the conversation so far as its seed.
	Seeded bool `json:"seeded,omitzero"`
	// Unseeded means that the seed is left out.
	Unseeded bool `json:"unseeded,omitzero"`
}

// Streak counts retryable errors in a row.
type Streak struct {
	Failures int `json:"failures,omitzero"`
	// Silences are the failures in which the provider sent nothing for too long.
	Silences int `json:"silences,omitzero"`
	// Unexplained are the failures that are not known to pass, and the malformed tool calls.
	Unexplained int `json:"unexplained,omitzero"`
}

// startAfresh forgets the errors so far.
func (c *change) startAfresh() {
	c.Stream.resetRetries()
	c.Active.Streak = Streak{}
}

// FallBack moves the turn on to its agent's next model.
type FallBack struct{ event.ModelFellBack }

func (e FallBack) leave(c *change) error { //nolint:unparam // Exit sets the signature.
	if c.Active == nil {
		return nil
	}
	c.startAfresh()
	c.Active.Fallback++
	c.emit(c.Active.ID, e.ModelFellBack)
	return nil
}

// SendBack tells the model what was wrong with its answer, and lets it try again.
type SendBack struct {
	event.AnswerRejected
	// BadCall means that the answer had a malformed tool call. Otherwise it did not match the output schema.
	BadCall bool
	// Empty means that there was no answer. A child would keep that as an empty message, which some servers refuse.
	Empty   bool
	Reading usage.Reading
}

func (e SendBack) leave(c *change) error {
	if err := c.releaseBinding(e.Reading); err != nil || c.Active == nil {
		return err
	}
	c.Stream.resetRetries()
	c.emit(c.Active.ID, e.AnswerRejected)
	if e.BadCall {
		c.Active.Streak.Unexplained++
	} else {
		c.Active.Corrections++
	}
	if c.Active.Pin.Mode == OwnLoop {
		return nil
	}
	c.Active.Reruns++
	// A turn has one meter for each provider session, so a second hosted turn needs a session of its own.
	if c.Active.Pin.Mode == Hosted || e.Empty {
		return c.abandonBinding()
	}
	return nil
}

// Rerun starts the turn again in a new provider session, which is seeded without what the old one was refused for.
type Rerun struct {
	Reading  usage.Reading
	Unseeded bool
}

func (e Rerun) leave(c *change) error {
	if err := c.releaseBinding(e.Reading); err != nil || c.Active == nil {
		return err
	}
	c.startAfresh()
	c.Active.Reruns++
	c.Active.Unseeded = e.Unseeded
	return c.abandonBinding()
}
