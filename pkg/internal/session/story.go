package session

import (
	"bytes"
	"encoding/json"
)

// CallStory is what the ledger says of one call. It is zero if there is no such call.
type CallStory struct {
	TurnID      string
	Requested   ToolRequested
	Resolved    ApprovalResolved
	TokenHashes []string
	// Doubted means that a person was asked how it ended.
	Doubted  bool
	Finished ToolFinished
	Late     *LateResult
}

// LastWord is the best that is known of how a finished call ended.
func (s CallStory) LastWord() Result {
	if s.Late != nil {
		return s.Late.Result
	}
	return s.Finished.Result
}

// MayHaveLateResult reports whether the call ended without the tool's own word.
func (s CallStory) MayHaveLateResult() bool {
	return s.Finished.DuplicateOf == "" && (s.Finished.Outcome == OutcomeUnknown || s.Doubted && !s.Finished.isTool())
}

// Add notes an event, if that is about the call.
func (s *CallStory) Add(callID string, event Event) error {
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
	switch s.TurnID = event.TurnID; data := data.(type) {
	case ToolRequested:
		s.Requested = data
	case ApprovalResolved:
		s.Resolved = data
	case ToolStarted:
		s.TokenHashes = append(s.TokenHashes, data.TokenHash)
	case ResolutionRequested:
		s.Doubted = true
	case ToolFinished:
		s.Finished = data
	case LateResult:
		s.Late = &data
	}
	return err
}
