// Command intake is the bootstrap of the intake function.
package main

import "github.com/turnbook/turnbook/pkg/function/intake"

func main() { intake.Start() }
