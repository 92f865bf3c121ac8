//go:build aws

package localstack

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/turnbook/turnbook/internal/agentsim"
)

// counterparts are the model and the shop that a deployment talks to.
type counterparts struct {
	// hooks maps a moment in a session to a func() that runs then, once.
	hooks sync.Map

	mu sync.Mutex
	// refunded has a session's id for each refund that was paid.
	refunded []string
}

func (s *counterparts) reach(moment, sessionID string) {
	if hook, ok := s.hooks.LoadAndDelete(moment + sessionID); ok {
		hook.(func())()
	}
}

// model refunds the order that the input ends with. Tests name each order after its session.
func (s *counterparts) model(prompt agentsim.Prompt) agentsim.Step {
	words := strings.Fields(prompt.Input)
	order := words[len(words)-1]
	s.reach(fmt.Sprint("model call ", prompt.Round+1), order)
	switch {
	case words[0] == "Say":
		return agentsim.Step{Say: words[1:]}
	case words[0] == "Pay" && prompt.Round == 0:
		return agentsim.Step{Calls: []agentsim.Call{{Name: "pay", Arguments: "{}"}}}
	case words[0] == "Give" && prompt.Round == 0:
		return agentsim.Step{Calls: []agentsim.Call{{Name: "limited", Arguments: `{"amount":30}`}}}
	case words[0] == "Ask" && prompt.Round == 0:
		return agentsim.Step{
			Calls: []agentsim.Call{{Name: "helper", Arguments: jsonText(object{"input": "Refund " + order})}},
		}
	case words[0] == "Remind" && prompt.Round == 0:
		return agentsim.Step{Calls: []agentsim.Call{{Name: "remind", Arguments: jsonText(object{"after": order})}}}
	case words[0] == "Use" && prompt.Round == 0:
		var step agentsim.Step
		for _, name := range words[1:] {
			step.Calls = append(step.Calls, agentsim.Call{Name: name, Arguments: `{"order_id":"1042"}`})
		}
		return step
	case prompt.Round > 0:
		return agentsim.Step{Say: []string{"Refunded."}}
	case words[0] == "Large":
		order = strings.Repeat("x", 500_000)
	}
	return agentsim.Step{
		Say:   []string{"One moment."},
		Calls: []agentsim.Call{{Name: "refund", Arguments: jsonText(object{"order_id": order})}},
	}
}

func (s *counterparts) serveShop(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != shopKey {
		http.Error(w, "wrong key", http.StatusUnauthorized)
		return
	}
	sessionID := r.Header.Get("Turnbook-Session")
	s.mu.Lock()
	s.refunded = append(s.refunded, sessionID)
	s.mu.Unlock()
	s.reach("refund", sessionID)
	arguments, _ := io.ReadAll(r.Body)
	_, _ = w.Write(arguments)
}

func (s *counterparts) refundsOf(sessionID string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(s.refunded), func(id string) bool { return id != sessionID }))
}
