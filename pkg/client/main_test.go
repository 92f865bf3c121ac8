package client_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/memnet"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/embedded"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

const configText = `
providers: {main: {kind: openai-chat, base_url: "http://model.invalid/v1", api_key: "env:KEY"}}
tools:
  refund: {http: {url: "http://shop.invalid/"}, approval: ask}
  locate: {client: true}
agents: {support: {provider: main, model: m, tools: [refund, locate]}}
prices: {m: {input: 1.25, cache_read: 0.125, output: 10}}`

func model(prompt agentsim.Prompt) agentsim.Step {
	switch {
	case prompt.Round > 0:
		return agentsim.Step{Say: []string{"It is " + prompt.Results[0].Text + "."}}
	case strings.HasPrefix(prompt.Input, "Refund"):
		return agentsim.Step{Calls: []agentsim.Call{{Name: "refund", Arguments: `{"order_id":"1042"}`}}}
	case strings.HasPrefix(prompt.Input, "Where"):
		return agentsim.Step{Calls: []agentsim.Call{{Name: "locate", Arguments: `{"order_id":"1042"}`}}}
	}
	return agentsim.Step{Say: []string{"Hello, how can I help?"}}
}

// TestMain runs the embedded server, on a simulated model, where FromEnv finds it.
func TestMain(m *testing.M) {
	if err := withServer(func() { m.Run() }); err != nil {
		log.Fatal(err)
	}
}

func withServer(run func()) error {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	var network memnet.Network
	defer network.Serve("model.invalid", agentsim.New("key", model, agentsim.Quirks{}))()
	defer network.Serve(
		"shop.invalid",
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("refunded")) }),
	)()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	current, configErr := config.Parse("test", []byte(configText))
	dir, dirErr := os.MkdirTemp("", "turnbook-test-")
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err := errors.Join(configErr, dirErr, err); err != nil {
		return err
	}
	server, err := embedded.Open(ctx, dir, embedded.Options{
		Config:    current,
		Secrets:   &secret.Resolver{Getenv: func(string) string { return "key" }},
		Providers: network.Transport(),
		Tools:     network.Transport(),
	})
	if err := errors.Join(
		err,
		os.Setenv("TURNBOOK_URL", "http://"+listener.Addr().String()),
		os.Setenv("TURNBOOK_API_KEY", "key"),
	); err != nil {
		return err
	}
	go func() {
		defer stop()
		run()
	}()
	return errors.Join(server.Serve(ctx, listener, auth.HashKey("key")), server.Close(), os.RemoveAll(dir))
}
