package rehearsal

// This file has the order and the pauses of a pool with the annotation plumbline/rollout. The new nodes are taken to
// work, so a roll that is not halted now never halts.

import (
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	carefully "github.com/plumbline/plumbline/internal/diagnose/rollout"
)

// carefulRoll is the zero value for a pool that has not opted in.
type carefulRoll struct {
	mode           apis.RolloutMode
	halted, proven bool
	zone           string
	// restsAt is when all that it has begun has ended. Nothing begins before firstDone.
	restsAt, firstDone time.Time
}

// readRolls takes up each roll where it is, unless the change starts it afresh.
func (w *world) readRolls(today snapshot.Fleet) {
	for _, g := range lo.Ternary(w.cluster.Rollouts, w.pools, nil) {
		g.roll.mode, _ = apis.RolloutModeOf(g.pool)
		before := today.PoolNamed(g.name)
		if g.roll.mode == "" || before == nil || !equality.Semantic.DeepEqual(before.Spec.Template, g.pool.Spec.Template) ||
			!equality.Semantic.DeepEqual(lo.FromPtr(today.ClassOf(before)).Spec, lo.FromPtr(w.classes[apis.ClassName(g.pool)]).Spec) {
			continue
		}
		if record := carefully.RecordOf(before); record != nil {
			g.roll.halted, g.roll.proven, g.roll.zone = record.Halt != nil, record.Proven, record.Zone
		}
	}
}

// withoutRollsTaint is for a controller that looks past that taint where it must, and takes it off when a roll waits.
func (w *world) withoutRollsTaint(object *corev1.Node) *corev1.Node {
	if object == nil || !w.cluster.Rollouts || !apis.HasDriftedTaint(object) {
		return object
	}
	untainted := *object
	untainted.Spec.Taints = slices.DeleteFunc(slices.Clone(object.Spec.Taints), apis.IsDriftedTaint)
	return &untainted
}

// zoneRank puts the nodes of a pool that goes by zone in order, with the present zone first.
func (n *node) zoneRank() string {
	if zone := carefully.ZoneOf(n.claim); n.group.roll.mode == apis.ByZone && zone != n.group.roll.zone {
		return zone
	}
	return ""
}

// aboutToGo tells whether a roll keeps pods off the node.
func (n *node) aboutToGo() bool { return n.drifted && n.group.roll.mode != "" && !n.group.roll.halted }

// rollLets tells whether a drifted node may go now. If its roll only waits, so will the rehearsal.
func (w *world) rollLets(n *node) bool {
	roll := n.group.roll
	if roll.halted {
		return false
	}
	if at := lo.Ternary(n.zoneRank() == "", roll.firstDone, roll.restsAt); at.After(w.clock.Now()) {
		w.budgetsOpen = append(w.budgetsOpen, at)
		return false
	}
	return true
}

// rolled notes a command for a node, which may have had no pod to move.
func (n *node) rolled(hadPods bool) {
	roll := &n.group.roll
	if roll.mode == "" {
		return
	}
	roll.zone, roll.restsAt = carefully.ZoneOf(n.claim), lo.Latest(n.group.busy...)
	if !roll.proven && (hadPods || n.group.static()) {
		roll.proven, roll.firstDone = hadPods, roll.restsAt
	}
}
