package scenario

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tmaxmax/go-sse"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
)

const eventsPath = "/v1/sessions/s1/events"

type frame struct {
	Event *event.Event
	Delta *ledger.Delta
}

// listen reads one connection's frames until see returns false or the server ends the stream.
func (w *world) listen(query, lastEventID string, see func(frame) bool) {
	w.Helper()
	stream := w.open("GET", eventsPath+query, nil, "Accept", "text/event-stream", "Last-Event-ID", lastEventID)
	defer func() { _ = stream.Body.Close() }()
	require.Equal(w, "text/event-stream", stream.Header.Get("Content-Type"))
	for sent, err := range sse.Read(stream.Body, &sse.ReadConfig{MaxEventSize: 32 << 20}) {
		var got frame
		var into any = &got.Event
		if sent.Type == "delta" {
			into = &got.Delta
		}
		if err != nil || json.Unmarshal([]byte(sent.Data), into) != nil || !see(got) {
			return
		}
	}
}

func TestAReaderThatDropsTwiceAtAnyOffsetSeesNoGapAndNoRepeat(t *testing.T) {
	runTimed(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("Refund A1"))
		pass(time.Minute)
		whole := w.ledgerOf(sessionID)
		for offset := range whole {
			seen := whole[:0:0]
			readUpTo := func(count int) {
				w.listen("?after=0", fmt.Sprint(len(seen)), func(frame frame) bool {
					if len(seen) < count {
						seen = append(seen, *frame.Event)
					}
					return len(seen) < count
				})
			}
			readUpTo(offset)
			readUpTo(offset)
			readUpTo(len(whole))
			require.Equal(w, whole, seen)
		}
	})
}

func TestAStreamHasHeartbeatsAndEndsAfterAMinute(t *testing.T) {
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support"})
		start := time.Now()
		stream := w.open("GET", eventsPath, nil, "Accept", "text/event-stream")
		defer func() { _ = stream.Body.Close() }()
		text, err := io.ReadAll(stream.Body)
		require.NoError(w, err)
		assert.Equal(w, time.Minute, time.Since(start))
		assert.Contains(w, string(text), "id: 1\nevent: session.opened\ndata: {")
		assert.GreaterOrEqual(w, strings.Count(string(text), ": heartbeat\n"), 3)
	})
}

// preview rebuilds text from deltas, as the docs tell a client to.
type preview map[string]*ledger.Delta

func (p preview) add(delta ledger.Delta) {
	soFar := p[delta.MessageID]
	if soFar == nil || delta.Attempt > soFar.Attempt {
		soFar = &ledger.Delta{Attempt: delta.Attempt}
		p[delta.MessageID] = soFar
	}
	if delta.Attempt == soFar.Attempt && delta.Offset == len([]rune(soFar.Text)) {
		soFar.Text += delta.Text
	}
}

const longText = "Héllo 🌍 one two three four five six seven eight nine ten."

func TestDeltasBuildEachMessageEvenAcrossReconnects(t *testing.T) {
	model := agentsim.Script(
		agentsim.Step{Say: []string{longText}, Calls: []agentsim.Call{trackCall}},
		agentsim.Step{Say: []string{longText}},
	)
	for _, framesPerConnection := range []int{1000, 7} {
		run(t, model, agentsim.Quirks{DeltaPause: 100 * time.Millisecond, RepeatEvents: true, Noise: true}, func(w *world) {
			w.send("track", "stream", true)
			previews := preview{}
			messages := 0
			deltas := 0
			for seq, ended := int64(0), false; !ended; {
				frames := 0
				deltasBefore := deltas
				w.listen("", fmt.Sprint(seq), func(frame frame) bool {
					frames++
					if frame.Delta != nil {
						deltas++
						previews.add(*frame.Delta)
						return frames < framesPerConnection
					}
					seq = frame.Event.Seq
					ended = frame.Event.EndsTurn()
					data, err := frame.Event.Payload()
					require.NoError(w, err)
					if message, ok := data.(event.Message); ok {
						messages++
						require.Contains(w, previews, message.MessageID)
						// A reader that comes back to a message that is whole is not given the rest of its preview.
						if shown := previews[message.MessageID].Text; deltas > deltasBefore {
							assert.Equal(w, message.Text, shown)
						} else {
							assert.True(w, strings.HasPrefix(message.Text, shown), shown)
						}
					}
					return !ended && frames < framesPerConnection
				})
			}
			assert.Equal(w, 2, messages)
			assert.Len(w, previews, 2, "a subagent's text is not previewed")
			if framesPerConnection == 1000 {
				assert.InDelta(w, 10, deltas, 2, "24 words, coalesced")
			}
		})
	}
}

