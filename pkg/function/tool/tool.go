// Package tool is the function that runs tool calls.
package tool

import (
	"github.com/turnbook/turnbook/pkg/internal/onaws"
	"github.com/turnbook/turnbook/pkg/internal/tool/httptool"
	"github.com/turnbook/turnbook/pkg/internal/worker/toolrun"
)

// Start serves Lambda invocations. It never returns.
func Start() {
	onaws.Start(func(f *onaws.Function) onaws.QueueHandler {
		return onaws.Consume(toolrun.Worker{Runtime: f.Runtime, Transport: httptool.NewTransport()}.Handle)
	})
}
