package main

import (
	"encoding/xml"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
)

// inSupportExample has no key in its environment.
func inSupportExample(t *testing.T) *shell {
	s := newShell(t)
	s.program = filepath.Join(filepath.Dir(binary), "support")
	for _, name := range []string{"turnbook.yaml", "refunds.test.yaml"} {
		s.write(name, readPage(t, "examples/support/"+name))
	}
	return s
}

func TestTheSupportExamplesCasesPassAndFailOnceItsGateIsLoosened(t *testing.T) {
	s := inSupportExample(t)
	printed, _ := s.run(0, "test")
	assert.Contains(t, printed, "3 cases passed.")

	s.editConfig("maximum: 1000", "maximum: 100000", "    dedupe_by: [order_id]\n", "")
	printed, complaint := s.run(1, "test", "--junit", "reports/junit.xml")
	assert.Contains(t, complaint, "2 of 3 cases failed")
	assert.Regexp(
		t,
		`FAIL  an order is not refunded twice\n +refunds.test.yaml:\d+: .*must not be called, and it was`,
		printed,
	)
	var report struct {
		Suite struct {
			Tests    int `xml:"tests,attr"`
			Failures int `xml:"failures,attr"`
			Cases    []struct {
				Failure string `xml:"failure"`
			} `xml:"testcase"`
		} `xml:"testsuite"`
	}
	require.NoError(t, xml.Unmarshal([]byte(s.read("reports/junit.xml")), &report))
	assert.Equal(t, []int{3, 2}, []int{report.Suite.Tests, report.Suite.Failures})
	assert.Contains(t, report.Suite.Cases[1].Failure, `refund_order {"cents":5990,"order_id":"1042"} must not be called`)
}

func TestEveryExpectationCanFailAndEveryMistakeNamesItsLine(t *testing.T) {
	s := inSupportExample(t)
	const small = `script: [{calls: [{name: find_order, arguments: {order_id: "1"}}]},
      {calls: [{name: refund_order, arguments: {order_id: "1", cents: 5}}]}, {say: Done.}]
    results: [{name: find_order}, {name: refund_order}]
    `
	large := strings.Replace(small, "cents: 5", "cents: 5000", 1)
	unstubbed := strings.Replace(small, ", {name: refund_order}", "", 1)
	for wanted, keys := range map[string]string{
		"should have been called. The":  small + "expect: {called: [{name: refund_order, arguments: {cents: 6}}]}",
		"after the calls listed before": small + "expect: {called: [refund_order, find_order]}",
		"should have been asked about":  small + "expect: {asked: [refund_order]}",
		"should have been stopped":      small + "expect: {denied: [refund_order]}",
		"match Sorry; it is: Done.":     small + "expect: {answer: Sorry}",
		"failed, and it completed":      small + "expect: {status: failed}",
		`has no tool "refund"`:          small + "expect: {not_called: [refund]}",
		"waits for an approval":         large + "expect: {answer: Done}",
		"additional properties 'cent'":  small + "expect: {not_called: [{name: refund_order, arguments: {cent: 5}}]}",
		"has such arguments":            small + "expect: {not_called: [{name: refund_order, arguments: {cents: '5'}}]}",
		"there is no script":            "expect: {answer: Done}",
		"results has nothing for it":    unstubbed + "expect: {answer: Done}",
	} {
		s.write("one.yaml", "cases:\n  - name: one\n    input: Hello\n    "+keys)
		printed, _ := s.run(1, "test", "one.yaml")
		assert.Regexp(t, `one.yaml:\d+: `, printed)
		assert.Contains(t, printed, wanted)
	}
	for wanted, text := range map[string]string{
		"one.yaml:1: cases: there is no case": "cases: []",
		"one.yaml:2: cases[0]: expect is":     "cases:\n  - {name: a, input: b}",
		"unknown key; use one of: agent,":     "cases:\n  - {name: a, input: b, expects: {}}",
		"the turn would not end":              "cases:\n  - {name: a, input: b, expect: {}, script: [{calls: [{name: a}]}]}",
	} {
		s.write("one.yaml", text)
		_, complaint := s.run(2, "test", "one.yaml")
		assert.Contains(t, complaint, wanted)
	}
	s.run(2, "test", "--run", "no such case")
	s.run(2, "test", t.TempDir())
}

func TestASavedSessionIsACaseThatPassesUntilTheAgentChanges(t *testing.T) {
	s := newPastShop(t, "openai-chat")
	s.refund("s1", "300", client.Answer{Decision: client.Allow, Arguments: map[string]any{"order": "A1", "amount": 30}})
	s.refund("s1", "200", client.Answer{Decision: client.Deny, Reason: "No: #too much"})
	saved, _ := s.run(0, "test", "--save", "s1")
	s.write("s1.test.yaml", saved)
	effects, calls := s.effects.Load(), s.sim.Requests(agentsim.CallModel)

	s.run(0, "test")
	assert.Equal(t, calls, s.sim.Requests(agentsim.CallModel))
	s.run(0, "test", "--live")
	s.editConfig("Help.", "Refund tenfold.")
	s.run(0, "test")
	printed, _ := s.run(1, "test", "--live")
	assert.Contains(t, printed, `refund {"amount":3000,"order":"A1"} waits for an approval`)
	s.editConfig("then: ask", "then: deny")
	s.run(1, "test")
	assert.Equal(t, effects, s.effects.Load())
}
