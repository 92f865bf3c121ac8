// Package tool is the function that runs tool calls.
package tool

import (
	"github.com/turnbook/turnbook/pkg/internal/onaws"
	"github.com/turnbook/turnbook/pkg/internal/worker/toolrun"
	"github.com/turnbook/turnbook/pkg/tool"
)

// Start serves Lambda invocations, with a program's own tools and redactor. It never returns.
func Start(extensions ...tool.Extension) {
	onaws.Start(extensions, func(f *onaws.Function) onaws.QueueHandler {
		return onaws.Consume(toolrun.New(f.Runtime).Handle)
	})
}
