package openaiagents

import (
	"time"

	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// turnLag is how long accepted input may take to become a turn. Four seconds has been seen.
const turnLag = 3 * time.Minute

// checkpoint is all that the driver remembers between workers.
type checkpoint struct {
	Session string `json:"session,omitzero"`
	// For is our turn, to which the fields below belong.
	For string `json:"for"`
	provider.Sent
	// CreateKey is the metadata value that marks the session, if the input went out with its create.
	CreateKey string `json:"create_key,omitzero"`
	// Prior is OpenAI's last turn before the input, and Turn the one that the input started.
	Prior string `json:"prior,omitzero"`
	Turn  string `json:"turn,omitzero"`
}

// overdue reports whether the session or turn that the input should have made ought to be visible by now.
func (at *checkpoint) overdue() bool {
	if at.Session == "" {
		return at.Overdue(provider.ListLag)
	}
	return at.Overdue(turnLag)
}
