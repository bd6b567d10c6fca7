package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// mostRows bounds the rows of one kind, and mostNames the names in one row. JSON has them all.
	mostRows  = 10
	mostNames = 3
)

// A planSection is part of a plan for people, before it is laid out as text or Markdown.
type planSection struct {
	object diagnose.Object
	// title is empty for the section that is about no one object. Its further lines are more of the object's changes.
	title    []string
	rows     []planRow
	effects  []plan.Effect
	stranded []plan.StrandedPod
}

// A planRow is a label and a line. The line's parts keep our words apart from those that may be a user's.
type planRow struct {
	label string
	parts []planPart
}

type planPart struct {
	text   string
	theirs bool
}

func row(label string) planRow { return planRow{label: label} }

// say adds words of ours. Its arguments must hold no user's text.
func (r planRow) say(format string, arguments ...any) planRow {
	r.parts = append(slices.Clip(r.parts), planPart{text: fmt.Sprintf(format, arguments...)})
	return r
}

// quote adds text that may be a user's.
func (r planRow) quote(value string) planRow {
	r.parts = append(slices.Clip(r.parts), planPart{text: value, theirs: true})
	return r
}

// list adds "a, b and c", or "a, b, c and 5 more".
func (r planRow) list(values []string) planRow {
	for i, value := range lo.Slice(values, 0, mostNames) {
		switch {
		case i == 0:
		case i == len(values)-1:
			r = r.say(" and ")
		default:
			r = r.say(", ")
		}
		r = r.quote(value)
	}
	if len(values) > mostNames {
		r = r.say(" and %d more", len(values)-mostNames)
	}
	return r
}

// outline returns a section for each object that changes or is blamed, and then one for the rest.
func outline(p plan.Plan) (objects []planSection, rest planSection) {
	nodes, apart := setApart(p)
	p.Blocked = lo.Reject(p.Blocked, func(b plan.Blocked, _ int) bool { return len(b.Nodes) > 0 && lo.Every(nodeNames(apart), b.Nodes) })
	all := plan.Effects(nodes)
	effects := lo.GroupBy(all, func(e plan.Effect) diagnose.Object { return e.Object })
	stranded := lo.GroupBy(p.StrandedPods, func(pod plan.StrandedPod) diagnose.Object { return pod.CausedBy })
	changes := lo.KeyBy(p.Objects, func(c plan.ObjectChange) diagnose.Object { return c.Object })
	restarts := lo.KeyBy(p.Restarts, func(r plan.Restart) diagnose.Object { return r.Object })
	order := lo.Union(lo.Map(p.Objects, func(c plan.ObjectChange, _ int) diagnose.Object { return c.Object }), p.Drills,
		lo.Map(all, func(e plan.Effect, _ int) diagnose.Object { return e.Object }),
		lo.Map(p.StrandedPods, func(pod plan.StrandedPod, _ int) diagnose.Object { return pod.CausedBy }))
	for _, object := range order {
		section := planSection{object: object, title: changeTitle(object, changes[object]), effects: effects[object], stranded: stranded[object]}
		section.rows = slices.Concat(bounded(effectRows(section.effects)), bounded(strandedRows(section.stranded)))
		if own := restarts[object]; own.OwnEdit {
			section.rows = append(section.rows, row("Restart").say("%s, for the new %s.", text.Count(own.Pods, "pod"), restartCause(changes[object])))
		}
		for _, way := range lo.Filter(p.Cheaper, func(way plan.Cheaper, _ int) bool { return way.Object == object }) {
			section.rows = append(section.rows, row("Cheaper").quote(way.Message))
		}
		objects = append(objects, section)
	}
	rest.rows = lo.FlatMap(restRows(p), func(rows []planRow, _ int) []planRow { return bounded(rows) })
	if len(apart) > 0 {
		rest.rows = append(rest.rows, row("Apart").say("%s of other pools, being deleted already: ", text.Count(len(apart), "node")).list(nodeNames(apart)).say("."))
	}
	return objects, rest
}

// setApart takes out the nodes that are being deleted already, in pools that an edit of other objects does not reach.
func setApart(p plan.Plan) (nodes, apart []plan.Node) {
	edited := lo.Keyify(lo.Map(p.Objects, func(c plan.ObjectChange, _ int) diagnose.Object { return c.Object }))
	reached := lo.Keyify(lo.FilterMap(p.Nodes, func(n plan.Node, _ int) (string, bool) {
		return n.NodePool, lo.HasKey(edited, diagnose.Pool(n.NodePool)) || slices.ContainsFunc(n.Reasons, func(r plan.Reason) bool { return !r.Already || lo.HasKey(edited, r.Object) })
	}))
	return lo.FilterReject(p.Nodes, func(n plan.Node, _ int) bool {
		return len(edited) == 0 || n.Action != plan.Delete || !n.Already || lo.HasKey(reached, n.NodePool)
	})
}

func nodeNames(nodes []plan.Node) []string {
	return lo.Map(nodes, func(n plan.Node, _ int) string { return cmp.Or(n.Name, n.NodeClaim) })
}

// joinEffects makes one of those that befall the same nodes in the same way, so that no node seems to go twice.
func joinEffects(effects []plan.Effect) []plan.Effect {
	same := lo.PartitionBy(effects, func(e plan.Effect) string { return fmt.Sprint(e.Action, e.Already, e.Estimated, nodeNames(e.Nodes)) })
	return lo.Map(same, func(alike []plan.Effect, _ int) plan.Effect {
		joined := alike[0]
		joined.Message = strings.Join(lo.Map(alike, func(e plan.Effect, _ int) string { return e.Message }), " Also: ")
		return joined
	})
}

