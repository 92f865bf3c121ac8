package session

import (
	"encoding/json"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
)

// Voter tells apart those who allow a call. It is zero if the call needs only one.
type Voter struct {
	// Root is the key that the operator made, from which the credential descends.
	Root string `json:"root,omitzero"`
	// Delegate is the person for whom a key with the scope delegate speaks.
	Delegate string `json:"delegate,omitzero"`
}

// mayBe is true for one root, unless both voters are delegates, and different ones.
func (v Voter) mayBe(other Voter) bool {
	return v.Root == other.Root && (v.Delegate == "" || other.Delegate == "" || v.Delegate == other.Delegate)
}

// Vote is one person's allow.
type Vote struct {
	Voter
	event.Author
}

// Approvals lists who has allowed the call as it now stands.
func (call *Call) Approvals() (authors []event.Author) {
	for _, vote := range call.Votes {
		authors = append(authors, vote.Author)
	}
	return authors
}

// VotesNeeded is how many more must allow a call that waits for approval.
func (call *Call) VotesNeeded() int { return max(call.Approvers, 1) - len(call.Votes) }

// approversUnder is how many votes the call needs, or 0 for one. An edit never lowers that.
func (call *Call) approversUnder(terms Terms) int {
	needed := terms.Approvers
	if call.OverLimit != "" {
		needed = max(needed, terms.ApproversPastLimit)
	}
	if call.EditedSeq > 0 {
		needed = max(needed, call.Approvers)
	}
	return needed
}

// ResolveApproval is a person's answer to an approval. If the approval has already expired, the call is denied instead.
type ResolveApproval struct {
	CallID   string
	Decision event.Verdict
	Reason   string
	Remember bool
	OptionID string
	event.Author

	// The rest matters only for an allow.
	Voter Voter
	// Key, if set, is the same when the answer is sent again. That must not pass for an answer to the next question.
	Key string
	// Terms are for the call's arguments, and Repeats is the call's, as the caller read them. If the call has asked again
	// since, the answer is refused with ErrStale.
	Terms   Terms
	Repeats int
	Edit    *Edit
}

// Edit is new arguments for a call, which have passed the schema and the rules.
type Edit struct {
	Arguments json.RawMessage
	Terms     Terms
	DedupeKey string
}

func (in ResolveApproval) apply(c *change) error {
	if call := c.Call(in.CallID); call == nil || call.State != AwaitingApproval {
		return ErrNotPending
	}
	c.expireCalls()
	call := c.Call(in.CallID)
	if call == nil {
		return nil
	}
	name := call.Name
	if in.Decision != event.Allow {
		c.resolve(call, in.resolution())
	} else if err := in.allow(c, call); err != nil {
		return err
	}
	if in.Remember {
		c.remember(name, Remembered{in.Decision, in.Author})
	}
	return nil
}

func (in ResolveApproval) resolution() event.ApprovalResolved {
	return event.ApprovalResolved{
		Decision: in.Decision,
		Cause:    event.CauseAnswered,
		Reason:   in.Reason,
		Remember: in.Remember,
		OptionID: in.OptionID,
		Author:   in.Author,
	}
}

func (in ResolveApproval) allow(c *change, call *Call) error {
	if in.Key != "" && in.Key == call.AnswerKey {
		return nil
	}
	if in.Repeats != call.Repeats {
		return ErrStale
	}
	call.Approvers = call.approversUnder(in.Terms)
	call.HasTerms = call.HasTerms || !in.Terms.IsZero()
	if call.HasTerms {
		call.AnswerKey = in.Key
	}
	if in.Edit != nil {
		if err := c.edit(call, *in.Edit, in.Author); err != nil {
			return err
		}
	}
	isNew := !slices.ContainsFunc(call.Votes, func(vote Vote) bool { return vote.mayBe(in.Voter) })
	if isNew {
		call.Votes = slices.Concat(call.Votes, []Vote{{in.Voter, in.Author}})
	}
	needed := call.VotesNeeded()
	if needed <= 0 {
		c.resolve(call, in.resolution())
		return nil
	}
	call.PersonOnly = true
	if in.Edit != nil {
		c.ask(call, CallRequest{Arguments: in.Edit.Arguments, Terms: in.Edit.Terms})
	}
	if isNew {
		c.emit(c.Active.ID, event.ApprovalVoted{CallID: call.ID, VotesNeeded: needed, Reason: in.Reason, Author: in.Author})
	}
	return nil
}

// edit replaces a call's arguments, and drops the votes on the old ones.
func (c *change) edit(call *Call, edit Edit, author event.Author) error {
	over, err := c.overLimits(edit.Terms.Limits)
	if err != nil {
		return err
	}
	if over.denies {
		return RefusedEdit("%s", over.reason)
	}
	// If the editor was told of no limit, StartCall asks again about one that the edit passes.
	if call.OverLimit != "" {
		call.OverLimit = over.reason
	}
	call.Repeats++
	call.Votes = nil
	call.DedupeKey = edit.DedupeKey
	call.EditedSeq = c.emit(c.Active.ID, event.ApprovalEdited{CallID: call.ID, Arguments: edit.Arguments, Author: author})
	call.Approvers = call.approversUnder(edit.Terms)
	return nil
}

// CodeEditRefused is the code of RefusedEdit.
const CodeEditRefused = "edit_refused"

// RefusedEdit turns an edit down.
func RefusedEdit(format string, args ...any) *apierr.Error {
	refusal := apierr.New(apierr.BadRequest, CodeEditRefused, format, args...)
	refusal.Message += "; the call still waits as it was"
	return refusal.WithField("arguments")
}