func TestDeltasAreNeverWrongAfterTheProvidersStreamBreaks(t *testing.T) {
	quirks := agentsim.Quirks{DeltaPause: time.Second, DropStreamsAfter: 11, RestateItems: true}
	runOnEach(t, hostedKinds, agentsim.Script(agentsim.Step{Say: []string{longText}}), quirks, func(w *world) {
		w.send("hi", "stream", true)
		deltas := 0
		w.listen("", "", func(frame frame) bool {
			if delta := frame.Delta; delta != nil {
				deltas++
				assert.True(w, strings.HasPrefix(string([]rune(longText)[delta.Offset:]), delta.Text), "%+v", delta)
			}
			return frame.Event == nil || !frame.Event.EndsTurn()
		})
		assert.Positive(w, deltas)
		assert.Equal(w, []string{longText}, w.texts())
	})
}

func TestATurnThatDoesNotAskPaysNothingForDeltas(t *testing.T) {
	commitsFor := func(text string) (commits int64) {
		runOn(
			t,
			config.OpenAIAgents,
			agentsim.Script(agentsim.Step{Say: []string{text}}),
			agentsim.Quirks{DeltaPause: 200 * time.Millisecond},
			func(w *world) {
				w.send("hi")
				w.listen("", "", func(frame frame) bool {
					require.Nil(w, frame.Delta)
					return !frame.Event.EndsTurn()
				})
				commits = w.store.commits.Load()
			},
		)
		return commits
	}
	assert.Equal(t, commitsFor("Hi."), commitsFor(longText))
}

func TestEventPages(t *testing.T) {
	runOn(t, config.OpenAIAgents, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("Refund A1"))
		pass(time.Minute)
		require.Len(w, w.ledgerOf(sessionID), 12)
		for query, want := range map[string]string{
			"":                         "[1 2 3 4 5 6 7 8 9 10 11 12]",
			"limit=3":                  "[1 2 3]>3",
			"after=4&limit=2":          "<[5 6]>6",
			"after=10":                 "<[11 12]",
			"after=12":                 "<[]",
			"after=99":                 "<[]",
			"before=6&limit=2":         "<[4 5]>5",
			"before=3":                 "[1 2]>2",
			"before=1":                 "[]>0",
			"before=99&limit=2":        "<[11 12]",
			"after=0&before=9&limit=2": "[1 2]>2",
			"after=5&before=8":         "<[6 7]>7",
		} {
			page := get[api.EventPage](w, eventsPath+"?"+query)
			seqs := []int64{}
			for _, event := range page.Data {
				seqs = append(seqs, event.Seq)
			}
			got := fmt.Sprint(seqs)
			if page.HasMoreBefore {
				got = "<" + got
			}
			if page.HasMoreAfter {
				got += ">" + *page.NextCursor
			}
			assert.Equal(w, want, got, query)
		}
		w.refused(
			http.StatusUnprocessableEntity,
			"invalid_request",
			w.do("GET", eventsPath, nil, "Accept", "text/event-stream", "Last-Event-ID", "x"),
		)
	})
}
