package session

import (
	"iter"
	"slices"
)

// This file finds open calls. Every commit does that several times, so it copies a call only when it must.

// OpenCalls is every open call, oldest first.
func (h Head) OpenCalls() []Call {
	if h.Active == nil {
		return nil
	}
	return h.Active.Calls
}

// callsIn yields the open calls in any of the states, oldest first. No call may be finished meanwhile.
func (h Head) callsIn(states ...CallState) iter.Seq[*Call] {
	open := h.OpenCalls()
	return func(yield func(*Call) bool) {
		for i := range open {
			if open[i].isIn(states) && !yield(&open[i]) {
				return
			}
		}
	}
}

func (call *Call) isIn(states []CallState) bool { return slices.Contains(states, call.State) }

// Calls returns copies of the open calls in any of the states, oldest first.
func (h Head) Calls(states ...CallState) (calls []Call) {
	for call := range h.callsIn(states...) {
		calls = append(calls, *call)
	}
	return calls
}

// HasCall reports whether an open call is in any of the states.
func (h Head) HasCall(states ...CallState) bool {
	for range h.callsIn(states...) {
		return true
	}
	return false
}

// Call returns an open call, or nil.
func (h Head) Call(id string) *Call {
	if i := h.callIndex(id); i >= 0 {
		return &h.Active.Calls[i]
	}
	return nil
}

func (h Head) callIndex(id string) int {
	open := h.OpenCalls()
	for i := range open {
		if open[i].ID == id {
			return i
		}
	}
	return -1
}
