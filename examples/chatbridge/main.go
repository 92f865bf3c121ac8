// Command chatbridge posts Turnbook's approvals to a Slack channel, and takes the answers from its buttons.
// docs/approvals.md says how to set it up.
package main

import (
	"cmp"
	"context"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/slack-go/slack"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/turnbook/turnbook/pkg/client"
)

func main() {
	turnbook, err := client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	webhook, err := standardwebhooks.NewWebhook(required("WEBHOOK_SECRET"))
	if err != nil {
		log.Fatal("WEBHOOK_SECRET is not base64; use the secret of the config's webhook")
	}
	slackURL := cmp.Or(os.Getenv("SLACK_API_URL"), slack.APIURL)
	b := bridge{
		turnbook:      turnbook,
		webhook:       webhook,
		slack:         slack.New(required("SLACK_BOT_TOKEN"), slack.OptionAPIURL(slackURL)),
		signingSecret: required("SLACK_SIGNING_SECRET"),
		channel:       required("SLACK_CHANNEL"),
		approvers:     strings.Fields(strings.ReplaceAll(required("SLACK_APPROVERS"), ",", " ")),
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /turnbook", b.takeNotification)
	mux.HandleFunc("POST /slack", b.takeClick)
	listener, err := new(
		net.ListenConfig,
	).Listen(
		context.Background(),
		"tcp",
		cmp.Or(os.Getenv("LISTEN"), "127.0.0.1:9002"),
	)
	if err != nil {
		log.Fatal(err)
	}
	log.Print("Listening on ", listener.Addr())
	server := &http.Server{Handler: http.MaxBytesHandler(mux, 1<<20), ReadTimeout: 10 * time.Second}
	log.Fatal(server.Serve(listener))
}

func required(name string) string {
	value := strings.TrimSpace(os.Getenv(name))
	if value == "" {
		log.Fatalf("%s is not set; export it", name)
	}
	return value
}
