package cli

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/plugin/cost"
	"github.com/plumbline/plumbline/internal/text"
)

// barWidth is that of the whole bill.
const barWidth = 24

func (a *app) costText(r cost.Report, bars bool) string {
	out := &nodeLines{}
	printRows := func(rows []planRow) {
		for _, line := range rows {
			fmt.Fprintf(&out.Builder, "%s %s\n", a.paint(bold, fmt.Sprintf("%-8s", line.label)), line.render(text.Escape))
		}
	}
	printRows(costSummary(r))
	for i, table := range costTables(r) {
		lines := [][]string{lo.Map(table.heading, func(title string, _ int) string { return strings.ToUpper(title) })}
		for _, line := range table.rows {
			lines = append(lines, slices.Concat([]string{line.name}, line.cells))
			if bars {
				lines[len(lines)-1] = append(lines[len(lines)-1], bar(line.split, r.Hourly))
			}
		}
		if bars {
			lines[0] = append(lines[0], lo.Ternary(i == 0, "█ requested ▒ DaemonSets ░ idle", ""))
		}
		fmt.Fprint(&out.Builder, "\n", layOut(lines))
	}
	for _, list := range savingsLists(r) {
		fmt.Fprintf(&out.Builder, "\n%s\n", a.paint(bold, list.title))
		for _, risk := range list.risks {
			out.add("Risk", risk)
		}
		for _, s := range list.shown {
			fmt.Fprintf(&out.Builder, "\n%d. %s  %s\n", s.ID, a.paint(green, monthly(s.Hourly.Dollars())+" a month"), text.Escape(s.Message))
			a.printFix(&out.Builder, "Fix", s.Fix)
			out.add("Note", overlapWords(s))
		}
		if list.more > 0 {
			fmt.Fprintf(&out.Builder, "\n... and %d more: see -o json.\n", list.more)
		}
	}
	if rows := searchRows(r); len(rows) > 0 {
		fmt.Fprintln(&out.Builder)
		printRows(rows)
	}
	out.addList("Not on this bill", r.LeftOut)
	out.addList("Not known from here", r.Unknowns)
	return out.String()
}

func bar(s cost.Split, whole cost.Money) string {
	cells := shareOut(int64(math.Round(barWidth*s.Hourly.Dollars()/whole.Dollars())), s)
	return strings.Repeat("█", int(cells[0])) + strings.Repeat("▒", int(cells[1])) + strings.Repeat("░", int(cells[2]))
}
