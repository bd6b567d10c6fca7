package cli

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/whypod"
	"github.com/plumbline/plumbline/internal/text"
)

func (a *app) printWhy(question whypod.Question, report whypod.Report) error {
	out := &strings.Builder{}
	if report.Gone {
		fmt.Fprintf(out, "%s no longer exists.\n", a.paint(bold, question.Namespace+"/"+path.Base(question.Target)))
	} else if len(report.Groups) == 0 {
		fmt.Fprintln(out, "No pod is waiting for a node.")
	}
	blocks := blocksOf(report.Groups)
	for i, alike := range blocks {
		if i > 0 {
			fmt.Fprintln(out)
		}
		a.printAnswer(out, alike)
	}
	// Among several answers, the tables would push the next cause off the screen.
	if len(report.Groups) == 1 {
		printFunnels(out, report.Groups[0])
	}
	fmt.Fprint(out, a.describeEvictions(report.Evictions))
	if len(report.Unknowns) > 0 {
		fmt.Fprintln(out, "\nNot known from here:")
	}
	for _, unknown := range report.Unknowns {
		fmt.Fprintln(out, "  -", text.Escape(unknown))
	}
	return a.printText(out.String())
}

// blocksOf puts workloads with one cause and one first fix together. What is stuck comes first, the most pods first.
func blocksOf(groups []whypod.Group) [][]whypod.Group {
	groups = slices.Clone(groups)
	slices.SortStableFunc(groups, func(a, b whypod.Group) int { return len(b.Pods) - len(a.Pods) })
	blocks := lo.PartitionBy(groups, func(g whypod.Group) string {
		e := g.Explanation
		return fmt.Sprint(g.Stuck, e.Cause, e.Summary, lo.FirstOrEmpty(e.Fixes).Text, ownPatch(g), g.NoFix, e.Remaining)
	})
	weight := func(alike []whypod.Group) int {
		if !alike[0].Stuck {
			return -1
		}
		return lo.SumBy(alike, func(g whypod.Group) int { return len(g.Pods) })
	}
	slices.SortStableFunc(blocks, func(a, b []whypod.Group) int { return weight(b) - weight(a) })
	return blocks
}

// ownPatch names a pod with no workload that the first fix changes. The fix's words do not, and its command is for that pod alone.
func ownPatch(g whypod.Group) string {
	if e := g.Explanation; e.Workload == nil && slices.ContainsFunc(lo.FirstOrEmpty(e.Fixes).Patches, func(p diagnose.Patch) bool { return p.Kind == "Pod" }) {
		return g.Namespace + "/" + g.Pods[0]
	}
	return ""
}

// printAnswer has the name, the cause and the best fix in its first three lines.
func (a *app) printAnswer(out *strings.Builder, alike []whypod.Group) {
	line := func(label, value string) { fmt.Fprintf(out, "  %-7s%s\n", label, text.Escape(value)) }
	group := alike[0]
	e, word := group.Explanation, group.Controller
	name := a.paint(bold, blockName(alike))
	switch {
	case !group.Stuck:
		fmt.Fprintf(out, "%s: %s\n", name, a.paint(lo.Ternary(e.TooEarly, yellow, green), e.Summary))
	case group.FromEvents && word != nil:
		fmt.Fprintf(out, "%s: %s\n", name, a.paint(red, "stuck ("+string(e.Cause)+")"))
	case e.Cause == podcause.CauseUnknown && word != nil:
		// The controller knows what EC2 said.
		fmt.Fprintf(out, "%s: %s\n", name, a.paint(red, "stuck, for a reason that cannot be seen from here"))
	default:
		fmt.Fprintf(out, "%s: %s\n", name, a.paint(red, "stuck ("+string(e.Cause)+")"))
		line("Cause", text.Capitalize(e.Summary)+likeNodes(group))
	}
	for i, fix := range sharedFixes(alike) {
		a.printFix(out, lo.Ternary(i == 0, "Fix", "Or"), fix)
	}
	if group.NoFix != "" {
		line(lo.Ternary(len(e.Fixes) == 0, "Fix", "Note"), group.NoFix)
	}
	for _, c := range e.Remaining {
		line("Also", text.Capitalize(c.Statement)+".")
	}
	if note := strings.TrimSpace(e.Estimate + " " + e.Waiting.Sentence()); note != "" {
		line("Note", note)
	}
	sources := lo.FilterMap(e.Conflict, func(c podcause.Constraint, _ int) (string, bool) {
		return fmt.Sprintf("%s %s, %s", c.Kind, c.Name, c.Field), c.Field != ""
	})
	for i, source := range sources {
		line(lo.Ternary(i == 0, "From", ""), source)
	}
	a.printControllerAnswer(out, group)
}