func bounded(rows []planRow) []planRow {
	if len(rows) <= mostRows {
		return rows
	}
	return append(rows[:mostRows:mostRows], row(rows[mostRows].label).say("... and %d more lines: see -o json.", len(rows)-mostRows))
}

func changeTitle(object diagnose.Object, change plan.ObjectChange) []string {
	switch {
	case object.Kind == plan.KindLostZone:
		return []string{"Zone " + object.Name + " is lost"}
	case object.Kind == plan.KindScale:
		return []string{"Every Deployment and StatefulSet is scaled " + object.Name}
	case change.Operation == plan.Created:
		return []string{object.String() + " is created"}
	case change.Operation == plan.Deleted:
		return []string{object.String() + " is deleted"}
	case len(change.Fields) == 0:
		return []string{object.String()}
	}
	lines := lo.Map(lo.Slice(change.Fields, 0, mostRows), func(f plan.FieldChange, _ int) string { return object.String() + ": " + f.Message })
	if more := len(change.Fields) - mostRows; more > 0 {
		lines = append(lines, fmt.Sprintf("%s: ... and %d more lines: see -o json.", object, more))
	}
	return lines
}

// effectRows do not repeat the restarts of nodes that go for several reasons.
func effectRows(effects []plan.Effect) []planRow {
	var last []diagnose.Object
	return lo.Map(joinEffects(effects), func(e plan.Effect, _ int) planRow {
		r, restarted := effectRow(e), e.Restarted()
		if len(restarted) == 0 || e.Action == plan.Unknown || slices.Equal(restarted, last) {
			return r
		}
		last = restarted
		return r.say(" Restarts ").list(lo.Map(restarted, namespaced)).say(".")
	})
}

func effectRow(e plan.Effect) planRow {
	r := row(string(e.Action)).say("%s", text.Count(len(e.Nodes), "node"))
	if e.Kind != diagnose.KindClaim && e.Kind != diagnose.KindNode && slices.ContainsFunc(e.Nodes, func(n plan.Node) bool { return diagnose.Pool(n.NodePool) != e.Object }) {
		r = r.say(" in ").quote(e.Pools())
	}
	// These are few enough to name.
	if len(e.Nodes) <= 2 {
		r = r.say(" (").list(nodeNames(e.Nodes)).say(")")
	}
	switch from, to := e.Types(); {
	case e.Estimated && e.Action == plan.Replace:
		r = r.say(", by consolidation (estimated): ").list(from).say(" -> ").list(to).say(".")
	case e.Estimated:
		r = r.say(", by consolidation (estimated): ").list(from).say(", with no new node.")
	case e.Already:
		r = r.say(", already: ").quote(e.Message)
	default:
		r = r.say(": ").quote(e.Message)
	}
	return r
}

func namespaced(object diagnose.Object, _ int) string { return object.Namespace + "/" + object.Name }

func restartCause(change plan.ObjectChange) string {
	if slices.ContainsFunc(change.Fields, func(f plan.FieldChange) bool { return strings.HasPrefix(f.Field, "spec.ordinals") }) &&
		!slices.ContainsFunc(change.Fields, func(f plan.FieldChange) bool { return strings.HasPrefix(f.Field, "spec.template") }) {
		return "ordinals"
	}
	return "template"
}

var stateWords = []struct {
	state rehearsal.PodState
	words string
}{{rehearsal.Pending, "Pending"}, {rehearsal.Unmade, "never made"}, {rehearsal.Running, "running with nowhere to go"}}

// strandedRows has a row for each workload, the largest first, with the cause of most of its pods.
func strandedRows(pods []plan.StrandedPod) []planRow {
	byWorkload := lo.PartitionBy(pods, func(pod plan.StrandedPod) diagnose.Object { return pod.Workload })
	slices.SortStableFunc(byWorkload, func(a, b []plan.StrandedPod) int { return len(b) - len(a) })
	return lo.Map(byWorkload, func(alike []plan.StrandedPod, _ int) planRow {
		r := row("Stranded")
		if alike[0].Workload.Kind != "Pod" {
			r = r.say("%s of ", text.Count(len(alike), "pod"))
		}
		var states []string
		for _, s := range stateWords {
			switch n := lo.CountBy(alike, func(pod plan.StrandedPod) bool { return pod.State == s.state }); n {
			case 0:
			case len(alike):
				states = append(states, s.words)
			default:
				states = append(states, fmt.Sprintf("%d %s", n, s.words))
			}
		}
		causes := lo.PartitionBy(alike, func(pod plan.StrandedPod) string { return pod.Message })
		commonest := lo.MaxBy(causes, func(a, b []plan.StrandedPod) bool { return len(a) > len(b) })
		r = r.quote(alike[0].Workload.String()).say(", %s. ", strings.Join(states, " and "))
		if len(causes) > 1 {
			r = r.say("Such as ").quote(commonest[0].Name).say(". ")
		}
		return r.quote(commonest[0].Message)
	})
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
	if refused := refusedObjects(p); refused > 0 {
		sentences = append(sentences, text.Count(refused, "object")+" refused.")
	}
	return strings.Join(sentences, " ")
}

func refusedObjects(p plan.Plan) int {
	return len(lo.UniqBy(p.Refused, func(r plan.Refusal) diagnose.Object { return r.Object }))
}
