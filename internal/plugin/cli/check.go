package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/check/clustercheck"
	"github.com/plumbline/plumbline/internal/plugin/check/filecheck"
	"github.com/plumbline/plumbline/internal/plugin/check/findings"
	"github.com/plumbline/plumbline/internal/plugin/check/swap"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

// checkReport is what `check` prints.
type checkReport struct {
	header
	*findings.Report
	Swap *swap.Report `json:"swap,omitempty"`
}

type checkOptions struct {
	files     []string
	ignore    []string
	karpenter string
	swap      bool
}

func (a *app) checkCommand() *cobra.Command {
	var options checkOptions
	cmd := &cobra.Command{
		Use:   "check [-f FILE|DIR|-]",
		Short: "Find mistakes in NodePools, EC2NodeClasses and nodes, in the cluster or in files",
		Long: `Find mistakes in NodePools and EC2NodeClasses before a pod is stuck on them.

Without -f it reads the cluster. It then also compares nodes with their pools, and says whether the
controller's image can be swapped safely. With -f it reads manifests and needs no cluster.
Errors exit 1. Notes may be intended, and exit 0.`,
		Example: `  kubectl plumbline check
  kubectl plumbline check -f clusters/prod
  kubectl plumbline check -f . --ignore UnexpandedVariable -o github
  helm template ./nodes | kubectl plumbline check -f -`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && len(options.files) == 0 {
				return fmt.Errorf("unexpected argument %s: to check a file, pass it with -f", text.Quote(args[0]))
			}
			// The shell turns -f *.yaml into one flag and several arguments.
			options.files = append(options.files, args...)
			return a.runCheck(cmd.Context(), options)
		},
	}
	cmd.Flags().StringArrayVarP(&options.files, "filename", "f", nil, "A manifest, a Terraform file or a template, a directory to search for them, or - for standard input; may be repeated")
	a.addClusterFlags(cmd)
	a.addInstanceTypesFlag(cmd)
	cmd.Flags().StringVar(&options.karpenter, "karpenter", "", "With -f, the line of Karpenter that the files are for: "+line.Choices()+"; the default is the newest")
	lo.Must0(cmd.RegisterFlagCompletionFunc("karpenter", cobra.FixedCompletions(lo.Map(line.Served, func(l line.Line, _ int) string { return l.Name }), cobra.ShellCompDirectiveNoFileComp)))
	cmd.Flags().BoolVar(&options.swap, "swap", false, "Exit 1 only if it is not known to be safe to swap the controller's image")
	cmd.Flags().StringSliceVar(&options.ignore, "ignore", nil, "Checks to silence for this run, by the names shown in brackets; for one object, use the annotation "+apis.IgnoreChecksAnnotation)
	lo.Must0(cmd.RegisterFlagCompletionFunc("ignore", cobra.FixedCompletions(check.Names(), cobra.ShellCompDirectiveNoFileComp)))
	a.offerFormats(cmd, formatSARIF, formatGitHub)
	for _, ofCluster := range []string{"swap", "from", "prices"} {
		cmd.MarkFlagsMutuallyExclusive("filename", ofCluster)
	}
	return cmd
}

func (a *app) runCheck(ctx context.Context, options checkOptions) error {
	ignored, err := check.ParseNames(strings.Join(options.ignore, ","))
	if err != nil {
		return fmt.Errorf("--ignore: %w", err)
	}
	if len(options.files) == 0 && (a.output == formatSARIF || a.output == formatGitHub) {
		return fmt.Errorf("-o %s points at lines in files, so it needs -f", a.output)
	}
	if ctx, err = options.withLine(ctx); err != nil {
		return err
	}
	report := checkReport{Report: findings.NewReport(ignored)}
	if len(options.files) > 0 {
		err = a.checkFiles(ctx, options.files, report.Report)
	} else {
		report.Swap, err = a.checkCluster(ctx, report.Report)
	}
	if err != nil {
		return err
	}
	report.header = a.newHeader("Check")
	if err := a.printCheck(report); err != nil {
		return err
	}
	if options.swap && report.Swap.Verdict != swap.Safe || !options.swap && report.Errors > 0 {
		return errFindings
	}
	return nil
}

func (o checkOptions) withLine(ctx context.Context) (context.Context, error) {
	chosen, served := line.Of(o.karpenter)
	switch {
	case o.karpenter == "":
		return ctx, nil
	case len(o.files) == 0:
		return ctx, errors.New("--karpenter is for files, so it needs -f: a cluster tells its own line")
	case !served:
		return ctx, fmt.Errorf("--karpenter is %s: use %s", text.Quote(o.karpenter), line.Choices())
	}
	return line.Into(ctx, chosen), nil
}

func (a *app) checkFiles(ctx context.Context, arguments []string, report *findings.Report) error {
	catalog, err := openCatalog(a.instanceTypes)
	if err != nil {
		return err
	}
	input, err := manifest.Load(arguments, a.In)
	if err == nil {
		filecheck.Run(ctx, input, catalog, a.instanceTypes == "", report)
	}
	return err
}

func (a *app) checkCluster(ctx context.Context, report *findings.Report) (*swap.Report, error) {
	var verdict *swap.Report
	err := a.withCluster(ctx, func(ctx context.Context, picture *cluster.Picture, _ func(string)) (err error) {
		picture.Prefetch()
		verdict, err = clustercheck.Run(ctx, picture, lo.FromPtr(a.file).Findings, report)
		return err
	})
	if errors.Is(err, errNoCluster) {
		return nil, fmt.Errorf("%w; to check files with no cluster, pass -f", err)
	}
	return verdict, err
}
