package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/running"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/plugin/whypod"
	"github.com/plumbline/plumbline/internal/text"
)

// planReport is the JSON document of `plan`.
type planReport struct {
	header
	Controller running.Controller `json:"controller"`
	plan.Plan
}

type planOptions struct {
	files, deletions []string
	controller       string
	loseZone, scale  string
	changesOnly      bool
}

func (a *app) planCommand() *cobra.Command {
	var options planOptions
	cmd := &cobra.Command{
		Use:   "plan (-f FILE|DIR|- | --delete KIND/NAME | --lose-zone ZONE | --scale FACTOR)",
		Short: "See what a change would do to nodes, pods and the bill, before applying it",
		Long: `See what applying or deleting objects would do to nodes, pods and the bill. It takes NodePools, EC2NodeClasses,
NodeOverlays, Deployments, StatefulSets, DaemonSets, Jobs, CronJobs and PodDisruptionBudgets. With --lose-zone or
--scale it rehearses an outage or growth, alone or on top of the change.

Each node is kept, edited in place, replaced or deleted. Where only AWS knows, the node is Unknown.
It exits 1 if a change to a pool or a class replaces or deletes a node, or may; if a pod is stranded; or if the API
server would refuse an object.`,
		Example: `  kubectl plumbline plan -f nodes/
  helm template ./shop | kubectl plumbline plan -n shop -f - -o markdown
  kubectl plumbline plan --delete nodepool/batch --delete deploy/shop/web
  kubectl plumbline plan --lose-zone use1-az1
  kubectl plumbline plan --scale 3x`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > 0 && len(options.files) == 0:
				return fmt.Errorf("unexpected argument %s: pass a file with -f, or an object with --delete", text.Quote(args[0]))
			// An empty value, as from a variable that is not set, must not pass for no drill.
			case cmd.Flags().Changed("lose-zone") && options.loseZone == "":
				return errors.New("--lose-zone is empty: give a zone's name or ID, as 'kubectl plumbline zones' lists them")
			case cmd.Flags().Changed("scale") && options.scale == "":
				return errors.New("--scale is empty: give a factor, such as 3x")
			case len(options.files)+len(options.deletions) == 0 && options.loseZone+options.scale == "":
				return errors.New("there is nothing to plan: pass -f FILE, --delete KIND/NAME, --lose-zone ZONE or --scale FACTOR")
			case !lo.Contains([]string{"", "official", "plumbline"}, options.controller):
				return fmt.Errorf("--controller is %s: use official or plumbline", text.Quote(options.controller))
			}
			// The shell turns -f *.yaml into one flag and several arguments.
			options.files = append(options.files, args...)
			return a.runPlan(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&options.files, "filename", "f", nil, "A manifest, a directory to search for .yaml, .yml and .json files, or - for standard input; may be repeated")
	flags.StringSliceVar(&options.deletions, "delete", nil, "An object to delete, as KIND/NAME or KIND/NAMESPACE/NAME, where KIND is "+deletableKinds+"; may be repeated")
	flags.StringVar(&options.loseZone, "lose-zone", "", "The name or ID of a zone whose nodes vanish, and in which nothing can be launched")
	flags.StringVar(&options.scale, "scale", "", "A factor for the replicas of every Deployment and StatefulSet, such as 3x or 0.5x")
	flags.StringVar(&options.controller, "controller", "", "The controller that is running, official or plumbline, if its Deployment does not tell")
	flags.BoolVar(&options.changesOnly, "changes-only", false, "Do not exit 1 for nodes that have drifted already, or are being deleted")
	a.addClusterFlags(cmd)
	a.addInstanceTypesFlag(cmd)
	lo.Must0(cmd.RegisterFlagCompletionFunc("controller", cobra.FixedCompletions([]string{"official", "plumbline"}, cobra.ShellCompDirectiveNoFileComp)))
	a.offerFormats(cmd, formatMarkdown)
	return cmd
}

func (a *app) runPlan(ctx context.Context, options planOptions) error {
	change, err := a.readChange(options)
	if err != nil {
		return err
	}
	report, err := a.makePlan(ctx, change, options)
	if err != nil {
		return err
	}
	switch a.output {
	case formatJSON:
		err = a.printJSON(report)
	case formatMarkdown:
		_, err = fmt.Fprint(a.Out, a.planMarkdown(report.Plan))
	default:
		err = a.printText(a.planText(report.Plan))
	}
	if err == nil && (!report.Harmless(options.changesOnly) || a.problem() != "" && !options.changesOnly) {
		return errFindings
	}
	return err
}

func (a *app) makePlan(ctx context.Context, change plan.Change, options planOptions) (planReport, error) {
	var report planReport
	err := a.withCluster(ctx, func(ctx context.Context, picture *cluster.Picture, progress func(string)) (err error) {
		report.header, report.Controller = a.newHeader("Plan"), picture.Controller
		if options.controller != "" {
			report.Controller = report.Controller.As(options.controller == "plumbline")
		}
		if a.file != nil {
			a.file.Align(ctx, a.view, &change)
		}
		report.Plan, err = plan.Make(ctx, plan.Cluster{Snapshot: picture.Snapshot, Controller: report.Controller, Progress: progress, InstanceTypes: picture.Sold, Price: picture.Price,
			TypesUnder: picture.SoldUnder, PriceDoubt: picture.PriceDoubt, Recording: func(ctx context.Context) *podcause.Recording { return whypod.Recording(ctx, picture) }}, change)
		return err
	})
	return report, err
}
