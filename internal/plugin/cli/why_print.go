package cli

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/whypod"
	"github.com/plumbline/plumbline/internal/text"
)

// poolsAmongGroups is how many pools each table has when there are several tables.
const poolsAmongGroups = 5

func (a *app) printWhy(question whypod.Question, report whypod.Report) error {
	out := &strings.Builder{}
	if report.Gone {
		fmt.Fprintf(out, "%s no longer exists.\n", a.paint(bold, question.Namespace+"/"+path.Base(question.Target)))
	} else if len(report.Groups) == 0 {
		fmt.Fprintln(out, "No pod is waiting for a node.")
	}
	for i, group := range report.Groups {
		if i > 0 {
			fmt.Fprintln(out)
		}
		a.printAnswer(out, group)
		printFunnels(out, group, lo.Ternary(len(report.Groups) > 1, poolsAmongGroups, len(group.NodePools)))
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

func (a *app) printAnswer(out *strings.Builder, group whypod.Group) {
	line := func(label, value string) { fmt.Fprintf(out, "  %-7s%s\n", label, text.Escape(value)) }
	e, word := group.Explanation, group.Controller
	name := a.paint(bold, groupName(group))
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
		line("Cause", strings.ToUpper(e.Summary[:1])+e.Summary[1:])
	}
	for i, fix := range e.Fixes {
		line(lo.Ternary(i == 0, "Fix", "Or"), strings.TrimSpace(fix.Text+" "+fix.Cost))
	}
	for _, c := range e.Remaining {
		line("Also", c.Statement+".")
	}
	if e.Waiting != "" {
		line("", e.Waiting.Sentence())
	}
	for i, c := range lo.Filter(e.Conflict, func(c podcause.Constraint, _ int) bool { return c.Field != "" }) {
		line(lo.Ternary(i == 0, "From", ""), fmt.Sprintf("%s %s, %s", c.Kind, c.Name, c.Field))
	}
	a.printControllerAnswer(out, group)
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

func groupName(group whypod.Group) string {
	if w := group.Explanation.Workload; len(group.Pods) == 0 {
		return group.Namespace + "/" + strings.ToLower(w.Kind) + "/" + w.Name
	}
	return group.Namespace + "/" + text.List(group.Pods, 1)
}

// printFunnels puts the pool that the explanation is about first, and then those that got furthest.
func printFunnels(out *strings.Builder, group whypod.Group, limit int) {
	if len(group.NodePools) == 0 {
		return
	}
	nearness := func(f podcause.Funnel) int {
		return len(f.Steps) + lo.Ternary(f.RuledOutAt == "", 100, 0) + lo.Ternary(f.NodePool == group.Explanation.NodePool, 200, 0)
	}
	funnels := slices.SortedStableFunc(slices.Values(group.NodePools), func(a, b podcause.Funnel) int { return nearness(b) - nearness(a) })
	numbers := message.NewPrinter(language.English)
	rows := [][]string{{"  NODEPOOL", "RULED OUT AT", "TYPES LEFT", "AFTER"}}
	for _, f := range lo.Slice(funnels, 0, limit) {
		counts := lo.Map(f.Steps, func(s podcause.Step, _ int) string { return numbers.Sprint(s.Left) })
		names := lo.Map(f.Steps[1:], func(s podcause.Step, _ int) string { return s.Name })
		rows = append(rows, []string{"  " + f.NodePool, lo.CoalesceOrEmpty(f.RuledOutAt, "-"), strings.Join(counts, " -> "), lo.CoalesceOrEmpty(strings.Join(names, ", "), "-")})
	}
	fmt.Fprint(out, "\n", layOut(rows))
	if len(funnels) > limit {
		fmt.Fprintf(out, "  and %d more; name one pod to see them all\n", len(funnels)-limit)
	}
}
