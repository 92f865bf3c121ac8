// Command child is the bootstrap of the child function.
package main

import "github.com/turnbook/turnbook/pkg/function/child"

func main() { child.Start() }