func likeNodes(group whypod.Group) string {
	if len(group.Nodes) < 2 {
		return ""
	}
	return fmt.Sprintf(" The same holds on %s: %s.", text.Count(len(group.Nodes)-1, "more node"), text.Series(group.Nodes[1:], 2, "and"))
}

// sharedFixes leaves out those that would mend only one of the workloads.
func sharedFixes(alike []whypod.Group) []diagnose.Fix {
	return lo.Filter(alike[0].Explanation.Fixes, func(fix diagnose.Fix, _ int) bool {
		return lo.EveryBy(alike, func(g whypod.Group) bool {
			return slices.ContainsFunc(g.Explanation.Fixes, func(other diagnose.Fix) bool { return other.Text == fix.Text })
		})
	})
}

func (a *app) printControllerAnswer(out *strings.Builder, group whypod.Group) {
	switch word := group.Controller; {
	case word == nil:
	case group.ControllerAgrees():
		fmt.Fprintf(out, "  The controller said the same %s.\n", a.picture.Ago(word.Time))
	default:
		fmt.Fprintf(out, "  The controller said, %s: %s\n", a.picture.Ago(word.Time), text.Escape(word.Message))
	}
}

func blockName(alike []whypod.Group) string {
	if len(alike) == 1 {
		return groupName(alike[0])
	}
	names := lo.Map(alike, func(g whypod.Group, _ int) string {
		if w := g.Explanation.Workload; w != nil {
			return g.Namespace + "/" + w.Name
		}
		return g.Namespace + "/" + g.Pods[0]
	})
	return fmt.Sprintf("%s of %s", text.Count(lo.SumBy(alike, func(g whypod.Group) int { return len(g.Pods) }), "pod"), text.Series(lo.Uniq(names), 3, "and"))
}

func groupName(group whypod.Group) string {
	if w := group.Explanation.Workload; len(group.Pods) == 0 {
		return group.Namespace + "/" + strings.ToLower(w.Kind) + "/" + w.Name
	}
	return group.Namespace + "/" + text.List(group.Pods, 1)
}

// printFunnels puts the pool that the explanation is about first, and then those that got furthest.
func printFunnels(out *strings.Builder, group whypod.Group) {
	if len(group.NodePools) == 0 {
		return
	}
	nearness := func(f podcause.Funnel) int {
		return len(f.Steps) + lo.Ternary(f.RuledOutAt == "", 100, 0) + lo.Ternary(f.NodePool == group.Explanation.NodePool, 200, 0)
	}
	funnels := slices.SortedStableFunc(slices.Values(group.NodePools), func(a, b podcause.Funnel) int { return nearness(b) - nearness(a) })
	numbers := message.NewPrinter(language.English)
	rows := [][]string{{"  NODEPOOL", "RULED OUT AT", "TYPES LEFT", "AFTER"}}
	// Pools whose taints the pod does not tolerate are most often other teams'.
	tainted, others := lo.FilterReject(funnels, func(f podcause.Funnel, _ int) bool {
		return f.RuledOutAt == podcause.StepTaints && f.NodePool != group.Explanation.NodePool
	})
	if len(tainted) < 3 {
		tainted, others = nil, funnels
	}
	for _, f := range others {
		counts := lo.Map(f.Steps, func(s podcause.Step, _ int) string { return numbers.Sprint(s.Left) })
		names := lo.Map(f.Steps[1:], func(s podcause.Step, _ int) string { return s.Name })
		rows = append(rows, []string{"  " + f.NodePool, lo.CoalesceOrEmpty(f.RuledOutAt, "-"), strings.Join(counts, " -> "), lo.CoalesceOrEmpty(strings.Join(names, ", "), "-")})
	}
	if len(tainted) > 0 {
		rows = append(rows, []string{"  " + text.Count(len(tainted), "other pool"), podcause.StepTaints, "0", "-"})
	}
	fmt.Fprint(out, "\n", layOut(rows))
}
