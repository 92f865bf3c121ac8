// Command turnbook is Turnbook's command line and embedded server.
package main

import (
	"os"

	"github.com/turnbook/turnbook/pkg/cli"
)

func main() { os.Exit(cli.Main()) }
