package scenario

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/tool"
)

const (
	receipt = `[{"type":"text","text":"Your receipt"},{"type":"image","media_type":"image/png","data":"aGk="},` +
		`{"type":"document","media_type":"application/pdf","data":"cGRm"},` +
		`{"type":"document","media_type":"text/plain","data":"bm90ZXM="},` +
		`{"type":"image","media_type":"image/tiff","data":"aGk="}]`
	imageURL, pdfURL = "data:image/png;base64,aGk=", "data:application/pdf;base64,cGRm"
)

func TestAResultsImagesAndDocumentsReachTheModel(t *testing.T) {
	runTimed(t, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		w.shopAnswers(replying(200, receipt), replying(200, "hi", "Content-Type", "image/png"))
		w.finish(w.send("receipt"))
		told := only(w, w.lastPrompt().Results)
		assert.Regexp(w, `(?s)^Your receipt.*notes.*2 bytes of type "image/tiff", which a model cannot read`, told.Text)
		if w.kind == config.OpenAIAgents {
			assert.Equal(w, imageURL, told.Files)
		} else {
			assert.Equal(w, imageURL+" "+pdfURL, told.Files)
		}

		w.finish(w.send("photo"))
		assert.Equal(w, imageURL, only(w, w.lastPrompt().Results).Files)
		assert.Equal(w, imageURL, only(w, payloads[event.ToolFinished](w)[1].Attachments()).DataURL())
	})
}

func TestAModelThatRefusesAttachmentsGetsTheText(t *testing.T) {
	runTimed(t, calling(trackCall), agentsim.Quirks{TextOnly: true}, func(w *world) {
		w.shopAnswers(replying(200, receipt), worked)
		w.finish(w.send("receipt"))
		assert.Regexp(w, `(?s)^Your receipt.*would not take this result's attachments`, only(w, w.lastPrompt().Results).Text)
		w.finish(w.send("and now?"))
		assert.Len(w, w.shopEffects(), 2)
		w.lateUsageArrives()
		w.billedExactly()
	})
}

func TestAnHTTPToolsContentTypeSaysHowToReadIt(t *testing.T) {
	pdf := `[{"type":"document","media_type":"application/pdf","data":"` + strings.Repeat("AAAA", 1_300_000) + `"}]`
	runOnOne(t, inRounds(trackCall, trackCall, trackCall), func(w *world) {
		w.shopAnswers(replying(200, "PK\x03\xff", "Content-Type", "application/zip"),
			replying(200, "M\xfcller", "Content-Type", "text/csv; charset=iso-8859-1"), replying(200, pdf))
		w.finish(w.send("fetch"))
		finished := payloads[event.ToolFinished](w)
		assert.Equal(w, []string{`[4 bytes of type "application/zip", which a model cannot read]`, "Müller", "[document]"},
			[]string{finished[0].Output, finished[1].Output, finished[2].Output})
	})
}

func TestAFileOverTheLimitIsLeftOutAndSaysSo(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		w.shopAnswers(replying(200, strings.Repeat("x", 5<<20), "Content-Type", "image/png"))
		w.finish(w.send("photo"))
		assert.Equal(
			w,
			event.Result{Outcome: "ok", Output: "[Cut: the result was over the limit of 4 MiB.]"},
			only(w, payloads[event.ToolFinished](w)).Result,
		)
	})
}

const (
	card         = "4242424242424242"
	cardPatterns = `redact: {patterns: [{pattern: '\d{16}', with: '[card $0]'}, 'pin \d+']}` + "\nprices:"
	hooked       = "redact: {hook: true}\nprices:"
)

// neverSaw checks that a text is in no event, and reached no model.
func (w *world) neverSaw(text string) {
	w.Helper()
	seen, err := json.Marshal([]any{w.ledgerOf(sessionID), w.sim.Turns()})
	require.NoError(w, err)
	assert.False(w, strings.Contains(string(seen), text), "%q was not redacted", text)
}

