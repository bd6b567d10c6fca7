package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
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
	changesOnly      bool
}

func (a *app) planCommand() *cobra.Command {
	var options planOptions
	cmd := &cobra.Command{
		Use:   "plan (-f FILE|DIR|- | --delete KIND/NAME)",
		Short: "See which nodes a change would replace, before applying it",
		Long: `See what applying NodePools and EC2NodeClasses, or deleting them, would do to nodes and pods.

Each node is kept, edited in place, replaced or deleted. Where only AWS knows, the node is Unknown.
It exits 1 if a node is replaced, deleted or unknown, a pod is stranded, or the API server would refuse an object.`,
		Example: `  kubectl plumbline plan -f nodes/
  helm template ./nodes | kubectl plumbline plan -f - -o markdown
  kubectl plumbline plan --delete nodepool/batch`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > 0 && len(options.files) == 0:
				return fmt.Errorf("unexpected argument %s: pass a file with -f, or an object with --delete", text.Quote(args[0]))
			case len(options.files)+len(options.deletions) == 0:
				return errors.New("there is nothing to plan: pass -f FILE, or --delete KIND/NAME")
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
	flags.StringSliceVar(&options.deletions, "delete", nil, "A nodepool, ec2nodeclass, nodeclaim or node to delete, as KIND/NAME; may be repeated")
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
			a.file.Align(ctx, a.view, change)
		}
		report.Plan, err = plan.Make(ctx, plan.Cluster{Snapshot: picture.Snapshot, Controller: report.Controller, Progress: progress, InstanceTypes: picture.Sold, Price: picture.Price,
			PriceDoubt: picture.PriceDoubt, Recording: func(ctx context.Context) *podcause.Recording { return whypod.Recording(ctx, picture) }}, change)
		return err
	})
	return report, err
}

// readChange fails on whatever may hide an object, since a plan without it would keep its nodes.
func (a *app) readChange(options planOptions) (plan.Change, error) {
	var change plan.Change
	for _, deletion := range options.deletions {
		object, err := parseDeletion(deletion)
		if err != nil {
			return change, err
		}
		change.Deletions = append(change.Deletions, object)
	}
	if len(options.files) == 0 {
		return change, nil
	}
	input, err := manifest.Load(options.files, a.In, plan.OtherKinds()...)
	if err != nil {
		return change, err
	}
	if broken, found := lo.First(input.Broken); found {
		return change, fmt.Errorf("%s:%d is not valid YAML or JSON: %s%s", broken.File, broken.Line, broken.Cause,
			lo.Ternary(broken.Templated, "; if it is a template, render it first: helm template ... | kubectl plumbline plan -f -", ""))
	}
	if unread, found := lo.First(input.Unread); found {
		return change, fmt.Errorf("%s:%d: %s %s", unread.File, unread.Line, unread.Reason, strings.ReplaceAll(unread.Fix, "plumbline check", "plumbline plan"))
	}
	if len(input.Objects)+len(change.Deletions) == 0 {
		return change, fmt.Errorf("found no NodePool or EC2NodeClass in %s", strings.Join(lo.Replace(options.files, "-", "<stdin>", -1), ", "))
	}
	change.Manifests, change.Others = plan.ManifestsOf(input.Objects), plan.ManifestsOf(input.Others)
	for _, unread := range input.OthersUnread {
		change.Unread = append(change.Unread, fmt.Sprintf("%s:%d: %s", unread.File, unread.Line, unread.Reason))
	}
	// A kubeconfig that cannot be read is reported when the cluster is.
	change.Namespace, _ = a.namespace()
	return change, nil
}

func parseDeletion(argument string) (diagnose.Object, error) {
	written, name, _ := strings.Cut(argument, "/")
	kind := snapshot.KindNamed(written).Kind
	if !slices.Contains([]string{diagnose.KindPool, diagnose.KindClass, diagnose.KindClaim, diagnose.KindNode}, kind) || name == "" {
		return diagnose.Object{}, fmt.Errorf("--delete is %s: write KIND/NAME, where KIND is nodepool, ec2nodeclass, nodeclaim or node", text.Quote(argument))
	}
	return diagnose.Object{Kind: kind, Name: name}, nil
}
