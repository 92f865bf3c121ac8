package session

import (
	"encoding/json"
	"time"
)

// Mode says who runs a turn's loop of model calls and tool calls.
type Mode int

// The modes.
const (
	// OwnLoop is Turnbook's own loop, which makes one model call at a time.
	OwnLoop Mode = iota
	// Hosted is a provider's loop, in a provider session that outlives our workers.
	Hosted
	// Child is a child process that can be stopped while the turn waits, and resumed by another worker.
	Child
	// ResidentChild is a child process that cannot be resumed in a turn. Its worker stays until the turn ends.
	ResidentChild
)

// IsChild reports whether a child process runs the loop.
func (m Mode) IsChild() bool { return m == Child || m == ResidentChild }

// CoarseMode is what is stored of a mode outside a Pin: only whether it is a child's.
type CoarseMode bool

// Coarse drops what a CoarseMode cannot hold.
func (m Mode) Coarse() CoarseMode { return CoarseMode(m.IsChild()) }

// IsChild reports whether a child process runs the loop.
func (m CoarseMode) IsChild() bool { return bool(m) }

// Pin is what the state machine needs of the agent definition that a turn runs under.
type Pin struct {
	// Hash is the key of the stored definition.
	Hash            string        `json:"hash"`
	Model           string        `json:"model,omitzero"`
	Mode            Mode          `json:"-"`
	MaxSteps        int           `json:"max_steps"`
	ApprovalTimeout time.Duration `json:"approval_timeout"`
}

// storedPin is a Pin in format 1, which spells the mode as three flags.
type storedPin struct {
	pinFields
	Hosted   bool `json:"hosted,omitzero"`
	Child    bool `json:"child,omitzero"`
	Resident bool `json:"resident,omitzero"`
}

// pinFields is a Pin without its JSON methods.
type pinFields Pin

// MarshalJSON writes format 1.
func (p Pin) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedPin{
		pinFields: pinFields(p),
		Hosted:    p.Mode == Hosted,
		Child:     p.Mode.IsChild(),
		Resident:  p.Mode == ResidentChild,
	})
}

// UnmarshalJSON reads format 1.
func (p *Pin) UnmarshalJSON(data []byte) error {
	var stored storedPin
	err := json.Unmarshal(data, &stored)
	*p = Pin(stored.pinFields)
	switch {
	case stored.Resident:
		p.Mode = ResidentChild
	case stored.Child:
		p.Mode = Child
	case stored.Hosted:
		p.Mode = Hosted
	}
	return err
}
