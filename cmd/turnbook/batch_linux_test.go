package main

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
)

func (m *measured) writeJobs(count int) {
	var file strings.Builder
	for i := range count {
		fmt.Fprintf(&file, `{"key": "job-%d", "input": "Sum up order %[1]d"}`+"\n", i)
	}
	m.shell.write("jobs.jsonl", file.String())
}

// runJobs takes all that a user waits for: reading the file, sending it, the turns, and fetching the results.
func (m *measured) runJobs(count int) time.Duration {
	began := time.Now()
	results, _ := m.shell.run(0, "batch", "support", "jobs.jsonl")
	require.Equal(m, count, strings.Count(results, `"status":"completed"`))
	return time.Since(began)
}

func BenchmarkABatchOf(b *testing.B) {
	atSizes(b, "items", []int{2000, 20_000}, func(b *testing.B, items int) {
		m := measureAgent(b, backend{model: modelThatCalls(0)})
		m.writeJobs(items)
		var took time.Duration
		used := m.each(1, func() { took = m.runJobs(items) })
		b.ReportMetric(took.Seconds(), "s")
		b.ReportMetric(milliseconds(used)/float64(items), "cpu-ms/item")
		b.ReportMetric(m.runJobs(items).Seconds(), "s/resume")
	})
}

// quota answers 429 to the requests past a number in one second of the clock.
type quota struct {
	perSecond int

	mu                      sync.Mutex
	second                  int64
	used, requests, refused int
}

func (q *quota) admits() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if now := time.Now().Unix(); now != q.second {
		q.second, q.used = now, 0
	}
	q.requests++
	q.used++
	if q.used > q.perSecond {
		q.refused++
	}
	return q.used <= q.perSecond
}

func (q *quota) before(model http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if q.admits() {
			model(w, r)
			return
		}
		w.Header().Set("Retry-After", "1")
		http.Error(w, `{"error": {"code": "rate_limit_exceeded", "message": "Slow down."}}`, http.StatusTooManyRequests)
	}
}

func BenchmarkJobsAgainstAQuota(b *testing.B) {
	const perSecond, modelTime = 20, 300 * time.Millisecond
	run := func(b *testing.B, jobs int, limits string) {
		provider := &quota{perSecond: perSecond}
		thinking := &delay{length: modelTime}
		m := measureAgent(b, backend{model: provider.before(thinking.before(modelThatCalls(0)))})
		m.shell.editConfig(`"kind":`, limits+`"kind":`)
		m.restart()
		m.writeJobs(jobs)
		done := make(chan struct{})
		var chats sync.WaitGroup
		var slowest time.Duration
		chats.Go(func() { slowest = m.chatUntil(done) })
		var took time.Duration
		m.each(1, func() {
			defer close(done)
			took = m.runJobs(jobs)
		})
		chats.Wait()
		b.ReportMetric(took.Seconds()*perSecond/float64(jobs), "x-ideal")
		b.ReportMetric(100*float64(provider.refused)/float64(provider.requests), "%429")
		b.ReportMetric((slowest - modelTime).Seconds(), "s-added-to-chat")
	}
	atSizes(b, "with limits", []int{200, 2000}, func(b *testing.B, jobs int) {
		run(b, jobs, fmt.Sprintf(`"limits": {"requests_per_minute": %d}, `, 60*perSecond))
	})
	atSizes(b, "with no limits", []int{200, 2000}, func(b *testing.B, jobs int) { run(b, jobs, "") })
}

// chatUntil has another tenant send an interactive turn every two seconds, and returns the slowest one's time.
func (m *measured) chatUntil(done <-chan struct{}) (slowest time.Duration) {
	for {
		select {
		case <-done:
			return slowest
		case <-time.After(2 * time.Second):
		}
		began := time.Now()
		turn, err := m.appOf("chat").Run(m.Context(), m.newSession(), textRequest())
		if err != nil || turn.Status != client.Completed {
			m.Errorf("a chat turn ended as %q: %v", turn.Status, err)
		}
		slowest = max(slowest, time.Since(began))
	}
}
