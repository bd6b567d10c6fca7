// Command kubectl-plumbline is the read-only kubectl plugin.
package main

import (
	"context"
	"os"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/plumbline/plumbline/internal/plugin/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), os.Args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}
