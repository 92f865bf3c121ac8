package event

// Relayed marks an event that is about a child session, or about a session below that.
type Relayed struct {
	SessionID string `json:"session_id,omitempty" doc:"Set if this is about a child session, or one below that."`
}

func (r *Relayed) from(sessionID string) {
	if r.SessionID == "" {
		r.SessionID = sessionID
	}
}

// Relay returns a child session's event as its parent's ledger gets it. That gets only what someone outside may have to
// answer, and how approvals were answered. For any other event it is nil.
func Relay(data Payload, childID string) Payload {
	switch data := data.(type) {
	case ApprovalRequested:
		data.from(childID)
		return data
	case ApprovalVoted:
		data.from(childID)
		return data
	case ApprovalEdited:
		data.from(childID)
		return data
	case ApprovalResolved:
		data.from(childID)
		return data
	case ResultRequested:
		data.from(childID)
		return data
	case ResolutionRequested:
		data.from(childID)
		return data
	default:
		return nil
	}
}
