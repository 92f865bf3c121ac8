package event

import (
	"bytes"
	"encoding/json"
)

// CallHistory is what the ledger says of one call. It is zero if there is no such call.
type CallHistory struct {
	TurnID      string
	Requested   ToolRequested
	Resolved    ApprovalResolved
	TokenHashes []string
	// PersonAsked means that a person was asked how it ended.
	PersonAsked bool
	Finished    ToolFinished
	Late        *LateResult
}

// LatestResult is the best that is known of how a finished call ended.
func (s CallHistory) LatestResult() Result {
	if s.Late != nil {
		return s.Late.Result
	}
	return s.Finished.Result
}

// MayHaveLateResult reports whether the call ended without the tool's own word.
func (s CallHistory) MayHaveLateResult() bool {
	return s.Finished.DuplicateOf == "" && (s.Finished.Outcome == OutcomeUnknown || s.PersonAsked && !s.Finished.IsTool())
}

// Add notes an event, if that is about the call.
func (s *CallHistory) Add(callID string, event Event) error {
	// Most events are about something else, and searching is far quicker than decoding.
	if !bytes.Contains(event.Data, []byte(`"`+callID+`"`)) {
		return nil
	}
	var about struct {
		CallID string `json:"call_id"`
	}
	if err := json.Unmarshal(event.Data, &about); err != nil || about.CallID != callID || callID == "" {
		return err
	}
	data, err := event.Payload()
	s.TurnID = event.TurnID
	switch data := data.(type) {
	case ToolRequested:
		s.Requested = data
	case ApprovalResolved:
		s.Resolved = data
	case ToolStarted:
		s.TokenHashes = append(s.TokenHashes, data.TokenHash)
	case ResolutionRequested:
		s.PersonAsked = true
	case ToolFinished:
		s.Finished = data
	case LateResult:
		s.Late = &data
	}
	return err
}
