// Command controller is Karpenter's AWS controller with Plumbline's features.
package main

import (
	"fmt"
	"os"

	"github.com/plumbline/plumbline/pkg/operator"
)

func main() {
	if err := operator.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "plumbline:", err)
		os.Exit(1)
	}
}
