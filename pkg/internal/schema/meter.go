package schema

import (
	"fmt"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// This file bounds the work of a check. No limit on the schema alone can: with a recursive oneOf, which real schemas
// have, the work may double at each level of the document.

const (
	// maxSteps also bounds memory, since the library keeps an error for each step that fails.
	maxSteps = 1_000_000
	// Each error holds its path, so a step counts once more for each levelsPerStep in the document.
	levelsPerStep = 16
	// An error also lists the names that are missing.
	namesPerStep = 16
	// maxCheckTime is for the steps that are slow, such as a long enum or a pattern on a long text.
	maxCheckTime = 5 * time.Second
)

var errTooMuchWork = fmt.Errorf(
	"%w: that is over the limit of 1,000,000 steps or 5 seconds; "+
		"use a smaller or shallower value, or fewer anyOf and oneOf in the schema",
	ErrUncheckable,
)

// meter counts the work of one check at a time.
type meter struct {
	stepsLeft int
	// deadline is zero if only steps are counted.
	deadline time.Time
}

// attach makes a schema report each use. A format is the only hook that the library calls ahead of inner schemas.
func (m *meter) attach(n *node) {
	// A schema of the wrong type fails ahead of its own hook, so each is counted by the one that applies it.
	perValue := len(forSameValue(n)) + requiredNames(n)/namesPerStep
	perMember := 0
	if len(forMembers(n)) > 0 || n.AdditionalProperties != nil {
		perMember = 1 + len(n.PatternProperties)
	}
	hook := &jsonschema.Format{Validate: func(any) error { return nil }}
	if n.Format != nil {
		*hook = *n.Format
	}
	checkFormat := hook.Validate
	hook.Validate = func(value any) error {
		m.spend(perValue + perMember*membersIn(value))
		return checkFormat(value)
	}
	n.Format = hook
}

func requiredNames(n *node) int {
	count := len(n.Required)
	for _, names := range n.DependentRequired {
		count += len(names)
	}
	for _, dependency := range n.Dependencies {
		names, _ := dependency.([]string)
		count += len(names)
	}
	return count
}

func membersIn(value any) int {
	members, _ := value.(map[string]any)
	items, _ := value.([]any)
	return len(members) + len(items)
}

// spend panics at the limit, because the library has no other way to stop a check. validate recovers.
func (m *meter) spend(steps int) {
	m.stepsLeft -= steps
	if m.stepsLeft < 0 {
		panic(m)
	}
	m.checkTime()
}

func (m *meter) checkTime() {
	if !m.deadline.IsZero() && time.Until(m.deadline) < 0 {
		panic(m)
	}
}

// validate checks a value within the limits.
func (m *meter) validate(n *node, value any, isTimed bool) (err error) {
	*m = meter{stepsLeft: maxSteps / (1 + depthOf(value)/levelsPerStep)}
	if isTimed {
		m.deadline = time.Now().Add(maxCheckTime)
	}
	defer func() {
		switch stopped := recover(); stopped {
		case nil:
		case m:
			err = errTooMuchWork
		default:
			panic(stopped)
		}
	}()
	return n.Validate(value)
}
