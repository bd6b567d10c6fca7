package cli

import (
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	longestPlanLine = 700
	noChanges       = "No changes."
)

var planStyles = map[string]style{
	string(plan.Replace): red, string(plan.Delete): red, "Refused": red, "Stranded": red,
	string(plan.Unknown): yellow, "Blocked": yellow, "Stalled": yellow, "Restless": yellow, "Warning": yellow,
	string(plan.Edit): green, string(plan.Keep): green, "Cheaper": green, "Fix": green,
}

func (a *app) planText(p plan.Plan) string {
	var out strings.Builder
	objects, rest := outline(p)
	if len(objects)+len(p.Refused) == 0 {
		fmt.Fprintln(&out, noChanges)
	}
	for _, section := range append(objects, rest) {
		for _, line := range section.title {
			fmt.Fprintln(&out, a.paint(bold, text.Truncate(line, longestPlanLine)))
		}
		indent := "  "
		if section.title == nil {
			indent = ""
		}
		for _, r := range section.rows {
			label := a.paint(lo.ValueOr(planStyles, r.label, bold), fmt.Sprintf("%-8s", r.label))
			fmt.Fprintf(&out, "%s%s %s\n", indent, label, r.render(func(value string) string { return text.Line(value, longestPlanLine) }))
		}
	}
	fmt.Fprintf(&out, "\n%s\n", planTotals(p))
	return out.String()
}

// render passes each part that may be a user's through safe.
func (r planRow) render(safe func(string) string) string {
	var line strings.Builder
	for _, part := range r.parts {
		if part.theirs {
			part.text = safe(part.text)
		}
		line.WriteString(part.text)
	}
	return line.String()
}
