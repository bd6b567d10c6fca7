package swap

// This file has what a swap does to the pools that have opted in to rollouts, max-age or packing.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/text"
)

// stillDrifted counts a pool's nodes that the official controller would replace. It does not know max-age.
func stillDrifted(pool *karpv1.NodePool, subjects []nodetemplate.Subject) int {
	return lo.CountBy(subjects, func(s nodetemplate.Subject) bool {
		return s.Pool.Name == pool.Name && rollout.Outdated(s.Claim) && drift.Recorded(s.Claim) != drift.MaxAge
	})
}

// neverRolls tells whether a pool's budgets keep its drifted nodes at all hours, under either controller.
func neverRolls(pool *karpv1.NodePool) bool {
	allowed := budgets.Allowed(pool, 1, karpv1.DisruptionReasonDrifted, time.Now())
	return allowed.Closed() && allowed.Opens.IsZero()
}

// troubledRolls finds the nodes that a roll is keeping because their replacements may not work.
func (d direction) troubledRolls(ctx context.Context, view *snapshot.Snapshot, fleet snapshot.Fleet, subjects []nodetemplate.Subject) (reasons []string, err error) {
	for _, pool := range fleet.Pools {
		record, nodes := rollout.Of(pool), stillDrifted(pool, subjects)
		if !d.from.Rollouts || record == nil || nodes == 0 || neverRolls(pool) {
			continue
		}
		trouble, failed := troubleOf(ctx, view, pool, record)
		err = cmp.Or(err, failed)
		if trouble != "" {
			reasons = append(reasons, fmt.Sprintf("The roll of NodePool %s is %s, and the official controller would go on to replace %s. %s %s, or give the pool a budget of 0 nodes for Drifted.",
				pool.Name, lo.Ternary(record.Halt != nil, "halted", "held back"), text.Count(nodes, "node"), trouble,
				lo.Ternary(record.Halt != nil, "Take the change back first", "Wait and check again, take the change back")))
		}
	}
	return reasons, err
}

func troubleOf(ctx context.Context, view *snapshot.Snapshot, pool *karpv1.NodePool, record *rollout.Record) (string, error) {
	var claims karpv1.NodeClaimList
	err := view.List(ctx, &claims, client.MatchingLabels{karpv1.NodePoolLabelKey: pool.Name})
	trouble := record.Trouble(rollout.Facts{Now: time.Now(), Claims: lo.ToSlicePtr(claims.Items), PodsOn: func(node string) []*corev1.Pod {
		var pods corev1.PodList
		err = cmp.Or(err, view.List(ctx, &pods, client.MatchingFields{snapshot.NodeNameField: node}))
		return lo.ToSlicePtr(pods.Items)
	}}, pool)
	return trouble, err
}

func (d direction) optInNotes(fleet snapshot.Fleet, subjects []nodetemplate.Subject) (notes []string) {
	for _, pool := range fleet.Pools {
		if mode, _ := apis.RolloutModeOf(pool); mode != "" {
			notes = append(notes, d.rolloutNote(pool, mode, stillDrifted(pool, subjects)))
		}
		age, _ := apis.MaxAgeOf(pool)
		switch setting := settingOn(pool, apis.MaxAgeAnnotation); {
		case age > 0 && d.from.Rollouts:
			notes = append(notes, fmt.Sprintf("The official controller ignores %s. Nodes that have drifted only for their age cease to be drifted, and stay until they expire.", setting))
		case age > 0 && d.to.Rollouts:
			notes = append(notes, setting+" would take effect, so each node drifts at that age.")
		}
		packs, _ := apis.PacksCheapest(pool)
		switch setting := settingOn(pool, apis.PackingAnnotation); {
		case packs && d.from.Packing:
			notes = append(notes, fmt.Sprintf("The official controller ignores %s. It replaces no node for that, but packs new ones in its own way, so the bill may rise.", setting))
		case packs && d.to.Packing:
			notes = append(notes, setting+" would take effect. If the pool's policy allows consolidation, nodes may be replaced by cheaper ones, within its budgets.")
		}
	}
	return slices.DeleteFunc(append(notes, d.taintNote(fleet)), func(note string) bool { return note == "" })
}

func settingOn(pool *karpv1.NodePool, key string) string {
	return fmt.Sprintf("%s: %s on NodePool %s", key, pool.Annotations[key], pool.Name)
}

func (d direction) rolloutNote(pool *karpv1.NodePool, mode apis.RolloutMode, drifted int) string {
	record := rollout.RecordOf(pool)
	switch {
	case d.to.Rollouts && record != nil && record.Halt != nil:
		return fmt.Sprintf("%s would take effect, and may find its roll still halted, as it left it. %s", settingOn(pool, apis.RolloutAnnotation), record.Halt.WayOut(pool.Name))
	case d.to.Rollouts:
		return settingOn(pool, apis.RolloutAnnotation) + " would take effect."
	case !d.from.Rollouts:
		return ""
	}
	note := fmt.Sprintf("The official controller ignores %s. It replaces drifted nodes as fast as the budgets allow, and never halts.", settingOn(pool, apis.RolloutAnnotation))
	if drifted > 0 && neverRolls(pool) {
		note += fmt.Sprintf(" A budget keeps the pool's %s, but consolidation may still replace one.", text.Count(drifted, "drifted node"))
	} else if drifted > 0 {
		note += fmt.Sprintf(" The pool has %s%s.", text.Count(drifted, "drifted node"), lo.Ternary(mode == apis.ByZone, ", which would go in all zones at once", ""))
	}
	if record != nil {
		note += fmt.Sprintf(" Its annotation %s stays, and does nothing.", apis.RolloutRecordAnnotation)
	}
	return note
}

func (d direction) taintNote(fleet snapshot.Fleet) string {
	tainted := lo.CountBy(fleet.Nodes, func(node *corev1.Node) bool { return apis.HasDriftedTaint(node) })
	has := fmt.Sprintf("The taint %s is on %s.", apis.DriftedTaint.ToString(), text.Count(tainted, "node"))
	switch {
	case tainted == 0:
		return ""
	case d.from.Rollouts:
		return has + " Plumbline takes it off as it stops, unless it is killed. The official controller would count none of those nodes' free room, so afterwards run: " + apis.UntaintCommand
	}
	return has + " It is left from a roll, and the running controller counts none of those nodes' free room. Run: " + apis.UntaintCommand
}
