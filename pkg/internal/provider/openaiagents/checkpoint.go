package openaiagents

import (
	"encoding/json"
	"fmt"
	"regexp"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/provider"
)

const (
	// listLag is how long a new session may take to show in a listing.
	listLag = 10 * time.Second
	// turnLag is how long accepted input may take to become a turn. Four seconds has been seen.
	turnLag = 30 * time.Second
)

// checkpoint is all that the driver remembers between workers.
type checkpoint struct {
	Session string `json:"session,omitzero"`
	// For is our turn, to which the fields below belong.
	For string `json:"for"`
	// SendBy is set ahead of sending the input: the request is over by then, one way or the other.
	SendBy time.Time `json:"send_by,omitzero"`
	// CreateKey is the metadata value that marks the session, if the input went out with its create.
	CreateKey string `json:"create_key,omitzero"`
	// Accepted means that OpenAI acknowledged the input.
	Accepted bool `json:"accepted,omitzero"`
	// Prior is OpenAI's last turn before the input, and Turn the one that the input started.
	Prior string `json:"prior,omitzero"`
	Turn  string `json:"turn,omitzero"`
}

func parseCheckpoint(saved json.RawMessage) (at checkpoint, err error) {
	if saved != nil {
		if err = json.Unmarshal(saved, &at); err != nil {
			err = fmt.Errorf("read the checkpoint: %w", err)
		}
	}
	return at, err
}

func (at *checkpoint) sent() bool { return !at.SendBy.IsZero() }

// overdue reports whether the session or turn that the input should have made would be visible by now.
func (at *checkpoint) overdue() bool {
	lag := turnLag
	if at.Session == "" {
		lag = listLag
	}
	return time.Now().After(at.SendBy.Add(lag))
}

var plainID = regexp.MustCompile(`^[A-Za-z0-9_-]{1,256}$`)

// adoptID keeps an id of OpenAI's. Ids go into request paths, so only plain ones are taken.
func adoptID(into *string, id string) error {
	if !plainID.MatchString(id) {
		return provider.Final("the provider sent an id that is not plain text; check the provider's base_url")
	}
	*into = id
	return nil
}
