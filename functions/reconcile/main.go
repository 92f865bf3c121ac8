// Command reconcile is the bootstrap of the reconcile function.
package main

import "github.com/turnbook/turnbook/pkg/function/reconcile"

func main() { reconcile.Start() }
