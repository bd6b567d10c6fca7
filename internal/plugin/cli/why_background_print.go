package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
)

// splitSummary keeps the story of a stuck deletion for after its cause. EC2's deadline is too urgent for that.
func splitSummary(answer whynode.Answer) (first, later string) {
	story, deleting := strings.CutPrefix(answer.Summary, "It is being deleted. That began ")
	if !deleting || !answer.Stuck {
		return answer.Summary, ""
	}
	return "It is being deleted, and is stuck.", story
}

// addPoolChoice says why pods are in one pool and not in another. reason may be nil.
func (out *nodeLines) addPoolChoice(label string, reason *nodecause.Reason) {
	if reason != nil {
		out.add(label, reason.Message)
		out.add("", reason.Fix)
	}
}

// addPool leaves out the order of pools where the cause has told it.
func (out *nodeLines) addPool(answer whynode.Answer) {
	if answer.Pool != nil && answer.Cause == nodecause.PoolOrder {
		out.add("Pool", answer.Pool.Fix)
		return
	}
	out.addPoolChoice("Pool", answer.Pool)
}

// addExpiry leaves out one that is so near that it is the cause.
func (out *nodeLines) addExpiry(answer whynode.Answer) {
	if answer.Expiry != nil && answer.Cause != answer.Expiry.Cause {
		out.add("Expiry", answer.Expiry.Message)
	}
}

// typeLines leaves out what the causes have said, and all of it beside a fix.
func typeLines(answer whynode.Answer) []string {
	if slices.ContainsFunc(answer.Fixes, func(fix whynode.Fix) bool { return fix.Choice == "" }) {
		return nil
	}
	return lo.FilterMap(answer.Type, func(r nodecause.Reason, _ int) (string, bool) {
		return r.Message, !slices.ContainsFunc(answer.Reasons, func(cause nodecause.Reason) bool { return strings.Contains(cause.Message, r.Message) })
	})
}

func budgetLine(b whynode.Budget, _ int) string {
	if b.Disrupting == 0 {
		return b.Reason + ": " + b.Message
	}
	return fmt.Sprintf("%s: %s. With %d going or not Ready, %d more may go", b.Reason, b.Message, b.Disrupting, b.Allowed)
}

func (a *app) describeBackground(out *nodeLines, report whynode.Report) {
	for _, p := range report.Allowed {
		fmt.Fprintf(&out.Builder, "\nWhy the pool lets a node go as %s:\n", p.Removal)
		for i, fact := range p.Facts {
			out.add(lo.Ternary(i == 0, "Cause", ""), fact)
		}
		for i, fix := range p.Fixes {
			fix.Text += " This has not been rehearsed."
			a.printFix(&out.Builder, lo.Ternary(i == 0, "Fix", "Also"), fix)
		}
	}
	out.addList("Found by check", lo.FilterMap(report.Findings, func(f whynode.Finding, _ int) (string, bool) {
		return findingSentence(f), !comesFirst(f, report)
	}))
}

func findingSentence(f whynode.Finding) string {
	return strings.TrimSpace(fmt.Sprintf("%s: %s %s", f.Object, f.Problem, f.Fix))
}

// comesFirst is for an error that has had a part in the type of each node of the answer.
func comesFirst(f whynode.Finding, report whynode.Report) bool {
	return len(report.Nodes) > 0 && f.ShapesNodes()
}

func (out *nodeLines) addPoolErrors(report whynode.Report) {
	for _, f := range report.Findings {
		if comesFirst(f, report) {
			out.add("Error", findingSentence(f))
		}
	}
}
