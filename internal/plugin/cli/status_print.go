package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/plugin/status"
	"github.com/plumbline/plumbline/internal/text"
)

// These keep a bad night to one screen. The JSON has every line in full.
const (
	mostLinesOfATopic = 3
	mostDetails       = 4
)

var levelStyles = map[status.Level]style{status.Problem: red, status.Unknown: yellow, status.Warning: yellow, status.OK: green}

func (a *app) describeStatus(report status.Report, commands status.Commands) string {
	out := &strings.Builder{}
	calm, news := lo.FilterReject(report.Lines, func(l status.Line, _ int) bool { return l.Level == status.OK })
	if len(news) == 0 && len(report.Cuts) > 0 {
		fmt.Fprintln(out, a.paint(green, "Nothing wrong was found."))
	} else if len(news) == 0 {
		fmt.Fprintln(out, a.paint(green, "Nothing is wrong."))
	}
	for i, line := range foldLines(joinUnread(news), commands) {
		fmt.Fprintf(out, "%s  %s: %s\n", a.paint(levelStyles[line.Level], strings.ToUpper(string(line.Level))), line.Topic, text.Escape(line.Summary))
		if line.Detail != "" && (i < mostDetails || line.Level == status.Unknown) {
			fmt.Fprintln(out, "        ", text.Escape(line.Detail))
		}
		fmt.Fprintln(out, "        ", a.paint(bold, line.Command))
	}
	if len(calm) > 0 {
		fmt.Fprint(out, "\n", layOut(lo.Map(calm, func(l status.Line, _ int) []string {
			return []string{"OK  " + string(l.Topic), l.Summary, l.Command}
		})))
	}
	if len(report.Cuts) > 0 {
		fmt.Fprint(out, "\nCut short, to be quick:\n", layOut(lo.Map(report.Cuts, func(c status.Cut, _ int) []string {
			return []string{"  " + c.Summary, c.Command}
		})))
	}
	return out.String()
}

// joinUnread makes one line of the topics that could not be read, as one missing right often costs several.
func joinUnread(lines []status.Line) (joined []status.Line) {
	for _, line := range lines {
		if first := slices.IndexFunc(joined, func(l status.Line) bool { return l.Summary == status.Unread }); first >= 0 && line.Summary == status.Unread {
			joined[first].Topic += ", " + line.Topic
		} else {
			joined = append(joined, line)
		}
	}
	return joined
}

// foldLines puts one line in place of the last few of a topic and a level.
func foldLines(lines []status.Line, commands status.Commands) []status.Line {
	runs := lo.PartitionBy(lines, func(l status.Line) string { return string(l.Level) + string(l.Topic) })
	return lo.FlatMap(runs, func(run []status.Line, _ int) []status.Line {
		if len(run) <= mostLinesOfATopic {
			return run
		}
		rest := lo.Map(run[mostLinesOfATopic-1:], func(l status.Line, _ int) string {
			if l.Cause == "" {
				return text.List(l.Objects, 1)
			}
			return fmt.Sprintf("%s (%d)", l.Cause, l.Count)
		})
		return append(run[:mostLinesOfATopic-1], status.Line{Level: run[0].Level, Topic: run[0].Topic, Summary: "Also " + text.List(rest, 5), Command: commands.About(run[0].Topic)})
	})
}
