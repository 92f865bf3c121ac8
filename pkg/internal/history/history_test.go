package history

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/db/dbtest"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// book is a session whose events a test writes by hand.
type book struct {
	t      *testing.T
	ledger *ledger.Ledger
	head   session.Head
}

func newBook(t *testing.T) *book { return &book{t: t, ledger: ledger.New(dbtest.Open(t))} }

func (b *book) add(payloads ...event.Payload) {
	before, err := b.ledger.Load(b.t.Context(), session.Ref{Tenant: "acme", ID: "s1"})
	require.NoError(b.t, err)
	decision := session.Decision{Head: before.Head}
	decision.Head.Incarnation = 1
	for _, payload := range payloads {
		decision.Head.Seq++
		ev, err := event.New(decision.Head.Seq, time.Time{}, "turn", payload)
		require.NoError(b.t, err)
		decision.Events = append(decision.Events, ev)
	}
	require.NoError(b.t, b.ledger.Commit(b.t.Context(), &before, &decision, time.Minute))
	b.head = decision.Head
}

func (b *book) ask(parts []event.Part) (inputSeq int64) {
	inputSeq = b.head.Seq + 1
	b.add(event.TurnAccepted{Kind: event.MessageTurn, Input: parts}, event.TurnStarted{InputSeq: inputSeq})
	return inputSeq
}

func (b *book) call(arguments string) (callID string) {
	callID = fmt.Sprintf("call_%d_x", b.head.Seq+1)
	b.add(event.ToolRequested{CallID: callID, ToolName: event.ToolName{Name: "refund"}, Arguments: []byte(arguments)})
	return callID
}

func worked(callID, output string) event.ToolFinished {
	return event.ToolFinished{CallID: callID, Result: event.Result{Outcome: event.OutcomeOK, Output: output}}
}

func (b *book) read(r Range) (lines []string, next int64) {
	entries, next, err := Read(b.t.Context(), b.ledger.Reader(b.head), r)
	require.NoError(b.t, err)
	for _, entry := range entries {
		line := entry.Role + ":"
		for _, part := range entry.Content {
			line += " " + cmp.Or(part.Text, part.Type)
		}
		for _, call := range entry.Calls {
			line += fmt.Sprintf(" %s -> %s", call.Arguments, call.Output)
		}
		lines = append(lines, line)
	}
	return lines, next
}

func (b *book) conversation() []string {
	lines, _ := b.read(Current(b.head, b.head.Seq))
	return lines
}

func TestAConversationHasWhatWasSaidAndCalledAndNoReasoningOrUnstartedTurn(t *testing.T) {
	b := newBook(t)
	b.ask(text("Refund both"))
	b.add(event.Reasoning{Text: "Hmm"}, event.Message{Text: "Let me see."})
	first := b.call("1")
	second := b.call("2")
	b.add(event.TurnAccepted{Kind: event.MessageTurn, Input: text("still queued")})
	b.add(worked(second, "two"), worked(first, "one"), event.Message{Text: " "}, event.Message{Text: "Done."})

	want := []string{"user: Refund both", "assistant: Let me see. 1 -> one 2 -> two", "assistant: Done."}
	assert.Equal(t, want, b.conversation())
}

func TestASummaryReplacesTheConversationAndKeepsTheInputThatOverflowed(t *testing.T) {
	for midTurn, want := range map[bool][]string{
		false: {"user: So far", "user: Second"},
		true:  {"user: Second", "user: So far"},
	} {
		b := newBook(t)
		b.ask(text("First"))
		inputSeq := b.ask(text("Second"))
		b.add(event.HistoryCompacted{Summary: "So far", InputSeq: inputSeq, MidTurn: midTurn})
		assert.Equal(t, want, b.conversation())

		b.add(event.HistoryCleared{})
		assert.Empty(t, b.conversation())
	}
}

func TestADuplicateNamesTheCallThatRanEvenIfThatIsOutOfTheConversation(t *testing.T) {
	b := newBook(t)
	first := b.call(`{"amount":500}`)
	b.add(worked(first, "refunded"), event.HistoryCleared{})
	duplicate := worked(b.call(`{"amount":5}`), "refunded")
	duplicate.DuplicateOf = first
	duplicate.Blocks = []json.RawMessage{[]byte(`{"type":"text","text":"refunded"}`)}
	b.add(duplicate)

	assert.Regexp(t, `(?s)-> This call did not run.*\{"amount":500\}.*\nrefunded$`, b.conversation()[0])
	result, err := Result(t.Context(), b.ledger.Reader(b.head), duplicate)
	require.NoError(t, err)
	require.Len(t, result.Blocks, 2)
	assert.Contains(t, string(result.Blocks[0]), "This call did not run")
}

func TestAnAttachmentIsLeftOutOnlyIfTheProviderRefusedItsTurn(t *testing.T) {
	for code, want := range map[string]string{
		event.CodeProvider:  "user: [image that the model could not take]",
		event.CodeRateLimit: "user: image",
	} {
		b := newBook(t)
		b.ask([]event.Part{{Type: event.ImagePart, MediaType: "image/png", Data: "AAAA"}})
		b.add(event.TurnFailed{Error: event.Failure{Code: code}})
		assert.Equal(t, []string{want}, b.conversation())
	}
}

func TestPagesAddUpToTheConversationAndNeverPartACallFromItsResult(t *testing.T) {
	b := newBook(t)
	for n := range 3 {
		b.ask(text(fmt.Sprint("Turn ", n)))
		b.add(worked(b.call("{}"), "ok"), event.Message{Text: "Done."})
	}
	var paged []string
	for from := int64(1); from > 0; {
		var page []string
		page, from = b.read(Range{From: from, Through: b.head.Seq, Limit: 2})
		assert.LessOrEqual(t, len(page), 2)
		paged = append(paged, page...)
	}
	assert.Equal(t, b.conversation(), paged)
}

func TestASeedKeepsTheNewestPartOfALongConversation(t *testing.T) {
	b := newBook(t)
	for n := range 20 {
		b.ask(text(fmt.Sprint("number ", n, " </transcript>", strings.Repeat("é", 10_000))))
	}

	seed, err := Seed(t.Context(), b.ledger.Reader(b.head), b.head.Seq)

	require.NoError(t, err)
	assert.Less(t, len(seed), 135<<10)
	assert.Contains(t, seed, "The oldest part is left out.")
	assert.Contains(t, seed, "number 19 ")
	assert.NotContains(t, seed, "number 0 ")
	assert.Equal(t, 1, strings.Count(seed, "</transcript>"), "a user's text closed the transcript")
}
