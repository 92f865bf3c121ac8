package session

import (
	"crypto/rand"
	"regexp"
	"strconv"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/ids"
)

// NewOwner returns a random name for a lease's holder. After a lost reply, a worker can tell by it whether its claim
// won.
func NewOwner() string { return rand.Text()[:12] }

// TurnID derives a turn's id from its idempotency key, so that a repeated request finds the turn it made.
func TurnID(ref Ref, idempotencyKey string) string {
	return "turn_" + ids.Digest(ref.Tenant, ref.ID, idempotencyKey)
}

// callID embeds the sequence number of the call's request, so that a finished call is found without an index.
func callID(turnID string, seq int64) string {
	number := strconv.FormatInt(seq, 10)
	return "call_" + number + "_" + ids.Digest(turnID, number)[:16]
}

const childPrefix = "child_"

// ChildSessionID is the id of the session that answers a call to another agent.
func (h Head) ChildSessionID(callID string) string {
	return childPrefix + ids.Digest(h.Ref.Tenant, h.Ref.ID, strconv.Itoa(h.Incarnation), callID)
}

// callID also embeds a child session's id, so that its calls can be answered through any session above it.
func (h Head) callID(seq int64) string {
	if h.Parent == nil {
		return callID(h.Active.ID, seq)
	}
	return "call_" + strconv.FormatInt(seq, 10) + "_" + strings.TrimPrefix(h.Ref.ID, childPrefix)
}

var childCallID = regexp.MustCompile(`^call_\d+_([0-9a-z]{24})$`)

// ChildSessionOf returns the child session that a call with this id would be in, or "".
func ChildSessionOf(callID string) string {
	if match := childCallID.FindStringSubmatch(callID); match != nil {
		return childPrefix + match[1]
	}
	return ""
}

// CallSeq returns where in the ledger a call with this id would have been requested, or 0.
func CallSeq(callID string) int64 {
	number, _, _ := strings.Cut(strings.TrimPrefix(callID, "call_"), "_")
	seq, err := strconv.ParseInt(number, 10, 64)
	if err != nil || seq < 0 {
		return 0
	}
	return seq
}
