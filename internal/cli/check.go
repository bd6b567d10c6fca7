package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/plumbline/plumbline/internal/clustercheck"
	"github.com/plumbline/plumbline/internal/filecheck"
	"github.com/plumbline/plumbline/internal/findings"
	"github.com/plumbline/plumbline/internal/manifest"
	"github.com/plumbline/plumbline/internal/offline"
	"github.com/plumbline/plumbline/internal/swap"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/pkg/check"
)

// checkReport is what `check` prints.
type checkReport struct {
	header
	// Objects counts Karpenter's objects in files, or the cluster's pools, classes and nodes.
	Objects  int                `json:"objects"`
	Errors   int                `json:"errors"`
	Notes    int                `json:"notes"`
	Findings []findings.Finding `json:"findings"`
	Swap     *swap.Report       `json:"swap,omitempty"`
}

type checkOptions struct {
	files         []string
	instanceTypes string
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
  helm template ./nodes | kubectl plumbline check -f -`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && len(options.files) == 0 {
				return fmt.Errorf("unexpected argument %s: to check a file, pass it with -f", text.Quote(args[0]))
			}
			// The shell turns -f *.yaml into one flag and several arguments.
			options.files = append(options.files, args...)
			return a.runCheck(cmd, options)
		},
	}
	cmd.Flags().StringArrayVarP(&options.files, "filename", "f", nil, "A manifest, a directory to search for .yaml, .yml and .json files, or - for standard input; may be repeated")
	cmd.Flags().StringVar(&options.instanceTypes, "instance-types", "", "A file holding the JSON output of 'aws ec2 describe-instance-types', to use in place of the embedded catalogue")
	cmd.Flags().BoolVar(&options.swap, "swap", false, "Exit 1 only if it is not known to be safe to swap the controller's image")
	cmd.MarkFlagsMutuallyExclusive("filename", "swap")
	return cmd
}

func (a *app) runCheck(cmd *cobra.Command, options checkOptions) error {
	catalog, err := openCatalog(options.instanceTypes)
	if err != nil {
		return err
	}
	var report checkReport
	if recorded := options.instanceTypes == ""; len(options.files) > 0 {
		report, err = a.checkFiles(cmd.Context(), options.files, catalog, recorded)
	} else {
		report, err = a.checkCluster(cmd.Context(), catalog, recorded)
	}
	if err != nil {
		return err
	}
	report.header = newHeader("Check")
	report.Findings = append([]findings.Finding{}, report.Findings...) // never null
	report.Errors = lo.CountBy(report.Findings, func(f findings.Finding) bool { return f.Severity == check.Error })
	report.Notes = len(report.Findings) - report.Errors
	if err := a.printCheck(report); err != nil {
		return err
	}
	if options.swap && report.Swap.Verdict != swap.Safe || !options.swap && report.Errors > 0 {
		return errFindings
	}
	return nil
}

func (a *app) checkFiles(ctx context.Context, arguments []string, catalog *offline.Provider, recorded bool) (checkReport, error) {
	input, err := manifest.Load(arguments, a.In)
	if err != nil {
		return checkReport{}, err
	}
	return checkReport{Objects: len(input.Objects), Findings: filecheck.Run(ctx, input, catalog, recorded)}, nil
}

func (a *app) checkCluster(ctx context.Context, catalog *offline.Provider, recorded bool) (checkReport, error) {
	reader, err := a.cluster()
	if err != nil {
		return checkReport{}, fmt.Errorf("%w; to check files with no cluster, pass -f", err)
	}
	result, err := clustercheck.Run(ctx, reader, catalog, recorded)
	return checkReport{Objects: result.Objects, Findings: result.Findings, Swap: result.Swap}, err
}

// openCatalog reads the file that --instance-types names, or returns the embedded catalogue.
func openCatalog(path string) (*offline.Provider, error) {
	if path == "" {
		return offline.Embedded(), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--instance-types: %w", err)
	}
	catalog, err := offline.Read(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, fmt.Errorf("--instance-types %s: %w", path, err)
	}
	return catalog, nil
}

func (a *app) printCheck(report checkReport) error {
	if a.output == formatJSON {
		return a.printJSON(report)
	}
	var out strings.Builder
	for _, f := range report.Findings {
		if f.File != "" {
			fmt.Fprint(&out, a.paint(bold, fmt.Sprintf("%s:%d:", f.File, f.Line)), " ")
		}
		fmt.Fprint(&out, a.paint(lo.Ternary(f.Severity == check.Error, red, yellow), string(f.Severity)+":"), " ")
		if f.Kind != "" {
			fmt.Fprint(&out, text.Line(strings.TrimSpace(f.Kind+" "+f.Name), 300), ": ")
		}
		fmt.Fprintf(&out, "%s [%s]\n    %s\n", text.Line(f.Problem, 1000), f.Code, text.Line(f.Fix, 1000))
	}
	if len(report.Findings) > 0 {
		fmt.Fprintln(&out)
	}
	fmt.Fprintf(&out, "Checked %s: %s, %s.\n", text.Count(report.Objects, "Karpenter object"), text.Count(report.Errors, "error"), text.Count(report.Notes, "note"))
	if judged := report.Swap; judged != nil {
		fmt.Fprintln(&out, "\n"+text.Escape(judged.Running.String()))
		fmt.Fprintln(&out, "Swapping the image:", a.paint(lo.Ternary(judged.Verdict == swap.Safe, green, yellow), string(judged.Verdict)))
		for _, reason := range judged.Reasons {
			fmt.Fprintln(&out, "  -", text.Line(reason, 1000))
		}
	}
	_, err := fmt.Fprint(a.Out, out.String())
	return err
}
