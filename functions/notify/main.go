// Command notify is the bootstrap of the notify function.
package main

import "github.com/turnbook/turnbook/pkg/function/notify"

func main() { notify.Start() }
