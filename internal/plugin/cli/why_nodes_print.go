package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/history"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	"github.com/plumbline/plumbline/internal/text"
)

// These bound the removals that are printed, and the bytes of each of several. The JSON has them all in full.
const mostRemovals, longestRemoval = 10, 600

// nodeLines is the text of an answer about nodes. Each value is escaped as it is added.
type nodeLines struct{ strings.Builder }

func (out *nodeLines) add(label, value string) {
	if value != "" {
		fmt.Fprintf(&out.Builder, "  %-7s%s\n", label, text.Escape(value))
	}
}

// addAdvice is for a reason that no rehearsed fix lifts.
func (out *nodeLines) addAdvice(label string, r nodecause.Reason) {
	if r.Fix != "" {
		out.add(label, strings.Join(lo.Compact([]string{r.Fix, r.Cost, lo.Ternary(r.Passes(), "", "This has not been rehearsed.")}), " "))
	}
}

func (out *nodeLines) addSources(reasons []nodecause.Reason) {
	sources := lo.Uniq(lo.FilterMap(reasons, func(r nodecause.Reason, _ int) (string, bool) { return r.String() + ", " + r.Field, r.Field != "" }))
	for i, source := range sources {
		out.add(lo.Ternary(i == 0, "From", ""), source)
	}
}

func (out *nodeLines) addList(title string, items []string) {
	if len(items) > 0 {
		fmt.Fprintf(&out.Builder, "\n%s:\n", title)
	}
	for _, item := range items {
		fmt.Fprintln(&out.Builder, "  -", text.Escape(item))
	}
}

func (a *app) describeNodes(question whynode.Question, report whynode.Report) string {
	out := &nodeLines{}
	a.describeRolls(out, report.Rolls)
	// Churn is news, and comes before all but what is stuck. A quiet pool's figures come after its nodes.
	first, later := lo.FilterReject(report.Churn, func(c history.Churn, _ int) bool {
		return c.Churning && !report.Stuck() && !slices.ContainsFunc(report.Nodes, func(n whynode.Answer) bool { return n.Cause == nodecause.ReplacementFails })
	})
	for _, churn := range first {
		a.describeChurn(out, churn)
		out.WriteString("\n")
	}
	switch {
	case question.Single() && len(report.Nodes) == 0:
		fmt.Fprintf(&out.Builder, "%s no longer exists.\n", a.paint(bold, string(question.Kind)+"/"+question.Name))
	case question.Single():
		for _, answer := range report.Nodes {
			a.describeNode(out, answer, report)
		}
	case len(report.Nodes) == 0:
		fmt.Fprintln(&out.Builder, lo.Ternary(question.Kind == whynode.NodePool, "The pool has no nodes now.", "Karpenter has no nodes."))
		out.addPoolChoice("Cause", lo.FromPtr(report.NodePool).Unused)
	default:
		if slices.ContainsFunc(report.Findings, whynode.Finding.ShapesNodes) {
			out.WriteString("Found by check, in what chooses the pool's nodes:\n")
			out.addPoolErrors(report)
			out.WriteString("\n")
		}
		a.describeGroups(out, question, report)
	}
	for _, churn := range later {
		out.WriteString("\n")
		a.describeChurn(out, churn)
	}
	if pool := report.NodePool; pool != nil {
		out.addList("Limits", lo.CoalesceSliceOrEmpty(lo.Map(pool.Limits, func(l whynode.Limit, _ int) string {
			return fmt.Sprintf("%s: %s of %s", l.Resource, l.Used, l.Limit)
		}), []string{"none"}))
		out.addList("Budgets now", lo.Map(pool.Budgets, budgetLine))
	}
	removals := lo.Map(lo.Slice(report.Removals, 0, mostRemovals), func(q whynode.Quote, _ int) string {
		return a.picture.Ago(q.Time) + ": " + lo.Ternary(question.Single(), q.Message, text.Truncate(q.Message, longestRemoval))
	})
	if more := len(report.Removals) - mostRemovals; more > 0 {
		removals = append(removals, fmt.Sprintf("and %d more; -o json has them all", more))
	} else if report.NodePool != nil && len(removals)+len(report.Churn) == 0 {
		who := lo.Ternary(a.picture.Controller.Plumbline, "they are reported", "only Plumbline's controller reports them,")
		removals = []string{"none on record; " + who + " in events that last about an hour"}
	}
	out.addList("Recent removals", removals)
	a.describeBackground(out, report)
	out.addList("Not known from here", report.Unknowns)
	return out.String()
}

