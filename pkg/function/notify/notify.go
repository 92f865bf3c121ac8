// Package notify is the function that delivers notifications.
package notify

import (
	"github.com/turnbook/turnbook/pkg/internal/notify"
	"github.com/turnbook/turnbook/pkg/internal/onaws"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/worker/deliver"
)

// Start serves Lambda invocations. It never returns.
func Start() {
	onaws.Start(nil, func(f *onaws.Function) onaws.QueueHandler {
		sender := notify.Sender{Secrets: f.Secrets, Transport: f.Tap(outbound.NewTransport()), Account: f.Account}
		return onaws.Consume(deliver.Worker{Runtime: f.Runtime, Sender: sender}.Handle)
	})
}
