package cli

import (
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/check/findings"
	"github.com/plumbline/plumbline/internal/plugin/check/swap"
	"github.com/plumbline/plumbline/internal/text"
)

func (a *app) printCheck(report checkReport) error {
	switch a.output {
	case formatJSON:
		return a.printJSON(report)
	case formatSARIF:
		return a.printSARIF(report.Report)
	case formatGitHub:
		return a.printGitHub(report.Report)
	}
	var out strings.Builder
	for _, f := range report.Findings {
		if f.File != "" {
			fmt.Fprint(&out, a.paint(bold, f.File+lo.Ternary(f.Line > 0, fmt.Sprintf(":%d:", f.Line), ":")), " ")
		}
		fmt.Fprint(&out, a.paint(lo.Ternary(f.Severity == check.Error, red, yellow), string(f.Severity)+":"), " ", subject(f))
		fmt.Fprintf(&out, "%s [%s]\n    %s\n", text.Line(f.Problem, 1000), f.Code, text.Line(f.Fix, 1000))
		if f.Cost != nil {
			fmt.Fprintln(&out, "   ", f.Cost.Sentence())
		}
	}
	if len(report.Findings) > 0 {
		fmt.Fprintln(&out)
	}
	fmt.Fprint(&out, summary(report.Report))
	if judged := report.Swap; judged != nil {
		fmt.Fprintln(&out, "\n"+text.Escape(judged.Running.String()))
		fmt.Fprintln(&out, "Swapping the image:", a.paint(lo.Ternary(judged.Verdict == swap.Safe, green, yellow), string(judged.Verdict)))
		for _, reason := range judged.Reasons {
			fmt.Fprintln(&out, "  -", text.Line(reason, 1000))
		}
		if judged.ImageTag != "" {
			fmt.Fprintf(&out, "  The image for this cluster has the tag %s. To build it: make push KARPENTER=%s\n", judged.ImageTag, judged.Line)
		}
		for _, note := range judged.Notes {
			fmt.Fprintln(&out, "  note:", text.Line(note, 1000))
		}
	}
	_, err := fmt.Fprint(a.Out, out.String())
	return err
}

// subject returns "Kind name: ", or "" for a finding that is about no object.
func subject(f findings.Finding) string {
	if f.Kind == "" {
		return ""
	}
	return text.Line(strings.TrimSpace(f.Kind+" "+f.Name), 300) + ": "
}

// summary says what was checked, and what was not.
func summary(report *findings.Report) string {
	var out strings.Builder
	fmt.Fprintf(&out, "Checked %s: %s, %s.\n", text.Count(report.Objects, "Karpenter object"), text.Count(report.Errors, "error"), text.Count(report.Notes, "note"))
	for _, pools := range lo.PartitionBy(report.NotChecked, func(pool findings.OtherPool) string { return pool.Provider }) {
		names := strings.Join(lo.Map(pools, func(pool findings.OtherPool, _ int) string { return pool.Name }), ", ")
		fmt.Fprintf(&out, "%s of another provider (%s) %s not checked beyond the schema: %s.\n",
			text.Count(len(pools), "NodePool"), text.Line(pools[0].Provider, 100), lo.Ternary(len(pools) == 1, "was", "were"), text.Line(names, 500))
	}
	if report.PassedOver > 0 {
		fmt.Fprintf(&out, "Passed over %s with no Karpenter object.\n", text.Count(report.PassedOver, "file"))
	}
	if report.Silenced > 0 {
		fmt.Fprintf(&out, "Silenced %s.\n", text.Count(report.Silenced, "finding"))
	}
	return out.String()
}
