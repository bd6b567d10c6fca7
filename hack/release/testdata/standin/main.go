// Command standin takes the place of the controller and the CLI in tests of their packaging.
package main

import "github.com/go-logr/logr"

func main() { logr.Discard().Info("") }
