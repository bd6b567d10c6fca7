package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	"github.com/plumbline/plumbline/internal/text"
)

// mostBlocks is how many different answers are printed for a pool or the fleet. The table after them counts every node.
const mostBlocks = 10

func wasteOfAll(nodes []whynode.Answer) float64 {
	return lo.SumBy(nodes, func(n whynode.Answer) float64 { return lo.FromPtr(n.Waste) })
}

// likeAnswers puts together the nodes of which one answer is true, as they are of one pool and type, run the same workloads
// and have the same causes and fixes: the stuck first, and then the largest waste.
func likeAnswers(nodes []whynode.Answer) [][]whynode.Answer {
	blocks := lo.PartitionBy(nodes, func(n whynode.Answer) string {
		shown := lo.Map(lo.Slice(n.Fixes, 0, 2), func(fix whynode.Fix, _ int) string { return fmt.Sprint(fix.Text, fix.Commands) })
		causes := lo.Map(n.Reasons, func(r nodecause.Reason, _ int) nodecause.Cause { return r.Cause })
		return fmt.Sprint(n.State, n.Stuck, n.Verdict, causes, shown, []string{n.NodePool, n.InstanceType, n.CapacityType}, n.Workloads)
	})
	// The stuck have come first among the nodes.
	stuck, others := lo.FilterReject(blocks, func(alike []whynode.Answer, _ int) bool { return alike[0].Stuck })
	slices.SortStableFunc(others, func(a, b []whynode.Answer) int { return cmp.Compare(wasteOfAll(b), wasteOfAll(a)) })
	return append(stuck, others...)
}

func (a *app) describeGroups(out *nodeLines, question whynode.Question, report whynode.Report) {
	blocks := likeAnswers(report.Nodes)
	for _, alike := range lo.Slice(blocks, 0, mostBlocks) {
		first, names := alike[0], lo.Map(alike, func(n whynode.Answer, _ int) string { return n.Title() })
		title := first.Title()
		if len(alike) > 1 {
			title = fmt.Sprintf("%s and %d like it", title, len(alike)-1)
		}
		summary, began := splitSummary(first)
		fmt.Fprintf(&out.Builder, "%s: %s\n", a.paint(bold, title), a.paint(lo.Ternary(first.Stuck, red, green), summary))
		a.describeCauses(out, first, 2, lo.Ternary(len(blocks) > 1, 1, 2))
		out.add("Began", began)
		out.addPool(first)
		out.add("Drift", nodecause.Sentences(first.Drift))
		if first.Stuck {
			out.addExpiry(first)
		}
		if waste := wasteOfAll(alike); waste >= 0.0005 {
			out.add("Waste", fmt.Sprintf("$%.3f an hour%s", waste, lo.Ternary(len(alike) > 1, " in all", "")))
		}
		if len(alike) > 1 {
			out.add("Nodes", nodecause.Some(names))
		}
		out.WriteString("\n")
	}
	if rest := lo.Flatten(lo.Slice(blocks, mostBlocks, len(blocks))); len(rest) > 0 {
		fmt.Fprintf(&out.Builder, "Not shown: %s with other answers. -o json has them all.\n\n", text.Count(len(rest), "node"))
	}
	describeTotals(out, report)
	out.addList("Cut short, to be quick", searchCuts(question, report))
}

func describeTotals(out *nodeLines, report whynode.Report) {
	rows := [][]string{{"STATE", "CAUSE", "NODES", "WASTE/HOUR", "IDLE CPU"}}
	for _, g := range report.Groups {
		waste := lo.Ternary(g.Unpriced == len(g.Nodes), "unknown", fmt.Sprintf("$%.2f", g.Waste)+lo.Ternary(g.Unpriced > 0, "+", ""))
		rows = append(rows, []string{string(g.State), string(g.Cause) + lo.Ternary(g.Stuck, " (stuck)", ""), fmt.Sprint(len(g.Nodes)), waste, fmt.Sprintf("%.1f", g.IdleCPU)})
	}
	out.WriteString(layOut(rows))
	if priced, found := lo.Find(report.Nodes, func(n whynode.Answer) bool { return n.Price != nil }); found {
		fmt.Fprintf(&out.Builder, "Waste is what each node's first fix saves, at %s. Two fixes may save the same dollar.\n", priced.PriceSource.Words())
	}
}

// searchCuts says what the search had no time for, with the command that would have.
func searchCuts(question whynode.Question, report whynode.Report) (cuts []string) {
	for _, cut := range []struct {
		nodes []string
		words string
	}{{report.Unsearched, "%s not searched for causes, and may waste more"}, {report.Unrehearsed, "%s not given a fix, as none was rehearsed"}} {
		if len(cut.nodes) == 0 {
			continue
		}
		left := lo.Keyify(cut.nodes)
		worst, _ := lo.Find(report.Nodes, func(n whynode.Answer) bool { return lo.HasKey(left, n.Title()) })
		command := "kubectl plumbline why nodepool/" + worst.NodePool
		if question.Kind == whynode.NodePool {
			command += " --" + searchFlag + " 5m"
		}
		subject := text.Count(len(cut.nodes), "node") + lo.Ternary(len(cut.nodes) == 1, " was", " were")
		cuts = append(cuts, fmt.Sprintf(cut.words, subject)+fmt.Sprintf(", such as %s: %s", worst.Title(), command))
	}
	return cuts
}
