// Package swap decides whether the official image and Plumbline's can be exchanged without replacing or changing a node.
// It plans the swap as package plan does any other change, and adds what differs for nodes that are yet to be launched.
package swap

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream/line"
	"github.com/plumbline/plumbline/internal/version"
)

// Verdict is whether a swap is safe.
type Verdict string

// The verdicts.
const (
	Safe    Verdict = "safe"
	Unsafe  Verdict = "not safe"
	Unknown Verdict = "unknown"
)

// Report says whether the official image and Plumbline's can be exchanged without replacing or changing a node.
type Report struct {
	Running Controller `json:"running"`
	Verdict Verdict    `json:"verdict"`
	Reasons []string   `json:"reasons,omitempty"`
	// Line and ImageTag name Plumbline's image for a cluster that runs the official one, if there is such an image.
	Line     string `json:"line,omitempty"`
	ImageTag string `json:"imageTag,omitempty"`
	// Notes are what else would differ. They leave the verdict alone.
	Notes []string `json:"notes,omitempty"`
	// Nodes are those that the swap itself would replace or edit, or may.
	Nodes []plan.Node `json:"nodes,omitempty"`
}

// Controller is the one that runs before the swap.
type Controller = running.Controller

// direction is the features that act before and after the swap. The official controller has none.
type direction struct{ from, to settings.Gates }

// Judge gives the verdict on a swap to the image that is not running. If that is not known, it is a swap to Plumbline's.
// reader may be a snapshot, whose reads are then shared.
func Judge(ctx context.Context, reader client.Reader, controller Controller, fleet snapshot.Fleet, subjects []nodetemplate.Subject) *Report {
	d := direction{to: controller.ConfiguredGates()}
	if controller.Plumbline {
		d.from, d.to = d.to, d.from
	}
	view := snapshot.New(reader)
	nodes, err := plan.Swap(ctx, view, d.from, d.to)
	rolls, unread := d.troubledRolls(ctx, view, fleet, subjects)
	report := &Report{Running: controller, Verdict: Safe, Notes: slices.Concat(d.consolidationNotes(fleet), d.notes(fleet), d.optInNotes(fleet, subjects)),
		Nodes: lo.Filter(nodes, func(node plan.Node, _ int) bool { return node.Action != plan.Keep && !node.Already })}
	unsure, sure := lo.FilterReject(report.Nodes, func(node plan.Node, _ int) bool { return node.Action == plan.Unknown })

	report.Reasons = slices.Concat(wordNodes(sure), rolls, d.halfEdited(subjects), d.regainedZones(fleet), d.suppressedTaints(fleet))
	doubts := wordNodes(unsure)
	if err := cmp.Or(err, unread); err != nil {
		doubts = append(doubts, fmt.Sprintf("What it does to nodes is not known: %v.", err))
	}
	if controller.Karpenter == "" {
		doubts = append(doubts, fmt.Sprintf("The running version is not known: %s. Make sure that it is %s.", controller.WhyUnknown, line.From(ctx)))
	}
	if controller.Rollout {
		doubts = append(doubts, "A rollout of the controller is under way. Check again when it has ended.")
	}
	switch suits, against := chooseLine(controller, line.From(ctx), fleet, subjects); {
	case against != nil && against.verdict == Unsafe:
		report.Reasons = slices.Insert(report.Reasons, 0, against.reason)
	case against != nil:
		doubts = append(doubts, against.reason)
	case !controller.Plumbline:
		report.Line, report.ImageTag = suits.Name, version.Get().Plumbline+version.TagInfix+suits.Provider()
	}
	if len(report.Reasons) > 0 {
		report.Verdict = Unsafe
	} else if len(doubts) > 0 {
		report.Verdict = Unknown
	}
	report.Reasons = append(report.Reasons, doubts...)
	return report
}

// wordNodes gives a sentence for each group of nodes that share a reason.
func wordNodes(nodes []plan.Node) []string {
	return lo.Map(plan.Effects(nodes), func(effect plan.Effect, _ int) string {
		count := text.Count(len(effect.Nodes), "node")
		if effect.Action == plan.Replace && effect.Kind == diagnose.KindPool && strings.HasPrefix(effect.Fields[0], "metadata.") && effect.Fields[0] != plan.MaxAgeField {
			return fmt.Sprintf("An in-place edit of %s has yet to reach %s, which the official controller would replace. Wait, and check again.", effect.Object, count)
		}
		verb := map[plan.Action]string{plan.Replace: "would replace", plan.Edit: "would edit"}[effect.Action]
		return fmt.Sprintf("The swap %s %s in %s. %s: %s", lo.CoalesceOrEmpty(verb, "may replace"), count, effect.Pools(), effect.Object, effect.Message)
	})
}
