package cli

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// longestMarkdown leaves room for a heading of the poster's own in GitHub's 65,536 characters.
	longestMarkdown = 60_000
	// mostAlerts bounds the rows of one kind above the fold.
	mostAlerts = 3
)

// alerts are the rows that a reviewer must see without unfolding anything.
var alerts = []string{"Refused", "Stranded", "Stalled", "Fix", "Restless", "Warning", "Limit", "Absent"}

// planMarkdown is a headline, the bill, a table of the edits and what needs attention, and then the whole plan folded.
// All but the last is bounded, so that is what is cut.
func (a *app) planMarkdown(p plan.Plan) string {
	objects, rest := outline(p)
	paragraphs := []string{"### Karpenter plan: " + headline(p, len(objects) > 0)}
	if problem := a.problem(); problem != "" {
		paragraphs = append(paragraphs, codeSpan(problem))
	}

	for _, r := range slices.Concat(billRows(p), timeRows(p)) {
		paragraphs = append(paragraphs, fmt.Sprintf("**%s:** %s", r.label, r.markdown()))
	}
	paragraphs = append(paragraphs, editTable(objects), alertList(append(slices.Clip(objects), rest)))
	if a.file != nil {
		paragraphs = append(paragraphs, a.asOf())
	}
	head := strings.Join(lo.Compact(paragraphs), "\n\n") + "\n\n"
	rest.rows = lo.Reject(rest.rows, func(r planRow, _ int) bool { return r.label == "Bill" || r.label == "Time" })
	if len(objects)+len(rest.rows) == 0 {
		return head + planTotals(p) + "\n"
	}
	head += fmt.Sprintf("<details>\n<summary>%s</summary>\n", planTotals(p))
	const tail = "\n</details>\n"
	return head + details(objects, rest, longestMarkdown-len(head)-len(tail)) + tail
}

// headline holds no user's words.
func headline(p plan.Plan, changes bool) string {
	counts := lo.CountValuesBy(lo.Reject(p.Nodes, func(n plan.Node, _ int) bool { return n.Already }), func(n plan.Node) plan.Action { return n.Action })
	var clauses []string
	add := func(n int, noun, format string) {
		if n > 0 {
			clauses = append(clauses, fmt.Sprintf(format, text.Count(n, noun)))
		}
	}
	add(len(p.StrandedPods), "pod", "strands %s")
	add(counts[plan.Replace], "node", "replaces %s")
	add(counts[plan.Delete], "node", "removes %s")
	add(counts[plan.Unknown], "node", "may replace %s")
	add(counts[plan.Edit], "node", "edits %s in place")
	if counts[plan.Replace]+counts[plan.Unknown] == 0 {
		add(len(p.NewNodes), "node", "adds %s")
	}
	add(refusedObjects(p), "object", "has %s that would be refused")
	switch {
	case len(clauses) > 0:
		return "this " + text.Series(clauses, len(clauses), "and")
	case changes:
		return "this replaces no node and strands no pod"
	}
	return "no changes"
}

// editTable has the edits that do something first.
func editTable(objects []planSection) string {
	telling, quiet := lo.FilterReject(objects, func(s planSection, _ int) bool { return len(s.effects)+len(s.stranded) > 0 })
	if len(objects) == 0 {
		return ""
	}
	lines := []string{"| Change | Nodes | Stranded pods |", "|---|---|---|"}
	for _, section := range lo.Slice(append(telling, quiet...), 0, mostRows) {
		// A bar ends a cell even within a code span.
		change := codeSpan(strings.ReplaceAll(text.Truncate(section.title[0], 160), "|", `\x7c`))
		if len(section.title) > 1 {
			change += ", and more"
		}
		lines = append(lines, fmt.Sprintf("| %s | %s | %d |", change, nodesCell(section.effects), len(section.stranded)))
	}
	if more := len(objects) - mostRows; more > 0 {
		lines = append(lines, fmt.Sprintf("| ... and %d more | | |", more))
	}
	return strings.Join(lines, "\n")
}

var actionWords = map[plan.Action]string{plan.Replace: "replaced", plan.Delete: "removed", plan.Unknown: "unknown", plan.Edit: "edited in place", plan.Keep: "kept"}

func nodesCell(effects []plan.Effect) string {
	words := func(e plan.Effect) string {
		switch {
		case e.Estimated:
			return actionWords[e.Action] + " by consolidation (estimated)"
		case e.Already:
			return actionWords[e.Action] + " anyway"
		}
		return actionWords[e.Action]
	}
	cells := lo.Map(lo.PartitionBy(effects, words), func(alike []plan.Effect, _ int) string {
		nodes := lo.FlatMap(alike, func(e plan.Effect, _ int) []plan.Node { return e.Nodes })
		return fmt.Sprintf("%d %s", len(lo.UniqBy(nodes, func(n plan.Node) string { return n.NodeClaim })), words(alike[0]))
	})
	if len(cells) == 0 {
		return "None go"
	}
	return strings.Join(cells, ", ")
}

func alertList(sections []planSection) string {
	rows := lo.GroupBy(lo.FlatMap(sections, func(s planSection, _ int) []planRow { return s.rows }), func(r planRow) string { return r.label })
	var lines []string
	for _, label := range alerts {
		lines = append(lines, lo.Map(lo.Slice(rows[label], 0, mostAlerts), func(r planRow, _ int) string { return r.bullet() })...)
		if len(rows[label]) > mostAlerts {
			lines = append(lines, row(label).say("There is more in the details.").bullet())
		}
	}
	return strings.Join(lines, "\n")
}

// details takes at most room bytes, of which the objects leave up to half to the rest.
func details(objects []planSection, rest planSection, room int) string {
	const cut = "\n... and more: see `-o json`.\n"
	fitted := func(lines []string, room int) string {
		var out strings.Builder
		for _, line := range lines {
			if out.Len()+len(line)+len(cut) > room {
				return out.String() + cut
			}
			out.WriteString(line)
		}
		return out.String()
	}
	last := sectionMarkdown(rest, 0)
	if len(objects) > 0 && len(last) > 0 {
		last = append([]string{"\n---\n"}, last...)
	}
	tail := fitted(last, room/2)
	return fitted(lo.FlatMap(objects, sectionMarkdown), room-len(tail)) + tail
}

func sectionMarkdown(section planSection, _ int) []string {
	lines := lo.Map(section.title, func(line string, _ int) string { return "\n" + codeSpan(line) + "\n" })
	if len(section.rows) > 0 {
		lines = append(lines, "\n")
	}
	return append(lines, lo.Map(section.rows, func(r planRow, _ int) string { return r.bullet() + "\n" })...)
}

func (r planRow) bullet() string { return fmt.Sprintf("- **%s:** %s", r.label, r.markdown()) }

// markdown escapes our own dollar signs, since GitHub takes a pair for a formula.
func (r planRow) markdown() string {
	r.parts = lo.Map(r.parts, func(part planPart, _ int) planPart {
		if !part.theirs {
			part.text = strings.NewReplacer("$", `\$`, "->", "→").Replace(part.text)
		}
		return part
	})
	return r.render(codeSpan)
}

var backticks = regexp.MustCompile("`+")

// codeSpan is the one place in Markdown where nothing is a link, a mention, an image or HTML.
func codeSpan(value string) string {
	// A long run would need fences as long, and a line that starts with three opens a block.
	value = backticks.ReplaceAllLiteralString(text.Line(value, longestPlanLine), "`")
	// Two backticks with nothing between them would open a span, and pair with the next.
	if value == "" || strings.Contains(value, "`") {
		return "`` " + value + " ``"
	}
	return "`" + value + "`"
}
