// Command tool is the tool function with the shop's tools compiled in. It takes the stock one's place with:
//
//	make deploy FUNCTIONS=./examples/support/lambda/tool
package main

import (
	"github.com/turnbook/turnbook/examples/support/shop"
	"github.com/turnbook/turnbook/pkg/function/tool"
)

func main() { tool.Start(shop.Tools()...) }
