// Package stream is the function that drives turns at their providers.
package stream

import (
	"github.com/turnbook/turnbook/pkg/internal/onaws"
	"github.com/turnbook/turnbook/pkg/internal/provider/drivers"
	"github.com/turnbook/turnbook/pkg/internal/worker/stream"
	"github.com/turnbook/turnbook/pkg/tool"
)

// Start serves Lambda invocations. It never returns. A redactor among the extensions sees the results of tools that a
// provider ran.
func Start(extensions ...tool.Extension) {
	onaws.Start(extensions, func(f *onaws.Function) onaws.QueueHandler {
		connect := drivers.Connector(f.Secrets, f.Network.Providers, f.Network.Account)
		return onaws.Consume(stream.New(f.Runtime, connect).Handle)
	})
}
