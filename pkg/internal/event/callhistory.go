package event

import (
	"bytes"
	"encoding/json"
)

// CallHistory is what the ledger says of one call. It is zero if there is no such call.
type CallHistory struct {
	TurnID    string
	Requested ToolRequested
	// Edited is the last edit, if there was one.
	Edited      *ApprovalEdited
	Resolved    ApprovalResolved
	TokenHashes []string
	// PersonAsked means that a person was asked how it ended.
	PersonAsked bool
	Finished    ToolFinished
	Late        *LateResult
}

// LatestRequest is the request with any edit applied.
func (h CallHistory) LatestRequest() ToolRequested {
	if h.Edited != nil {
		h.Requested.Arguments = h.Edited.Arguments
	}
	return h.Requested
}

// LatestResult is the best that is known of how a finished call ended.
func (h CallHistory) LatestResult() Result {
	if h.Late != nil {
		return h.Late.Result
	}
	return h.Finished.Result
}

// MayHaveLateResult reports whether the call finished without a result from the tool, so that one may still arrive.
func (h CallHistory) MayHaveLateResult() bool {
	isHearsay := h.PersonAsked && !h.Finished.IsTool() || h.Finished.KeyID == CheckKeyID
	return h.Finished.DuplicateOf == "" && (h.Finished.Outcome == OutcomeUnknown || isHearsay)
}

// Add takes in an event, if that is about the call.
func (h *CallHistory) Add(callID string, event Event) error {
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
	h.TurnID = event.TurnID
	switch data := data.(type) {
	case ToolRequested:
		h.Requested = data
	case ApprovalRequested:
		h.Resolved = ApprovalResolved{}
	case ApprovalEdited:
		h.Edited = &data
	case ApprovalResolved:
		h.Resolved = data
	case ToolStarted:
		h.TokenHashes = append(h.TokenHashes, data.TokenHash)
	case ResolutionRequested:
		h.PersonAsked = true
	case ToolFinished:
		h.Finished = data
	case LateResult:
		h.Late = &data
	}
	return err
}
