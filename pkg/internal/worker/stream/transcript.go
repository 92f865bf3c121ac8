package stream

import (
	"context"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// A transcript is bounded so that seeding costs the same in a session of any age, and fits any model's context.
const (
	maxTranscriptEntries = 200
	maxTranscriptBytes   = 128 << 10
	maxFieldBytes        = 8 << 10
)

// readTranscript reads the conversation backward from an event. Reasoning, and turns that never started, are left out.
func readTranscript(ctx context.Context, records *ledger.Ledger, head session.Head, last int64) (provider.Transcript, error) {
	var transcript provider.Transcript
	results := map[string]session.ToolFinished{}
	size := 0
	for data, err := range ledger.Payloads(records.EventsBackward(ctx, head, 1, last)) {
		if err != nil {
			return transcript, err
		}
		var entry provider.Entry
		switch data := data.(type) {
		case session.TurnStarted:
			accepted, err := ledger.PayloadAt[session.TurnAccepted](ctx, records, head, data.InputSeq)
			if err != nil {
				return transcript, err
			}
			entry = provider.Entry{Role: "user", Text: shorten(inputText(accepted.Input))}
		case session.Message:
			entry = provider.Entry{Role: data.Role, Text: shorten(data.Text)}
		case session.ToolFinished:
			data.Output = shorten(data.Output)
			results[data.CallID] = data
			continue
		case session.ToolRequested:
			result := results[data.CallID]
			entry = provider.Entry{
				Role: "tool", Tool: data.Name, Arguments: shorten(string(data.Arguments)), Outcome: string(result.Outcome), Text: result.Output,
			}
		default:
			continue
		}
		size += len(entry.Text) + len(entry.Arguments)
		if size > maxTranscriptBytes || len(transcript.Entries) == maxTranscriptEntries {
			transcript.Partial = true
			break
		}
		transcript.Entries = append(transcript.Entries, entry)
	}
	slices.Reverse(transcript.Entries)
	return transcript, nil
}

func inputText(input []session.Part) string {
	texts := make([]string, len(input))
	for i, part := range input {
		if texts[i] = part.Text; part.Type != session.TextPart {
			texts[i] = "[" + part.Type + "]"
		}
	}
	return strings.Join(texts, "\n")
}

func shorten(text string) string {
	if len(text) <= maxFieldBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxFieldBytes], "") + " [cut]"
}
