package cli

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	longestPlanLine = 700
	// longestMarkdown leaves room for a heading of the poster's own in GitHub's 65,536 characters.
	longestMarkdown = 60_000
	noChanges       = "No NodePool or EC2NodeClass changes."
)

var planStyles = map[string]style{
	string(plan.Replace): red, string(plan.Delete): red, "Refused": red, "Stranded": red,
	string(plan.Unknown): yellow, "Blocked": yellow, string(plan.Edit): green, string(plan.Keep): green, "Cheaper": green,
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
		for _, row := range section.rows {
			label := a.paint(lo.ValueOr(planStyles, row.label, bold), fmt.Sprintf("%-8s", row.label))
			fmt.Fprintf(&out, "%s%s %s\n", lo.Ternary(section.title == nil, "", "  "), label, text.Line(row.text, longestPlanLine))
		}
	}
	fmt.Fprintf(&out, "\n%s\n", planTotals(p))
	return out.String()
}

// planMarkdown puts the totals first. If the plan is too long, it is the objects that are cut, since the rest is bounded.
func (a *app) planMarkdown(p plan.Plan) string {
	objects, rest := outline(p)
	head, tail := "### Karpenter plan\n\n", sectionMarkdown(rest)
	if problem := a.problem(); problem != "" {
		head += codeSpan(problem) + "\n\n"
	}
	if head += fmt.Sprintf("**%s**\n", planTotals(p)); a.file != nil {
		head += "\n" + a.asOf() + "\n"
	}
	if len(objects)+len(p.Refused) == 0 {
		head += "\n" + noChanges + "\n"
	}
	if len(objects) > 0 && tail != "" {
		tail = "\n---\n" + tail
	}
	var body strings.Builder
	for i, section := range objects {
		part, cut := sectionMarkdown(section), fmt.Sprintf("\n... and %d more objects: see `-o json`.\n", len(objects)-i)
		if len(head)+body.Len()+len(part)+len(cut)+len(tail) > longestMarkdown {
			body.WriteString(cut)
			break
		}
		body.WriteString(part)
	}
	return head + body.String() + tail
}

func sectionMarkdown(section planSection) string {
	var out strings.Builder
	for _, line := range section.title {
		fmt.Fprintf(&out, "\n%s\n", codeSpan(line))
	}
	for i, row := range section.rows {
		fmt.Fprintf(&out, "%s- **%s** %s\n", lo.Ternary(i == 0, "\n", ""), row.label, codeSpan(row.text))
	}
	return out.String()
}

var backticks = regexp.MustCompile("`+")

// codeSpan is the one place in Markdown where nothing is a link, a mention, an image or HTML.
func codeSpan(value string) string {
	// A long run would need fences as long, and a line that starts with three opens a block.
	value = backticks.ReplaceAllLiteralString(text.Line(value, longestPlanLine), "`")
	if strings.Contains(value, "`") {
		return "`` " + value + " ``"
	}
	return "`" + value + "`"
}
