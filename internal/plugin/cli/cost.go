package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/plugin/cost"
)

// costReport is the JSON document of `cost`.
type costReport struct {
	header
	cost.Report
}

func (a *app) costCommand() *cobra.Command {
	var question cost.Question
	cmd := &cobra.Command{
		Use:   "cost",
		Short: "Show what Karpenter's nodes cost, how low that could go, and the changes that would lower it",
		Long: `Show what Karpenter's nodes cost by pool, namespace, capacity type and AZ ID, and how much of that stands idle.
The floor is a lower bound for the same pods in the same pools. Each saving was rehearsed on a copy of the cluster,
and comes with its patch and what it restarts.

These are EC2's prices, without your discounts. It exits 0 whatever it finds.`,
		Example: `  kubectl plumbline cost
  kubectl plumbline cost --search-for 0 -o json
  kubectl plumbline cost --from cluster.json.gz -o markdown`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("namespace") {
				a.warn("--namespace has no effect: the bill is the whole cluster's, with a row for each namespace")
			}
			return a.cost(cmd.Context(), question)
		},
	}
	cmd.Flags().DurationVar(&question.SearchTime, "search-for", 35*time.Second, "The longest to look for savings, dearest pool first. With 0, only the bill and the floor are shown")
	a.addClusterFlags(cmd)
	a.addInstanceTypesFlag(cmd)
	a.offerFormats(cmd, formatMarkdown)
	return cmd
}

func (a *app) cost(ctx context.Context, question cost.Question) error {
	if question.SearchTime < 0 {
		return errors.New("--search-for cannot be negative")
	}
	var report cost.Report
	err := a.withCluster(ctx, func(ctx context.Context, picture *cluster.Picture, progress func(string)) (err error) {
		picture.Prefetch()
		question.Progress = progress
		report, err = cost.Ask(ctx, picture, question)
		return err
	})
	switch {
	case err != nil:
		return err
	case a.output == formatJSON:
		return a.printJSON(costReport{a.newHeader("Cost"), report})
	case a.output == formatMarkdown:
		_, err = fmt.Fprint(a.Out, a.costMarkdown(report))
		return err
	}
	return a.printText(a.costText(report, printers.IsTerminal(a.Out)))
}
