package loop

import (
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
)

// This file lists what a recovery may leave out. Each function gives the sets to try, in order, and none that would
// change nothing.

// maxSingleSuspects is how many messages and results are left out one at a time, before they all are.
const maxSingleSuspects = 8

// plainerForms keep every word of the conversation. A content filter minds none of them but the attachments.
func (s *step) plainerForms(filtered bool) [][]event.Omission {
	newAttachments := s.withoutAttachments(history.LastAnswer(s.entries))
	allAttachments := s.withoutAttachments(0)
	if filtered {
		return distinct(slices.Concat(newAttachments, allAttachments))
	}
	sets := slices.Concat(
		s.withoutOutputSchema(),
		newAttachments,
		s.withoutReasoning(),
		allAttachments,
		distinct([][]event.Omission{allForms(s.entries)}),
		s.withoutToolSchemas(),
	)
	// The last set is all of them at once, for a server that minds more than one.
	together := slices.Concat(slices.Concat(s.withoutOutputSchema(), allAttachments, s.withoutToolSchemas())...)
	together = slices.Concat(together, allForms(s.entries), slices.Concat(s.withoutReasoning()...))
	return distinct(append(sets, together))
}

func (s *step) withoutOutputSchema() [][]event.Omission {
	if s.content(s.entries, nil).OutputSchema == nil {
		return nil
	}
	return [][]event.Omission{{history.OmissionAt(s.entries, s.inputIndex(s.entries), event.OmitOutputSchema)}}
}

func (s *step) withoutToolSchemas() [][]event.Omission {
	hasMCP := slices.ContainsFunc(s.turn.Agent.Tools, func(tool config.Tool) bool { return tool.Kind == config.MCPTool })
	if !hasMCP || slices.Contains(s.inputIn(s.entries).Omitted, event.OmitToolSchemas) {
		return nil
	}
	return [][]event.Omission{{history.OmissionAt(s.entries, s.inputIndex(s.entries), event.OmitToolSchemas)}}
}

func (s *step) withoutReasoning() [][]event.Omission {
	hasRaw := func(message Message) bool { return message.Raw != nil || message.Stale != nil }
	if !slices.ContainsFunc(s.messages(s.entries, true), hasRaw) {
		return nil
	}
	return [][]event.Omission{{{What: event.OmitReasoning}}}
}

// withoutAttachments covers the messages from an index on, but not the turn's own input.
func (s *step) withoutAttachments(from int) [][]event.Omission {
	var omissions []event.Omission
	for i := max(from, 0); i < len(s.entries); i++ {
		entry := s.entries[i]
		omission := history.OmissionAt(s.entries, i, event.OmitAttachments)
		if entry.TurnID != s.turn.ID && hasAttachments(entry.Content) {
			omissions = append(omissions, omission)
		}
		for _, call := range entry.Calls {
			omission.CallID = call.CallID
			if hasAttachments(call.Attachments) {
				omissions = append(omissions, omission)
			}
		}
	}
	return distinct([][]event.Omission{omissions})
}

func hasAttachments(parts []event.Part) bool {
	return slices.ContainsFunc(parts, func(part event.Part) bool { return part.Type != event.TextPart })
}

// allForms names each message that has calls, and each user's message that does not follow a plain answer.
func allForms(entries []event.Entry) (omissions []event.Omission) {
	for i, entry := range entries {
		outOfTurn := i > 0 && entry.Role == event.UserRole &&
			(entries[i-1].Role == event.UserRole || len(entries[i-1].Calls) > 0)
		if (len(entry.Calls) > 0 || outOfTurn) && !slices.Contains(entry.Omitted, event.OmitForm) {
			omissions = append(omissions, history.OmissionAt(entries, i, event.OmitForm))
		}
	}
	return omissions
}

// withoutSuspects leaves out what came since the last answer: each alone, then all, and then the answer as well. The
// oldest goes first, since the refusals began with it.
func (s *step) withoutSuspects() [][]event.Omission {
	suspects := history.Suspects(s.entries, s.turn.ID)
	all := slices.Concat(suspects...)
	sets := append(slices.Clip(suspects[:min(len(suspects), maxSingleSuspects)]), all)
	if last := history.LastAnswer(s.entries); last >= 0 && !slices.Contains(s.entries[last].Omitted, event.OmitContent) {
		sets = append(sets, append(slices.Clip(all), history.OmissionAt(s.entries, last, event.OmitContent)))
	}
	return distinct(sets)
}

// sparingSignatures also leaves the reasoning out if the omissions change what its signatures cover.
func (s *step) sparingSignatures(omissions []event.Omission) []event.Omission {
	last := history.LastAnswer(s.entries)
	spoils := func(omission event.Omission) bool {
		i, found := history.Locate(s.entries, omission)
		isEarlier := i < last || i == last && omission.CallID == ""
		return omission.What == event.OmitToolSchemas || found && isEarlier && omission.What != event.OmitOutputSchema
	}
	if dropsReasoning(omissions) || !slices.ContainsFunc(omissions, spoils) {
		return omissions
	}
	return slices.Concat(omissions, slices.Concat(s.withoutReasoning()...))
}

// distinct drops the sets that are empty or repeated.
func distinct(sets [][]event.Omission) (kept [][]event.Omission) {
	for _, set := range sets {
		isRepeat := slices.ContainsFunc(kept, func(earlier []event.Omission) bool { return slices.Equal(earlier, set) })
		if len(set) > 0 && !isRepeat {
			kept = append(kept, set)
		}
	}
	return kept
}
