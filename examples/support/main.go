// Command support is the turnbook command with the shop's tools compiled in. From this folder:
//
//	go run . test
//	export OPENAI_API_KEY=...
//	go run . run --local support "Order 1042 arrived broken. Please refund it."
package main

import (
	"os"

	"github.com/turnbook/turnbook/examples/support/shop"
	"github.com/turnbook/turnbook/pkg/cli"
)

func main() { os.Exit(cli.Main(shop.Tools()...)) }
