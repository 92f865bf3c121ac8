// Package notify is the function that delivers notifications.
package notify

import (
	"github.com/turnbook/turnbook/pkg/internal/onaws"
	"github.com/turnbook/turnbook/pkg/internal/worker/deliver"
)

// Start serves Lambda invocations. It never returns.
func Start() {
	onaws.Start(nil, func(f *onaws.Function) onaws.QueueHandler {
		return onaws.Consume(deliver.New(f.Runtime).Handle)
	})
}
