package rehearsal

import (
	"context"
	"hash/fnv"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
)

// launchable tells whether the replacements would be made. The provisioner makes none in a pool that is over a limit.
func (w *world) launchable(ctx context.Context, command disruption.Command) bool {
	return lo.EveryBy(command.Replacements, func(r *disruption.Replacement) bool {
		g := w.groups[r.NodePoolName]
		_, possible := w.choose(ctx, &r.NodeClaimTemplate)
		return possible && g.exceeded() == ""
	})
}

// exceeded returns a resource of which the pool has more than its limit, or "".
func (g *group) exceeded() corev1.ResourceName {
	name, _ := lo.Find(slices.Sorted(maps.Keys(g.pool.Spec.Limits)), func(name corev1.ResourceName) bool {
		return karpv1.Limits{name: g.pool.Spec.Limits[name]}.ExceededBy(g.used.DeepCopy()) != nil
	})
	return name
}

// execute does what upstream's queue would, and tells whether there was anything to do.
func (w *world) execute(ctx context.Context, command disruption.Command, cause Cause) bool {
	if len(command.Candidates) == 0 || !w.launchable(ctx, command) {
		return false
	}
	nodes := lo.Map(command.Candidates, func(c *disruption.Candidate, _ int) *node { return w.nodeOfState(c.StateNode) })
	if cause == Consolidation && !w.mayConsolidate(nodes) {
		// The nodes that are left may be merged without those.
		return true
	}
	if cause != Drift {
		w.clock.Step(validation)
	}
	done := w.takes(usualDrain + lo.Ternary(len(command.Replacements) > 0, w.boot, 0))
	for _, n := range nodes {
		w.noteHopes(n)
		w.dismiss(n, cause)
		n.group.busy = append(n.group.busy, done)
	}
	w.carryOut(ctx, command.Results, lo.Map(command.Replacements, func(r *disruption.Replacement, _ int) *scheduler.NodeClaim { return r.NodeClaim }))
	// A node that still has pods is left to the drain.
	for _, n := range nodes {
		if len(n.movers()) == 0 {
			w.removeNode(n)
		}
	}
	if cause != Drift && len(command.Replacements) > 0 {
		w.watchForCircles(nodes)
	}
	return true
}

// mostReturns is how often consolidation may come back to the same fleet before it is taken to go on for ever.
const mostReturns = 3

func (w *world) watchForCircles(replaced []*node) {
	var fleet uint64
	for _, n := range w.nodes {
		if !n.gone {
			hash := fnv.New64a()
			_, _ = hash.Write([]byte(n.group.name + n.machine.Type + n.machine.CapacityType + lo.Ternary(n.isNew, "", n.name)))
			fleet += hash.Sum64() * uint64(1+len(n.pods))
		}
	}
	if w.fleetsSeen[fleet]++; w.fleetsSeen[fleet] > mostReturns {
		for _, n := range replaced {
			n.group.restless = true
		}
	}
}
