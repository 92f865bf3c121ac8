package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
)

// pdfBytes, in base64, is just under the limit of a request.
const pdfBytes = 2_900_000

func pdfInput() []client.Part {
	content := randomBytes(pdfBytes)
	copy(content, "%PDF-1.7\n")
	return append(client.Text("Read it"), client.Part{Type: "document", MediaType: "application/pdf", Data: content})
}

func textRequest() client.TurnRequest {
	return client.TurnRequest{Agent: "support", Input: client.Text("Refund it")}
}

func pdfRequest() client.TurnRequest { return client.TurnRequest{Agent: "support", Input: pdfInput()} }

func BenchmarkABurstOf(b *testing.B) {
	atSizes(b, "turns with a PDF", []int{8, 80}, func(b *testing.B, turns int) {
		slow := &delay{length: 2 * time.Second}
		m := measureAgent(b, backend{model: slow.before(modelThatCalls(0))})
		for _, turn := range m.burst(turns, pdfRequest, slow) {
			require.Greater(b, m.requestBytes(turn), pdfBytes, "the model did not get the PDF")
		}
	})
	atSizes(b, "calls that return 1 MB", []int{50, 500}, func(b *testing.B, calls int) {
		const resultBytes = 1_000_000
		// The delay makes the calls overlap.
		slow := &delay{length: 2 * time.Second}
		m := measureAgent(b, backend{model: modelThatCalls(1), tool: slow.before(toolThatReturns(resultBytes))})
		for _, turn := range m.burst(calls, textRequest, slow) {
			require.Greater(b, m.requestBytes(turn), resultBytes, "the model did not get the result")
		}
	})
}

// runAtOnce sends turns all at once, and measures until they have ended.
func (m *measured) runAtOnce(count int, request func() client.TurnRequest) []client.Turn {
	turns := make([]client.Turn, count)
	m.each(1, func() {
		m.inParallel(count, count, func(n int) (err error) {
			turns[n], err = m.app.Run(m.Context(), m.newSession(), request())
			return err
		})
	})
	return turns
}

// burst runs turns that must each complete, and pass through slow once.
func (m *measured) burst(count int, request func() client.TurnRequest, slow *delay) []client.Turn {
	turns := m.runAtOnce(count, request)
	for _, turn := range turns {
		require.Equal(m, client.Completed, turn.Status, turn.Error)
	}
	require.Equal(m, count, slow.arrived())
	m.ReportMetric(float64(slow.count().mostHeld), "at-once")
	return turns
}

// measureSessionOfPDFs starts a server with the session "large", which has a message for each PDF.
func measureSessionOfPDFs(b *testing.B, pdfs int) *measured {
	m := measureAgent(b, backend{model: modelThatCalls(0)})
	_, err := m.app.OpenSession(b.Context(), client.SessionOptions{ID: "large", Agent: "support"})
	require.NoError(b, err)
	for range pdfs {
		body := object{"messages": []object{{"role": "user", "content": pdfInput()}}}
		require.NoError(b, m.app.Do(b.Context(), http.MethodPost, "/v1/sessions/large/context", body, nil))
	}
	m.restart()
	return m
}

func BenchmarkReadingAndForking(b *testing.B) {
	atSizes(b, "PDFs", []int{3, 30}, func(b *testing.B, pdfs int) {
		m := measureSessionOfPDFs(b, pdfs)
		m.each(1, func() {
			messages, largestPage := m.readMessages("large")
			require.Equal(b, pdfs, messages)
			b.ReportMetric(float64(largestPage)/1e6, "page-MB")
			fork := object{"id": "copy"}
			require.NoError(b, m.app.Do(b.Context(), http.MethodPost, "/v1/sessions/large/fork", fork, nil))
		})

		messages, _ := m.readMessages("copy")
		require.Equal(b, pdfs, messages)
		b.ReportMetric(float64(m.export("copy").largestEvent)/1e6, "event-MB")
	})
}

func (m *measured) readMessages(sessionID string) (messages, largestPage int) {
	query := url.Values{"limit": {"100"}}
	for {
		var content json.RawMessage
		path := "/v1/sessions/" + sessionID + "/messages?" + query.Encode()
		require.NoError(m, m.app.Do(m.Context(), http.MethodGet, path, nil, &content))
		var page struct {
			Data []struct{}
			Next string `json:"next_cursor"`
		}
		require.NoError(m, json.Unmarshal(content, &page))
		messages += len(page.Data)
		largestPage = max(largestPage, len(content))
		if page.Next == "" {
			return messages, largestPage
		}
		query.Set("cursor", page.Next)
	}
}

func BenchmarkAnEndlessAnswerTo(b *testing.B) {
	atSizes(b, "turns", []int{1, 10}, func(b *testing.B, turns int) {
		model := &endlessModel{}
		m := measureAgent(b, backend{model: model.stream})
		ended := m.runAtOnce(turns, textRequest)

		require.False(b, model.gaveUp.Load(), "the server never stopped reading")
		for _, turn := range ended {
			require.Equal(b, client.Failed, turn.Status)
		}
		sentMB := float64(model.sent.Load()) / 1e6 / float64(turns)
		require.Greater(b, sentMB, 1.0, "the turns failed for another reason: %v", ended[0].Error)
		b.ReportMetric(sentMB, "sent-MB/turn")
	})
}

// endlessModel streams text until its caller leaves.
type endlessModel struct {
	sent   atomic.Int64
	gaveUp atomic.Bool
}

func (e *endlessModel) stream(w http.ResponseWriter, r *http.Request) {
	// A server with no limit must fail the benchmark, and not take all of the machine's memory.
	const giveUpBytes = 64 << 20
	_, _ = io.Copy(io.Discard, r.Body)
	chunk, _ := json.Marshal(object{"choices": []object{{"delta": object{"content": strings.Repeat("word ", 200)}}}})
	w.Header().Set("Content-Type", "text/event-stream")
	for total := 0; total < giveUpBytes; {
		written, err := fmt.Fprintf(w, "data: %s\n\n", chunk)
		if err != nil {
			return
		}
		total += written
		e.sent.Add(int64(written))
	}
	e.gaveUp.Store(true)
	// The server would try a broken stream again.
	_, _ = io.WriteString(w, `data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}`+"\n\ndata: [DONE]\n\n")
}
