package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/samber/lo"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/history"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	"github.com/plumbline/plumbline/internal/text"
)

// mostRemovals is how many are printed. The JSON has them all.
const mostRemovals = 10

// nodeLines is the text of an answer about nodes. Each value is escaped as it is added.
type nodeLines struct{ strings.Builder }

func (out *nodeLines) add(label, value string) {
	if value != "" {
		fmt.Fprintf(&out.Builder, "  %-7s%s\n", label, text.Escape(value))
	}
}

func (out *nodeLines) addReason(label string, r nodecause.Reason) {
	out.add(label, r.Message)
	if r.Field != "" {
		out.add("From", r.String()+", "+r.Field)
	}
	out.add("Fix", r.Fix)
	out.add("Cost", r.Cost)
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
	// Churn is news, and comes first. A quiet pool's figures come after its nodes.
	churning, quiet := lo.FilterReject(report.Churn, func(c history.Churn, _ int) bool { return c.Churning })
	for _, churn := range churning {
		a.describeChurn(out, churn)
		out.WriteString("\n")
	}
	switch single := question.Kind == whynode.Node || question.Kind == whynode.NodeClaim; {
	case single && len(report.Nodes) == 0:
		fmt.Fprintf(&out.Builder, "%s no longer exists.\n", a.paint(bold, string(question.Kind)+"/"+question.Name))
	case single:
		for _, answer := range report.Nodes {
			a.describeNode(out, answer)
		}
	case len(report.Nodes) == 0:
		fmt.Fprintln(&out.Builder, "Karpenter has no such nodes.")
	default:
		a.describeGroups(out, report)
	}
	for _, churn := range quiet {
		out.WriteString("\n")
		a.describeChurn(out, churn)
	}
	if pool := report.NodePool; pool != nil {
		out.addList("Limits", lo.CoalesceSliceOrEmpty(lo.Map(pool.Limits, func(l whynode.Limit, _ int) string {
			return fmt.Sprintf("%s: %s of %s", l.Resource, l.Used, l.Limit)
		}), []string{"none"}))
		out.addList("Budgets now", lo.Map(pool.Budgets, func(b whynode.Budget, _ int) string {
			return fmt.Sprintf("%s: %s; %d more may go, beside %d going or not Ready", b.Reason, b.Message, b.Allowed, b.Disrupting)
		}))
	}
	removals := lo.Map(lo.Slice(report.Removals, 0, mostRemovals), func(q whynode.Quote, _ int) string { return a.picture.Ago(q.Time) + ": " + q.Message })
	if more := len(report.Removals) - mostRemovals; more > 0 {
		removals = append(removals, fmt.Sprintf("and %d more; -o json has them all", more))
	} else if report.NodePool != nil && len(removals)+len(report.Churn) == 0 {
		removals = []string{"none on record; only Plumbline's controller reports them, in events that last about an hour"}
	}
	out.addList("Recent removals", removals)
	out.addList("Not known from here", report.Unknowns)
	return out.String()
}

func (a *app) describeNode(out *nodeLines, answer whynode.Answer) {
	fmt.Fprintf(&out.Builder, "%s: %s\n", a.paint(bold, answer.Title()), a.paint(lo.Ternary(answer.Stuck, red, green), answer.Summary))
	facts := lo.Compact([]string{answer.InstanceType, answer.CapacityType, answer.Zone})
	if answer.NodeClaim != "" {
		facts = append(facts, "NodeClaim "+answer.NodeClaim)
	}
	if answer.NodePool != "" {
		facts = append(facts, "NodePool "+answer.NodePool)
	}
	out.add("Node", strings.Join(facts, ", "))
	if answer.Price != nil && lo.FromPtr(answer.Waste) > 0 {
		out.add("Waste", fmt.Sprintf("$%.3f of its $%.3f an hour, at %s", *answer.Waste, *answer.Price, answer.PriceSource.Words()))
	} else if answer.Price != nil {
		out.add("Price", fmt.Sprintf("$%.3f an hour, at %s", *answer.Price, answer.PriceSource.Words()))
	}
	out.add("Expiry", lo.FromPtr(answer.Expiry).Message)
	for _, reason := range answer.Drift {
		out.WriteString("\n")
		out.addReason("Drift", reason)
	}
	for _, reason := range answer.Reasons {
		out.WriteString("\n")
		out.addReason("Cause", reason)
	}
	if word := answer.Controller; word != nil && (answer.Verdict == whynode.Undecided || answer.Waste == nil) {
		fmt.Fprintf(&out.Builder, "\n  The controller said, %s: %s\n", a.picture.Ago(word.Time), text.Escape(word.Message))
	}
	out.addList("Why this type, at "+cmp.Or(answer.PriceSource.Words(), "a guess at the order of prices"), lo.Map(answer.Type, func(r nodecause.Reason, _ int) string { return r.Message }))
}

func (a *app) describeGroups(out *nodeLines, report whynode.Report) {
	rows := [][]string{{"STATE", "CAUSE", "NODES", "WASTE/HOUR", "IDLE CPU"}}
	for _, g := range report.Groups {
		waste := lo.Ternary(g.Unpriced == len(g.Nodes), "unknown", fmt.Sprintf("$%.2f", g.Waste)+lo.Ternary(g.Unpriced > 0, "+", ""))
		rows = append(rows, []string{string(g.State), string(g.Cause) + lo.Ternary(g.Stuck, " (stuck)", ""), fmt.Sprint(len(g.Nodes)), waste, fmt.Sprintf("%.1f", g.IdleCPU)})
	}
	basis := ""
	if priced, found := lo.Find(report.Nodes, func(n whynode.Answer) bool { return n.Price != nil }); found {
		basis = ", at " + priced.PriceSource.Words()
	}
	fmt.Fprintf(&out.Builder, "%sWaste is what would be saved if nothing held the nodes%s.\n", layOut(rows), basis)
	answers := lo.KeyBy(report.Nodes, whynode.Answer.Title)
	for _, g := range report.Groups {
		first := answers[g.Nodes[0]]
		fmt.Fprintf(&out.Builder, "\n%s: %s\n", a.paint(lo.Ternary(g.Stuck, red, bold), fmt.Sprintf("%s, %s", g.State, g.Cause)), text.Escape(nodecause.Some(g.Nodes)))
		out.add("First", first.Summary)
		out.add("Drift", nodecause.Sentences(first.Drift))
		out.addReason("Cause", lo.FirstOrEmpty(first.Reasons))
		if g.Stuck {
			out.add("Expiry", lo.FromPtr(first.Expiry).Message)
		}
	}
}
