// Command tool is the bootstrap of the tool function.
package main

import "github.com/turnbook/turnbook/pkg/function/tool"

func main() { tool.Start() }
