package cli

import (
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/plugin/cost"
	"github.com/plumbline/plumbline/internal/plugin/fixes"
	"github.com/plumbline/plumbline/internal/text"
)

// costMarkdown has all that may be a user's text in code spans and blocks. Only the savings are unbounded, so they are
// what is cut to fit a comment.
func (a *app) costMarkdown(r cost.Report) string {
	head := []string{"### Karpenter's bill"}
	if problem := a.problem(); problem != "" {
		head = append(head, codeSpan(problem))
	}
	head = append(head, bullets(costSummary(r)))
	for _, table := range costTables(r) {
		head = append(head, table.markdown())
	}

	notes := searchRows(r)
	for _, sentence := range r.LeftOut {
		notes = append(notes, row("Not on this bill").quote(sentence))
	}
	for _, unknown := range lo.Slice(r.Unknowns, 0, mostRows) {
		notes = append(notes, row("Not known from here").quote(unknown))
	}
	tail := []string{bullets(notes)}
	if a.file != nil {
		tail = append(tail, a.asOf())
	}

	room := longestMarkdown - len(strings.Join(head, "\n\n")) - len(strings.Join(tail, "\n\n"))
	return strings.Join(lo.Compact(lo.Flatten([][]string{head, savingsMarkdown(r, room), tail})), "\n\n") + "\n"
}

func bullets(rows []planRow) string {
	return strings.Join(lo.Map(rows, func(r planRow, _ int) string { return r.bullet() }), "\n")
}

func (t costTable) markdown() string {
	lines := []string{"| " + strings.Join(t.heading, " | ") + " |", "|---|" + strings.Repeat("--:|", len(t.heading)-1)}
	for _, r := range t.rows {
		name := r.name
		if !r.several {
			// A bar ends a cell even within a code span.
			name = codeSpan(strings.ReplaceAll(name, "|", `\x7c`))
		}
		lines = append(lines, fmt.Sprintf("| %s | %s |", name, row("").say("%s", strings.Join(r.cells, " | ")).markdown()))
	}
	return strings.Join(lines, "\n")
}

// savingsMarkdown returns paragraphs of about room bytes at most.
func savingsMarkdown(r cost.Report, room int) []string {
	var paragraphs []string
	for _, list := range savingsLists(r) {
		paragraphs = append(paragraphs, "#### "+list.title)
		paragraphs = append(paragraphs, list.risks...)
		for _, s := range list.shown {
			if paragraph := savingMarkdown(s); len(paragraph) < room {
				paragraphs, room = append(paragraphs, paragraph), room-len(paragraph)
			} else {
				list.more++
			}
		}
		if list.more > 0 {
			paragraphs = append(paragraphs, fmt.Sprintf("... and %d more: see `-o json`.", list.more))
		}
	}
	return paragraphs
}

func savingMarkdown(s cost.Saving) string {
	rows := []planRow{row("Cause").quote(s.Message), row("Fix").quote(s.Fix.Text), row("Effect").quote(fixes.Summary(s.Fix))}
	if words := overlapWords(s); words != "" {
		rows = append(rows, row("Note").say("%s", words))
	}
	out := row("").say("**%d. %s a month**", s.ID, monthly(s.Hourly.Dollars())).markdown() + "\n\n" + bullets(rows)
	if commands := fixes.Commands(s.Fix); len(commands) > 0 {
		// Each is one line that starts with a word, so none can close the fence.
		out += "\n\n```sh\n" + strings.Join(lo.Map(commands, func(command string, _ int) string { return text.Escape(command) }), "\n") + "\n```"
	}
	return out
}