func (a *app) describeNode(out *nodeLines, answer whynode.Answer, report whynode.Report) {
	summary, began := splitSummary(answer)
	fmt.Fprintf(&out.Builder, "%s: %s\n", a.paint(bold, answer.Title()), a.paint(lo.Ternary(answer.Stuck, red, green), summary))
	out.addPoolErrors(report)
	a.describeCauses(out, answer, len(answer.Reasons), len(answer.Fixes))
	if len(report.Unsearched)+len(report.Unrehearsed) > 0 {
		left := lo.Ternary(len(report.Unsearched) > 0, "search for what is behind this", "rehearse a fix")
		out.add("Next", fmt.Sprintf("There was no time to %s. To do so, add --%s 2m.", left, searchFlag))
	}
	out.add("Began", began)
	out.addPool(answer)
	for _, reason := range answer.Drift {
		out.add("Drift", reason.Message)
		out.addAdvice("", reason)
	}
	out.addExpiry(answer)
	if answer.Price != nil && lo.FromPtr(answer.Waste) > 0 {
		out.add("Waste", fmt.Sprintf("$%.3f of its $%.3f an hour, at %s", *answer.Waste, *answer.Price, answer.PriceSource.Words()))
	} else if answer.Price != nil {
		out.add("Price", fmt.Sprintf("$%.3f an hour, at %s", *answer.Price, answer.PriceSource.Words()))
	}
	facts := lo.Compact([]string{answer.InstanceType, answer.CapacityType, answer.Zone})
	if answer.NodeClaim != "" {
		facts = append(facts, "NodeClaim "+answer.NodeClaim)
	}
	if answer.NodePool != "" {
		facts = append(facts, "NodePool "+answer.NodePool)
	}
	out.add("Node", strings.Join(facts, ", "))
	out.addSources(slices.Concat(answer.Reasons, answer.Drift))
	if word := answer.Controller; word != nil && (answer.Verdict == whynode.Undecided || answer.Price == nil) {
		fmt.Fprintf(&out.Builder, "\n  The controller said, %s: %s\n", a.picture.Ago(word.Time), text.Escape(history.Brief(word.Message)))
	}
	out.addList("Why this type, at "+cmp.Or(answer.PriceSource.Words(), "a guess at the order of prices"), typeLines(answer))
}

// needsOwnFix is for a reason that the fixes for others leave as it is.
func needsOwnFix(r nodecause.Reason) bool {
	return slices.Contains([]nodecause.Cause{nodecause.NotReady, nodecause.Resource, nodecause.StartupTaint, nodecause.DoNotDisrupt}, r.Cause)
}

// mostAlike is how many reasons of one cause are printed, such as pods that a drain waits for.
const mostAlike = 3

// describeCauses puts each of the first few fixes after the last reason that it lifts, and the owner's choices at the end.
// Beyond those reasons, it prints the first few.
func (a *app) describeCauses(out *nodeLines, answer whynode.Answer, mostReasons, mostFixes int) {
	choices, fixes := lo.FilterReject(answer.Fixes, func(fix whynode.Fix, _ int) bool { return fix.Choice != "" })
	choices, fixes = lo.Slice(choices, 0, mostFixes-len(fixes)), lo.Slice(fixes, 0, mostFixes)
	lifted := lo.FlatMap(fixes, func(fix whynode.Fix, _ int) []int { return fix.Reasons })
	// A cause is left out along with its fix.
	others := lo.FlatMap(answer.Fixes, func(fix whynode.Fix, _ int) []int { return lo.Ternary(fix.Choice == "", fix.Reasons, nil) })
	printed, label := map[nodecause.Cause]int{}, "Fix"
	printFixes := func(upTo int) {
		for ; len(fixes) > 0 && lo.Max(fixes[0].Reasons) <= upTo; fixes, label = fixes[1:], "Or" {
			a.printFix(&out.Builder, label, fixes[0].Fix)
		}
	}
	for i, reason := range answer.Reasons {
		if printed[reason.Cause]++; slices.Contains(lifted, i) || !slices.Contains(others, i) && i < mostReasons && printed[reason.Cause] <= mostAlike {
			out.add(lo.Ternary(i == 0, "Cause", "Also"), reason.Message)
			label = "Fix"
			if (len(lifted) == 0 || !slices.Contains(lifted, i) && needsOwnFix(reason)) && printed[reason.Cause] == 1 {
				out.addAdvice("Fix", reason)
			}
		} else if i < mostReasons && printed[reason.Cause] == mostAlike+1 {
			rest := lo.CountBy(answer.Reasons[i:], func(r nodecause.Reason) bool { return r.Cause == reason.Cause })
			out.add("", fmt.Sprintf("And %d more of that kind; -o json has them all.", rest))
		}
		printFixes(i)
	}
	printFixes(len(answer.Reasons))
	for _, choice := range choices {
		a.printFix(&out.Builder, "Option", choice.Fix)
	}
}
