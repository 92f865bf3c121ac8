// Command stream is the bootstrap of the stream function.
package main

import "github.com/turnbook/turnbook/pkg/function/stream"

func main() { stream.Start() }
