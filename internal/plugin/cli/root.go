// Package cli is `kubectl plumbline`. No command changes the cluster.
package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	exitClean    = 0
	exitFindings = 1
	exitFailed   = 2

	// kubectl completes a plugin's arguments by running a program of this name. A link to the plugin serves.
	completerName = "kubectl_complete-plumbline"
)

// errFindings is returned by a command that ran and has printed something wrong.
var errFindings = errors.New("findings")

// app is what the commands share: the streams, the global flags and the way to the cluster.
type app struct {
	genericiooptions.IOStreams
	kube   *genericclioptions.ConfigFlags
	output format
	// reader, if it is set, is used in place of the kubeconfig's cluster.
	reader client.Reader
	sources
	// picture is set once a command has read the cluster.
	picture *cluster.Picture
}

// Run runs the command line in argv, whose first element is the program's name, and returns the exit code.
func Run(ctx context.Context, argv []string, streams genericiooptions.IOStreams) int {
	// Upstream logs through this, and complains on stderr if it is never set.
	log.SetLogger(logr.Discard())
	args := argv[1:]
	if strings.HasPrefix(filepath.Base(argv[0]), completerName) {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	return newApp(streams).run(ctx, args)
}

func newApp(streams genericiooptions.IOStreams) *app {
	kube := genericclioptions.NewConfigFlags(true)
	// kubectl's default is 0, which could not be told from a user's wish to wait for ever.
	kube.Timeout = new("")
	return &app{IOStreams: streams, kube: kube, output: formatText}
}

func (a *app) run(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...)) // given nil, cobra reads os.Args
	err := root.ExecuteContext(instancetypes.WithDefaults(ctx))
	switch {
	case err == nil:
		return exitClean
	case errors.Is(err, errFindings):
		return exitFindings
	}
	_, _ = fmt.Fprintln(a.ErrOut, "error:", text.Escape(strings.Join(strings.Fields(err.Error()), " ")))
	return exitFailed
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-plumbline",
		Short: "Find out why Karpenter gives a pod no node, and catch mistakes before it does",
		Long: `Find out why Karpenter gives a pod no node, and catch mistakes before it does.

It only reads, needs no AWS credentials, and works with the official controller too.
Exit codes: 0 nothing is wrong, 1 there are findings, 2 it could not run.`,
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl plumbline"},
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: a.openSnapshot,
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	a.kube.AddFlags(root.PersistentFlags())
	root.PersistentFlags().Lookup("request-timeout").Usage = fmt.Sprintf(
		"The longest that one request may take, such as 2m, or 0 for no limit. By default the command gives up once a request has had no data for %s", longestSilence)
	a.addOutputFlag(root, root.PersistentFlags())
	a.completeGlobalFlags(root)

	root.AddCommand(a.statusCommand())
	root.AddCommand(a.whyCommand())
	root.AddCommand(a.planCommand())
	root.AddCommand(a.costCommand())
	root.AddCommand(a.checkCommand())
	root.AddCommand(a.zonesCommand())
	root.AddCommand(a.snapshotCommand())
	root.AddCommand(a.versionCommand())
	return root
}
