package cli

import (
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/text"
)

// mostRows bounds the rows of one kind. JSON has them all.
const mostRows = 10

// A planSection is part of a plan for people, before it is laid out as text or Markdown.
type planSection struct {
	// title is empty for the section that is about no one object. Its further lines are more of the object's changes.
	title []string
	rows  []planRow
}

// A planRow has a label of ours, and text that may hold users' words.
type planRow struct{ label, text string }

// outline returns a section for each object that changes or has nodes that go, and then one for the rest.
func outline(p plan.Plan) (objects []planSection, rest planSection) {
	effects := lo.GroupBy(plan.Effects(p.Nodes), func(e plan.Effect) diagnose.Object { return e.Object })
	changes := lo.KeyBy(p.Objects, func(c plan.ObjectChange) diagnose.Object { return c.Object })
	order := lo.Union(lo.Map(p.Objects, func(c plan.ObjectChange, _ int) diagnose.Object { return c.Object }),
		lo.Map(plan.Effects(p.Nodes), func(e plan.Effect, _ int) diagnose.Object { return e.Object }))
	for _, object := range order {
		section := planSection{title: changeTitle(object, changes[object]), rows: bounded(lo.Map(effects[object], effectRow))}
		for _, way := range lo.Filter(p.Cheaper, func(way plan.Cheaper, _ int) bool { return way.Object == object }) {
			section.rows = append(section.rows, planRow{"Cheaper", way.Message})
		}
		objects = append(objects, section)
	}
	rest.rows = lo.Flatten(lo.Map([][]planRow{
		lo.Map(p.Refused, func(r plan.Refusal, _ int) planRow {
			return planRow{"Refused", fmt.Sprintf("%s:%d: %s: %s", r.File, r.Line, r.Object, r.Message)}
		}),
		strandedRows(p.StrandedPods),
		paceRows(p.Pace),
		lo.Map(p.Blocked, func(b plan.Blocked, _ int) planRow { return planRow{"Blocked", b.Message} }),
		absentRows(p.NotInInput),
		lo.Map(p.Notes, func(note string, _ int) planRow { return planRow{"Note", note} }),
	}, func(rows []planRow, _ int) []planRow { return bounded(rows) }))
	return objects, rest
}

func bounded(rows []planRow) []planRow {
	if len(rows) <= mostRows {
		return rows
	}
	return append(rows[:mostRows:mostRows], planRow{rows[mostRows].label, fmt.Sprintf("... and %d more lines: see -o json.", len(rows)-mostRows)})
}

func changeTitle(object diagnose.Object, change plan.ObjectChange) []string {
	switch change.Operation {
	case plan.Created:
		return []string{object.String() + " is created"}
	case plan.Deleted:
		return []string{object.String() + " is deleted"}
	case plan.Updated:
		fields := bounded(lo.Map(change.Fields, func(f plan.FieldChange, _ int) planRow { return planRow{text: f.Message} }))
		return lo.Map(fields, func(row planRow, _ int) string { return object.String() + ": " + row.text })
	}
	return []string{object.String()}
}

func effectRow(e plan.Effect, _ int) planRow {
	nodes := text.Count(len(e.Nodes), "node")
	if e.Kind == diagnose.KindClass {
		nodes += " in " + e.Pools()
	}
	// These are few enough to name.
	if len(e.Nodes) <= 2 {
		nodes += " (" + text.Series(lo.Map(e.Nodes, func(n plan.Node, _ int) string { return lo.CoalesceOrEmpty(n.Name, n.NodeClaim) }), 2, "and") + ")"
	}
	return planRow{string(e.Action), fmt.Sprintf("%s%s: %s", nodes, lo.Ternary(e.Already, ", already", ""), e.Message)}
}

func strandedRows(pods []plan.StrandedPod) []planRow {
	return lo.Map(lo.PartitionBy(pods, func(pod plan.StrandedPod) string { return pod.Message }), func(alike []plan.StrandedPod, _ int) planRow {
		names := lo.Map(alike, func(pod plan.StrandedPod, _ int) string { return pod.Namespace + "/" + pod.Name })
		return planRow{"Stranded", text.Series(names, 2, "and") + ". " + alike[0].Message}
	})
}

func paceRows(paces []plan.Pace) []planRow {
	return lo.Map(lo.PartitionBy(paces, func(p plan.Pace) string { return p.Message }), func(alike []plan.Pace, _ int) planRow {
		return planRow{"Pace", fmt.Sprintf("%s: %s.", text.Series(lo.Map(alike, func(p plan.Pace, _ int) string { return p.NodePool }), 4, "and"), alike[0].Message)}
	})
}

func absentRows(objects []diagnose.Object) []planRow {
	if len(objects) == 0 {
		return nil
	}
	return []planRow{{"Absent", fmt.Sprintf("The input lacks %s, which a tool that prunes would delete. Preview that with --delete.",
		text.Series(lo.Map(objects, func(o diagnose.Object, _ int) string { return o.String() }), mostRows, "and"))}}
}

// planTotals is the last line. It holds no user's words.
func planTotals(p plan.Plan) string {
	s := p.Summary
	sentences := []string{fmt.Sprintf("%d to replace, %d to edit, %d to delete, %d unknown, %d kept.", s.Replace, s.Edit, s.Delete, s.Unknown, s.Keep)}
	if s.Already > 0 {
		sentences = append(sentences, fmt.Sprintf("%d drifted or deleted already.", s.Already))
	}
	if len(p.StrandedPods) > 0 {
		sentences = append(sentences, text.Count(len(p.StrandedPods), "pod")+" stranded.")
	}
	if refused := lo.UniqBy(p.Refused, func(r plan.Refusal) diagnose.Object { return r.Object }); len(refused) > 0 {
		sentences = append(sentences, text.Count(len(refused), "object")+" refused.")
	}
	return strings.Join(sentences, " ")
}
