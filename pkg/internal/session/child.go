package session

import (
	"encoding/json"
	"maps"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
)

// ChildState points to the events in which the child last described itself, and holds the options that callers have
// set.
type ChildState struct {
	// StartedSeq and OptionsSeq are the latest agent.started and agent.config_options events.
	StartedSeq int64 `json:"started_seq,omitzero"`
	OptionsSeq int64 `json:"options_seq,omitzero"`
	// Settings are the values chosen for its config options, as of the event SettingsSeq. The map is replaced, never
	// edited.
	Settings    map[string]json.RawMessage `json:"settings,omitempty"`
	SettingsSeq int64                      `json:"settings_seq,omitzero"`
	// UnloadedSeq is the latest agent.unloaded event. A child that was started before it is not used again.
	UnloadedSeq int64 `json:"unloaded_seq,omitzero"`
}

// Revision changes whenever the config options may have.
func (s ChildState) Revision() int64 { return max(s.OptionsSeq, s.SettingsSeq) }

func (s *ChildState) track(payload event.Payload, seq int64) {
	switch payload.(type) {
	case event.AgentStarted:
		s.StartedSeq = seq
	case event.AgentConfigOptions:
		s.OptionsSeq = seq
	}
}

// Configure chooses values for config options, from the next turn on.
type Configure struct {
	Key      string
	Revision int64
	Values   map[string]json.RawMessage
}

func (in Configure) apply(c *change) error {
	if c.LastEdit == in.Key {
		return nil
	}
	if present := c.Child.Revision(); in.Revision != present {
		return apierr.New(
			apierr.Conflict,
			"revision_conflict",
			"the options have changed, and are at revision %d; read them again",
			present,
		)
	}
	settings := map[string]json.RawMessage{}
	maps.Copy(settings, c.Child.Settings)
	maps.Copy(settings, in.Values)
	c.LastEdit, c.Child.Settings, c.Child.SettingsSeq = in.Key, settings, c.emit(
		"",
		event.AgentConfigured{Values: in.Values},
	)
	return nil
}

// UnloadItem is the Item of the wake-up that ends a session's idle child.
const UnloadItem = "unload"

// Unload ends the session's child between turns.
type Unload struct{}

func (Unload) apply(c *change) error {
	if err := c.checkIdle(); err != nil {
		return err
	}
	if c.Child.UnloadedSeq < c.Child.StartedSeq {
		c.Child.UnloadedSeq = c.emit("", event.AgentUnloaded{})
		c.wakes = append(c.wakes, Wake{Worker: ChildWorker, Ref: c.Ref, Item: UnloadItem})
	}
	return nil
}

// loseChild fails a turn whose worker died after it sent the prompt. A resident child dies with its worker, and cannot
// be resumed.
func (c *change) loseChild() error {
	c.emit(c.Active.ID, event.AgentExited{Reason: "its worker was lost"})
	return c.fail(
		event.Failure{
			Code:    event.CodeAgentExited,
			Message: "the worker that held the agent was lost; the prompt is not sent again, since it may have had effects",
		},
		"",
	)
}
