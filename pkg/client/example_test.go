package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/turnbook/turnbook/pkg/client"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func Example() {
	ctx := context.Background()
	turnbook := must(client.FromEnv())

	turn := must(
		turnbook.Run(ctx, "order-1042", client.TurnRequest{Agent: "support", Input: client.Text("Refund order 1042")}),
	)
	for _, call := range turn.Pending {
		fmt.Printf("%s needs an %s: %s\n", call.Name, call.Kind, call.Arguments)
		must(turnbook.Answer(ctx, turn.SessionID, call.ID, client.Answer{Decision: client.Allow, Actor: "the shift lead"}))
	}
	turn = must(turnbook.Wait(ctx, turn))
	fmt.Println(turn.Status, turn.Output, "$"+*turn.Usage.CostUSD)
	// Output:
	// refund needs an approval: {"order_id":"1042"}
	// completed It is refunded. $0.0026
}

func ExampleClient_FollowTurn() {
	ctx := context.Background()
	turnbook := must(client.FromEnv())

	turn := must(
		turnbook.Send(ctx, "greeting", client.TurnRequest{Agent: "support", Input: client.Text("Hi"), Stream: true}),
	)
	for update, err := range turnbook.FollowTurn(ctx, turn) {
		fmt.Print(must(update, err).Text)
		if ended, is := update.Payload().(client.TurnEnded); is {
			fmt.Printf(" (%s)\n", ended.Status)
		}
	}
	// Output: Hello, how can I help? (completed)
}

func ExampleClient_ServeTools() {
	ctx := context.Background()
	turnbook := must(client.FromEnv())
	type order struct {
		ID string `json:"order_id"`
	}
	tools := map[string]client.Tool{
		"locate": client.Typed(
			func(_ context.Context, _ client.Call, in order) (string, error) { return "in van " + in.ID, nil },
		),
	}

	turn := must(
		turnbook.Send(ctx, "parcel", client.TurnRequest{Agent: "support", Input: client.Text("Where is my order?")}),
	)
	fmt.Println(must(turnbook.ServeTools(ctx, turn, tools)).Output)
	// Output: It is in van 1042.
}

func ExampleClient_Usage() {
	ctx := context.Background()
	operator := must(client.FromEnv())
	key := must(operator.CreateKey(ctx, client.KeyRequest{Tenant: "acme", Scopes: []string{"turns", "read", "usage"}}))
	acme := &client.Client{URL: operator.URL, Key: key.Secret}

	must(acme.Run(ctx, "greeting", client.TurnRequest{Agent: "support", User: "user-7", Input: client.Text("Hi")}))
	for _, group := range must(acme.Usage(ctx, client.UsageQuery{GroupBy: []string{"user"}})).Groups {
		fmt.Println(group.User, group.Turns, *group.CostUSD)
	}
	// Output: user-7 1 0.0013
}
