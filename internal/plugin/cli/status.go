package cli

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/plugin/status"
	"github.com/plumbline/plumbline/internal/text"
)

// statusReport is the JSON document of `status`.
type statusReport struct {
	header
	status.Report
}

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say on one screen what is wrong with Karpenter, its pods and its nodes, worst first",
		Long: `Say on one screen what is wrong, worst first: the controller, stuck pods and nodes, stalled rolls, errors in the
configuration, churn, and the bill. Each line gives the command that says more.

It exits 1 for a problem, and for a part of the cluster that it could not read. Warnings exit 0.`,
		Example: `  kubectl plumbline status
  kubectl plumbline status --context prod -o json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return a.status(cmd.Context(), cmd.Flags()) },
	}
	a.addClusterFlags(cmd)
	a.addInstanceTypesFlag(cmd)
	return cmd
}

func (a *app) status(ctx context.Context, flags *pflag.FlagSet) error {
	commands, withheld := repeatFlags(flags)
	var report status.Report
	err := a.withCluster(ctx, func(ctx context.Context, picture *cluster.Picture, progress func(string)) (err error) {
		picture.Prefetch()
		namespace, _ := a.namespace() // It is only something to fall back on.
		report, err = status.Ask(ctx, picture, status.Question{Commands: commands, Namespace: namespace, Stored: lo.FromPtr(a.file).Findings, Progress: progress})
		return err
	})
	switch {
	case err != nil:
		return err
	case a.output == formatJSON:
		err = a.printJSON(statusReport{a.newHeader("Status"), report})
	default:
		// Unlike printText, this does not open with a controller that is down, which is the report's first line already.
		_, err = fmt.Fprint(a.Out, a.describeStatus(report, commands))
	}
	if len(withheld) > 0 {
		a.warn("give these commands your " + text.Series(withheld, len(withheld), "and") + " too: a secret or a pipe is not repeated")
	}
	if err == nil && report.Wrong() {
		return errFindings
	}
	return err
}

// repeatFlags finds the flags that another command needs to see the same cluster, and names those that it must not print.
func repeatFlags(flags *pflag.FlagSet) (commands status.Commands, withheld []string) {
	commands.Offline = flags.Changed("from")
	flags.Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			values = list.GetSlice()
		}
		isSource := slices.Contains([]string{"from", "prices", "instance-types"}, flag.Name)
		words := lo.Map(values, func(value string, _ int) string { return "--" + flag.Name + "=" + value })
		switch {
		case flag.Name == "output" || flag.Name == "namespace":
		case flag.Name == "token" || flag.Name == "password" || slices.ContainsFunc(values, mayHoldSecret) || isSource && isPipe(values[0]):
			withheld = append(withheld, "--"+flag.Name)
		case isSource:
			commands.Sources = append(commands.Sources, words...)
		default:
			commands.Connection = append(commands.Connection, words...)
		}
	})
	return commands, withheld
}

func mayHoldSecret(value string) bool {
	address, err := url.Parse(value)
	return strings.Contains(value, "://") && (err != nil || address.User != nil || address.RawQuery != "")
}

func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular()
}
