package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
)

func echoing(prompt agentsim.Prompt) agentsim.Step { return agentsim.Step{Say: []string{prompt.Input}} }

func serveBatches(t *testing.T, model agentsim.Model) (*shell, *agentsim.Server) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	sim := s.configure(model, nil)
	s.editConfig("openai-agents", "openai-chat", "lease: 3s", "lease: 30s")
	s.serve()
	return s, sim
}

// outputsOf maps each key of a file of results to its output.
func outputsOf(t *testing.T, results string) map[string]string {
	outputs := map[string]string{}
	for line := range strings.Lines(results) {
		var result client.BatchResult
		require.NoError(t, json.Unmarshal([]byte(line), &result))
		outputs[result.Key] = result.Output
	}
	return outputs
}

func TestABatchResumesAfterCtrlCAndRunsNoKeyTwice(t *testing.T) {
	const items = 20
	var calls atomic.Int64
	release := make(chan struct{})
	resume := sync.OnceFunc(func() { close(release) })
	defer resume()
	s, _ := serveBatches(t, func(prompt agentsim.Prompt) agentsim.Step {
		if calls.Add(1) > items/2 {
			<-release
		}
		return echoing(prompt)
	})
	var file strings.Builder
	want := map[string]string{}
	for i := range items {
		fmt.Fprintf(&file, `{"key": %d, "input": "row %[1]d"}`+"\n", i)
		want[fmt.Sprint(i)] = fmt.Sprint("row ", i)
	}
	s.write("jobs.jsonl", file.String())

	var complaint strings.Builder
	interrupted := s.command("batch", "support", "jobs.jsonl")
	interrupted.Stderr = &complaint
	require.NoError(t, interrupted.Start())
	require.Eventually(t, func() bool { return calls.Load() > items/2 }, time.Minute, 10*time.Millisecond)
	require.NoError(t, interrupted.Process.Signal(os.Interrupt))
	require.Error(t, interrupted.Wait())
	assert.Contains(t, complaint.String(), "run this again to resume")

	resume()
	results, progress := s.run(0, "batch", "support", "jobs.jsonl")
	assert.Equal(t, want, outputsOf(t, results))
	assert.Contains(t, progress, "[####################] 20/20")
	assert.EqualValues(t, items, calls.Load())
	listed, _ := s.run(0, "batches")
	assert.Regexp(t, `^ID .*\nbatch_\S+ +support +completed +20/20 .*\n$`, listed)
}

func TestABatchsFailuresAreRetriedOnRequest(t *testing.T) {
	s, sim := serveBatches(t, echoing)
	s.write("jobs.jsonl", `{"key": "a", "input": "x"}`+"\n"+`{"key": "b", "input": "x"}`)
	sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: http.StatusUnauthorized, Times: 2})
	_, complaint := s.run(1, "batch", "support", "jobs.jsonl", "--id", "jobs")
	assert.Contains(t, complaint, "2 of 2 items failed; --retry")
	failed, _ := s.run(0, "batches", "results", "jobs", "--status", "failed")
	assert.Len(t, outputsOf(t, failed), 2)

	s.run(0, "batch", "support", "jobs.jsonl", "--id", "jobs", "--retry", "-o", "out.jsonl")
	assert.Equal(t, map[string]string{"a": "x", "b": "x"}, outputsOf(t, s.read("out.jsonl")))
	s.run(2, "batch", "support", "jobs.jsonl", "-o", "./jobs.jsonl")

	var item client.BatchResult
	s.call("GET", "/v1/batches/jobs/results?key=a", "", &item)
	s.call("DELETE", "/v1/sessions/"+item.SessionID, "", new(any))
	_, complaint = s.run(1, "batch", "support", "jobs.jsonl", "--id", "jobs", "-o", "out.jsonl")
	assert.Contains(t, complaint, "may hold the last copy")
	assert.Equal(t, "x", outputsOf(t, s.read("out.jsonl"))["a"])
	_, complaint = s.run(1, "batch", "support", "jobs.jsonl", "--id", "jobs")
	assert.Contains(t, complaint, "1 of 2 items have no output")

	s.write("jobs.jsonl", `{"key": "c", "input": "x"}`+"\n"+`{"key": "a", "input": "changed"}`)
	_, complaint = s.run(2, "batch", "support", "jobs.jsonl", "--id", "jobs")
	assert.Regexp(t, `jobs.jsonl:2: .*--id starts another batch`, complaint)
	s.run(0, "batches", "delete", "jobs")
	_, complaint = s.run(1, "batches", "show", "jobs")
	assert.Contains(t, complaint, "jobs")
}

func TestABatchFileIsTakenAsPeopleSaveItOrItsLineIsNamed(t *testing.T) {
	s, sim := serveBatches(t, echoing)
	const first, second = `{"key": "a", "input": "Zoë"}`, `{"key": "b", "input": "two", "user": 7}`
	for bad, want := range map[string]string{
		`{"key": "b", "input": "two", "user": []}`: "user: write it as text or a number",
		`{"key": "b", "input": "two"},`:            "more follows its end",
		`{"key": "b", "prompt": "two"}`:            `unknown field "prompt"`,
		`{"input": "two"}`:                         "give each item a key",
		`{"key": "b"}`:                             "input",
		first:                                      `line 1 has the key "a" too`,
		`{"key": "b", "input": "Zo` + "\xeb\"}":    "save the file as UTF-8",
	} {
		s.write("bad.jsonl", first+"\n\n"+bad+"\n")
		_, complaint := s.run(2, "batch", "support", "bad.jsonl")
		assert.Contains(t, complaint, "bad.jsonl:3: ")
		assert.Contains(t, complaint, want)
	}
	assert.Empty(t, sim.Turns())

	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(first + "\r\n" + second + "\r\n")
	require.NoError(t, err)
	for _, saved := range []string{
		first + "\n" + second, "\uFEFF" + first + "\r\n\r\n " + second + " \r\n", first + "\n\uFEFF" + second + "\n", utf16,
	} {
		s.write("jobs.jsonl", saved)
		results, _ := s.run(0, "batch", "support", "jobs.jsonl")
		assert.Equal(t, map[string]string{"a": "Zoë", "b": "two"}, outputsOf(t, results))
	}
	assert.Len(t, sim.Turns(), 2)
}

func TestALocalBatchRedrawsItsBarAtATerminal(t *testing.T) {
	s := newShell(t)
	s.configure(echoing, nil)
	s.editConfig("openai-agents", "openai-chat")
	s.write("jobs.jsonl", `{"key": "a", "input": "x"}`)
	s.atTerminal(
		s.command("batch", "--local", "support", "jobs.jsonl", "-o", "out.jsonl"),
		"\r  [####################] 1/1",
		"",
	)
	assert.Equal(t, map[string]string{"a": "x"}, outputsOf(t, s.read("out.jsonl")))
	assert.DirExists(t, s.dir+"/.turnbook")
}

func TestALocalBatchSaysHowToAnswerItsApprovals(t *testing.T) {
	s := newShell(t)
	s.configure(refundThenReport, nil)
	s.editConfig("openai-agents", "openai-chat", "{refund: {", "{refund: {approval: ask, ")
	s.write("jobs.jsonl", `{"key": "a", "input": "x"}`)
	_, complaint := s.run(3, "batch", "--local", "support", "jobs.jsonl")
	assert.Contains(t, complaint, "turnbook serve --data .turnbook")
}
