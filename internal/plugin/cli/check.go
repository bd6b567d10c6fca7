package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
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
	files         []string
	ignore        []string
	instanceTypes string
	karpenter     string
	swap          bool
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
	cmd.Flags().StringArrayVarP(&options.files, "filename", "f", nil, "A manifest, a directory to search for .yaml, .yml and .json files, or - for standard input; may be repeated")
	cmd.Flags().StringVar(&options.instanceTypes, "instance-types", "", "A file holding the JSON output of 'aws ec2 describe-instance-types', to use in place of the embedded catalogue")
	cmd.Flags().StringVar(&options.karpenter, "karpenter", "", "With -f, the line of Karpenter that the files are for: "+line.Choices()+"; the default is the newest")
	lo.Must0(cmd.RegisterFlagCompletionFunc("karpenter", cobra.FixedCompletions(lo.Map(line.Served, func(l line.Line, _ int) string { return l.Name }), cobra.ShellCompDirectiveNoFileComp)))
	cmd.Flags().BoolVar(&options.swap, "swap", false, "Exit 1 only if it is not known to be safe to swap the controller's image")
	cmd.Flags().StringSliceVar(&options.ignore, "ignore", nil, "Checks to silence for this run, by the names shown in brackets; for one object, use the annotation "+apis.IgnoreChecksAnnotation)
	lo.Must0(cmd.RegisterFlagCompletionFunc("ignore", cobra.FixedCompletions(check.Names(), cobra.ShellCompDirectiveNoFileComp)))
	a.offerFormats(cmd, formatSARIF, formatGitHub)
	cmd.MarkFlagsMutuallyExclusive("filename", "swap")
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
	catalog, err := openCatalog(options.instanceTypes)
	if err != nil {
		return err
	}
	report := checkReport{header: newHeader("Check"), Report: findings.NewReport(ignored)}
	if recorded := options.instanceTypes == ""; len(options.files) > 0 {
		err = a.checkFiles(ctx, options.files, catalog, recorded, report.Report)
	} else {
		report.Swap, err = a.checkCluster(ctx, catalog, recorded, report.Report)
	}
	if err != nil {
		return err
	}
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

func (a *app) checkFiles(ctx context.Context, arguments []string, catalog *instancetypes.Provider, recorded bool, report *findings.Report) error {
	input, err := manifest.Load(arguments, a.In)
	if err == nil {
		filecheck.Run(ctx, input, catalog, recorded, report)
	}
	return err
}

func (a *app) checkCluster(ctx context.Context, catalog *instancetypes.Provider, recorded bool, report *findings.Report) (*swap.Report, error) {
	var verdict *swap.Report
	err := a.withCluster(ctx, func(ctx context.Context, reader client.Reader, _ func(string)) (err error) {
		if verdict, err = clustercheck.Run(ctx, reader, catalog, recorded, report); err != nil {
			return err
		}
		return reportUnusable(ctx, reader, report)
	})
	if errors.Is(err, errNoCluster) {
		return nil, fmt.Errorf("%w; to check files with no cluster, pass -f", err)
	}
	return verdict, err
}

// reportUnusable adds a finding for each pool and class that a snapshot leaves out, and that no other check has seen.
func reportUnusable(ctx context.Context, reader client.Reader, report *findings.Report) error {
	view, kinds := snapshot.New(reader), []runtime.Object{&karpv1.NodePool{}, &awsv1.EC2NodeClass{}}
	err := view.Load(ctx, kinds...)
	for _, bad := range view.Unusable(kinds...) {
		report.Add(findings.Finding{Kind: bad.Kind, Name: bad.Name, Finding: check.Finding{Severity: check.Error, Code: "Invalid",
			Problem: fmt.Sprintf("Karpenter cannot use it: %v.", bad.Cause), Fix: "Correct that value. Nothing else in the object was checked."}}, nil)
	}
	return err
}

// openCatalog reads the file that --instance-types names, or returns the embedded catalogue.
func openCatalog(path string) (*instancetypes.Provider, error) {
	if path == "" {
		return instancetypes.Embedded(), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--instance-types: %w", err)
	}
	catalog, err := instancetypes.Read(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, fmt.Errorf("--instance-types %s: %w", path, err)
	}
	return catalog, nil
}