func TestPatternsRedactEveryResultBeforeTheLedgerAndTheModel(t *testing.T) {
	run(t, inRounds(trackCall, trackCall, trackCall, refundCall), agentsim.Quirks{}, func(w *world) {
		w.deploy("prices:", cardPatterns, refundTarget, "client: true", "approval: ask", "approval: allow")
		w.shopAnswers(replying(200, "paid by "+card+", pin 1234"), replying(402, "declined: "+card), replying(
			200,
			`[{"type":"document","media_type":"text/plain","data":"`+base64.StdEncoding.EncodeToString(
				[]byte(card),
			)+`"},{"type":"note","on":"`+card+`"},{"type":"card","number":`+card+`}]`,
		))
		turn := w.await(w.send("go"), session.Waiting)
		posted := w.postResult(only(w, turn.Pending).CallID, object{"output": object{"card": card}})
		assert.NotContains(w, string(posted.body), card)
		w.await(turn, session.Completed)

		assert.Equal(w, "paid by [card $0], [redacted]", w.lastPrompt().Results[0].Text)
		w.neverSaw(card)
		w.neverSaw(base64.StdEncoding.EncodeToString([]byte(card)))
	})
}

func TestACutDoesNotLeaveHalfOfWhatAPatternMatches(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		w.deploy("prices:", `redact: {patterns: ['\d{16}']}`+"\nprices:")
		w.shopAnswers(replying(200, strings.Repeat(strings.Repeat("x", 1000)+card+"y", 5000)[1017-(4<<20+64<<10)%1017:]))
		w.finish(w.send("track"))
		assert.NotRegexp(w, "4242", only(w, payloads[event.ToolFinished](w)).Output)
	})
}

func TestAProvidersOwnResultIsRedactedForTheLedger(t *testing.T) {
	onAnthropic(
		t,
		calling(agentsim.Call{Name: "bash", Arguments: "{}", Event: "agent.tool_use", Permission: "allow"}),
		agentsim.Quirks{},
		func(w *world) {
			w.deploy("prices:", "redact: {patterns: ['(?s).+']}\nprices:")
			w.finish(w.send("go"))
			assert.Equal(w, "[redacted]", only(w, payloads[event.ToolFinished](w)).Output)
		},
	)
}

func TestAHookRedactsTextAndFiles(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		w.compiled = []tool.Extension{
			tool.Redactor(func(_ context.Context, call tool.Call, result tool.Result) (tool.Result, error) {
				return tool.Result{
					Text:        fmt.Sprint(call.Name, " for ", call.User, ": ", result.Text[:4]),
					Attachments: result.Attachments[1:],
				}, nil
			}),
		}
		w.deploy("prices:", hooked)
		w.shopAnswers(replying(200, receipt))
		w.finish(w.send("receipt", "user", "u7"))
		assert.Equal(
			w,
			agentsim.Result{Name: "track", Success: true, Text: "track for u7: Your\n[document]", Files: pdfURL},
			only(w, w.lastPrompt().Results),
		)
	})
}

func TestAResultIsWithheldIfItsRedactionFails(t *testing.T) {
	for name, hook := range map[string]func(context.Context, tool.Result) error{
		"an error": func(_ context.Context, result tool.Result) error { return errors.New(result.Text) },
		"a panic":  func(_ context.Context, result tool.Result) error { panic(result.Text) },
		"too slow": func(ctx context.Context, _ tool.Result) error { //nolint:unparam // The hook's type asks for it.
			<-ctx.Done()
			time.Sleep(time.Millisecond)
			return nil
		},
		"not compiled in": nil,
	} {
		t.Run(name, func(t *testing.T) {
			runOnOne(t, inRounds(trackCall, refundCall), func(w *world) {
				if hook != nil {
					w.compiled = []tool.Extension{
						tool.Redactor(func(ctx context.Context, _ tool.Call, result tool.Result) (tool.Result, error) {
							return result, hook(ctx, result)
						}),
					}
				}
				w.deploy("prices:", hooked, refundTarget, "client: true", "approval: ask", "approval: allow")
				w.shopAnswers(replying(200, card))
				turn := w.await(w.send("go"), session.Waiting)
				w.postResult(only(w, turn.Pending).CallID, object{"output": card})
				w.await(turn, session.Completed)

				for _, finished := range payloads[event.ToolFinished](w) {
					assert.Equal(w, []any{event.OutcomeOK, true}, []any{finished.Outcome, finished.Withheld})
				}
				assert.Contains(w, w.lastPrompt().Results[1].Text, "withheld")
				w.neverSaw(card)
			})
		})
	}
}
