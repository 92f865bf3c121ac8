// Package child is the stream function for the providers that are child processes.
package child

import (
	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/onaws"
	"github.com/turnbook/turnbook/pkg/internal/provider/children"
	"github.com/turnbook/turnbook/pkg/internal/worker/stream"
	"github.com/turnbook/turnbook/pkg/tool"
)

// Start serves Lambda invocations. It never returns. A redactor among the extensions sees the results of a child's own
// tools.
func Start(extensions ...tool.Extension) {
	onaws.Start(extensions, func(f *onaws.Function) onaws.QueueHandler {
		running := children.New(children.Options{Secrets: f.Secrets, Owner: f.Env(stackspec.EnvTable)})
		return onaws.Consume(stream.NewForChildren(f.Runtime, running).Handle)
	})
}
