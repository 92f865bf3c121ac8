//go:build peers

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPeerBrowserEditsACallAndCountsItsApprovers(t *testing.T) {
	s := newRefunder(t, "approval: {default: allow, approvers: 2, editable: [amount]}, "+
		"limits: [{sum: amount, max: 100, per: user, period: month, then: ask}], ")
	s.serve()
	d := deskAt(s.shell)
	turn := s.ask("s1", "900.10")
	d.open("key", "#/approvals")
	d.sees("0 of 2 approvers", "Past a limit", "900.10")
	setAmount := func(text string) { d.evaluate(`document.querySelector(".edits input").value = "` + text + `"`) }

	setAmount("12,50")
	d.press("Allow")
	d.sees("write a number such as")
	setAmount("-5")
	d.press("Allow")
	d.sees("the call still waits as it was")
	setAmount("120.50")
	d.press("Allow")
	d.sees("asked again", "1 of 2 approvers: the console (the operator key)", `"amount": 120.50`)
	d.hasButtons("Allow", 1)
	d.press("Allow")
	d.sees("It needs 1 more, with another key")
	d.look("two-approvers")
	assert.Empty(t, s.payments())

	d.press("Sign out")
	d.open(s.newKey("read,turns,approve,usage"), "#/sessions/s1")
	d.sees("Edited by the console", `"amount": 900.10`, "1 of 2 approvers")
	d.look("edited")
	d.press("Allow")
	d.sees("Allowed by the console")
	s.wait(turn)
	assert.Contains(t, strings.Join(s.payments(), "\n"), `{"amount":120.50,"order":"A1"}`)

	d.goTo("#/usage")
	d.sees("100 amount each month, then ask")
	d.enter("User", "auth0|ann")
	d.sees("120.5")
	d.look("limits")

	d.goTo("#/new")
	d.choose("#agent", "support")
	d.evaluate(`user.value = "auth0|ann "; user.dispatchEvent(new Event("input"))`)
	d.look("new-for-a-user")
	d.send("1")
	d.sees("Past a limit", "0 of 2 approvers")
}
