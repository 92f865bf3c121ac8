// Package demo is an agent that needs no key and no network: the real driver, against a simulator with a scripted
// model.
package demo

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/memnet"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/embedded"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

const (
	// Agent is the demo agent's name.
	Agent = "demo"
	// Prompt is a request that makes it call its tool.
	Prompt = "Order 1042 arrived broken. Please refund it."
	// Notice tells the user what is and is not real.
	Notice = "The demo agent runs on a simulator of OpenAI's Agents API, with a scripted model and a made-up price. " +
		"Nothing leaves this machine."

	simulatorKey = "simulated"
)

//go:embed turnbook.yaml
var configFile []byte

// Start starts the simulator and the shop, and returns the options for a server that uses them.
func Start() (options embedded.Options, stop func(), err error) {
	options.Config, err = config.Parse("demo", configFile)
	if err != nil {
		return options, nil, err
	}
	var network memnet.Network
	simulator := agentsim.New(
		simulatorKey,
		model,
		agentsim.Quirks{DeltaPause: 40 * time.Millisecond, UsageDelay: time.Second},
	)
	stopSimulator := network.Serve("simulator.invalid", simulator)
	stopShop := network.Serve("shop.invalid", http.HandlerFunc(refund))
	options.Secrets = &secret.Resolver{Getenv: func(string) string { return simulatorKey }}
	options.Providers = network.Transport()
	options.Tools = network.Transport()
	return options, func() {
		simulator.Close()
		stopSimulator()
		stopShop()
	}, nil
}

var orderNumber = regexp.MustCompile(`\d+`)

func model(prompt agentsim.Prompt) agentsim.Step {
	order := orderNumber.FindString(prompt.Input)
	switch {
	case order == "":
		return agentsim.Step{
			Say: []string{"I am a scripted stand-in for a model. Give me an order number, and I will ask to refund it."},
		}
	case prompt.Round == 0:
		return agentsim.Step{
			Say:   []string{"I am sorry about order " + order + ". I will refund it in full, once a person approves."},
			Calls: []agentsim.Call{{Name: "refund", Arguments: fmt.Sprintf(`{"order_id":%q,"amount":59.90}`, order)}},
		}
	case prompt.Results[0].Success:
		return agentsim.Step{Say: []string{"Done: $59.90 for order " + order + " is on its way back to your card."}}
	default:
		return agentsim.Step{Say: []string{"The refund for order " + order + " did not go through, so nothing has changed."}}
	}
}

func refund(w http.ResponseWriter, r *http.Request) {
	var receipt map[string]json.RawMessage
	if err := json.NewDecoder(r.Body).Decode(&receipt); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	receipt["status"] = json.RawMessage(`"refunded"`)
	_ = json.NewEncoder(w).Encode(receipt)
}
