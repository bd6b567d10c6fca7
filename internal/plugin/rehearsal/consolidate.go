package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

const (
	// mergeWindow is how many nodes Karpenter's multi-node consolidation looks at.
	mergeWindow = 101
	// mergedPods bounds the pods of the nodes that it is shown at first. It is shown more once it has merged them all.
	mergedPods = 300
	// nodesPerCommand is for large fleets. Karpenter starts its search again after each command. The rehearsal does so
	// after one command more for each this many nodes.
	nodesPerCommand = 25
)

// merging is what is remembered between attempts at multi-node consolidation.
type merging struct {
	pods int
	// failed names the set of nodes of the last attempt, if that found nothing.
	failed string
}

// save tries multi-node consolidation and then single-node, as Karpenter does. In a large fleet the first is dear, so
// it is tried last once it has found nothing, and where a command would only show that a pool is unsettled.
func (w *world) save(ctx context.Context) bool {
	if (w.merging.failed != "" || w.free != nil && w.free.Len() == 0) && !w.small() {
		return w.consolidate(ctx) || w.merge(ctx)
	}
	return w.merge(ctx) || w.consolidate(ctx)
}

// inOrderOfSavings returns the nodes that consolidation may look at, as Karpenter sorts them.
func (w *world) inOrderOfSavings(ctx context.Context, wanted func(*node) bool) []*node {
	nodes := lo.Filter(w.nodes, func(n *node, _ int) bool {
		if !w.disruptable(n) || n.group.static() || w.settling(n) || n.group.unsettled && !n.isNew {
			return false
		}
		policy := n.group.pool.Spec.Disruption
		return policy.ConsolidateAfter.Duration != nil && policy.ConsolidationPolicy != karpv1.ConsolidationPolicyWhenEmpty && wanted(n) && w.rank(ctx, n) != nil
	})
	slices.SortStableFunc(nodes, func(a, b *node) int { return cmp.Compare(b.ranked.SavingsRatio, a.ranked.SavingsRatio) })
	return nodes
}

// consolidatable returns nil if Karpenter would set the node aside.
func (w *world) consolidatable(ctx context.Context, n *node, should disruption.CandidateFilter) *disruption.Candidate {
	c, err := w.candidate(ctx, n, disruption.GracefulDisruptionClass)
	if err != nil {
		w.setAlarm(n.group, n.name, w.protectedUntil(n.pods))
		return nil
	}
	return lo.Ternary(should(ctx, c), c, nil)
}

// mergeable yields the nodes that multi-node consolidation looks at, in its order and within the budgets. It stops early
// at a node for which ends is true.
func (w *world) mergeable(ctx context.Context, allowed allowances, ends func(*node) bool) iter.Seq2[*node, *disruption.Candidate] {
	return func(yield func(*node, *disruption.Candidate) bool) {
		should, taken, found := w.filterOf(multiNode), map[*group]int{}, 0
		for _, n := range w.inOrderOfSavings(ctx, func(*node) bool { return true }) {
			if found == mergeWindow || ends(n) {
				return
			}
			if taken[n.group] >= allowed.of(n.group) {
				continue
			}
			if c := w.consolidatable(ctx, n, should); c != nil {
				if taken[n.group], found = taken[n.group]+1, found+1; !yield(n, c) {
					return
				}
			}
		}
	}
}

// merge runs multi-node consolidation. That tries only the first few nodes of the whole cluster together, so the pools
// that the change does not reach keep their places in the order.
func (w *world) merge(ctx context.Context) bool {
	if !slices.ContainsFunc(w.pools, func(g *group) bool { return g.version > 0 }) {
		return false
	}
	var nodes []*node
	var candidates []*disruption.Candidate
	allowed, pods := w.allowances(karpv1.DisruptionReasonUnderutilized), 0
	for n, c := range w.mergeable(ctx, allowed, func(next *node) bool { return len(nodes) >= 2 && pods+len(next.pods) > w.merging.pods }) {
		// In a large fleet, such a node is taken to be one that cannot be merged, and so to end the set.
		if !w.small() && w.version(n) == 0 {
			break
		}
		nodes, candidates, pods = append(nodes, n), append(candidates, c), pods+len(n.movers())
	}
	versions := lo.Map(nodes, func(n *node, _ int) int { return w.version(n) })
	attempt := fmt.Sprint(lo.Map(nodes, func(n *node, _ int) string { return n.name }), versions)
	if len(nodes) < 2 || slices.Max(versions) == 0 || attempt == w.merging.failed {
		return false
	}
	t := w.trialWithout(nodes...)
	t.consolidating = true
	command := w.command(ctx, multiNode, t, allowed.left, candidates...)
	// A merge of nodes that the change does not reach is none of its business.
	reached := slices.ContainsFunc(command.Candidates, func(c *disruption.Candidate) bool { return w.version(w.nodeOfState(c.StateNode)) > 0 })
	if !reached || !w.execute(ctx, command, Consolidation) {
		w.merging = merging{pods: mergedPods, failed: attempt}
		return false
	}
	if w.merging.failed = ""; len(command.Candidates) == len(nodes) {
		w.merging.pods = max(w.merging.pods, 2*pods)
	}
	return true
}

// consolidate runs single-node consolidation on the nodes whose answer may have changed.
func (w *world) consolidate(ctx context.Context) bool {
	nodes := w.inOrderOfSavings(ctx, func(n *node) bool { return n.costJudged < w.version(n) })
	// Pools take turns. A node that has been judged before most likely stays again, so it comes last.
	nodes = lo.Interleave(lo.PartitionBy(nodes, func(n *node) *group { return n.group })...)
	slices.SortStableFunc(nodes, func(a, b *node) int { return cmp.Compare(min(a.costJudged, 1), min(b.costJudged, 1)) })

	should, allowed := w.filterOf(singleNode), w.allowances(karpv1.DisruptionReasonUnderutilized)
	commands := 0
	for _, n := range nodes {
		if ctx.Err() != nil || commands > len(nodes)/nodesPerCommand {
			break
		}
		if !w.disruptable(n) || n.group.unsettled && !n.isNew || allowed.of(n.group) == 0 {
			continue
		}
		n.costJudged = w.tick
		t := w.trialWithout(n)
		// Karpenter replaces one spot node with another only if enough types are cheaper.
		t.consolidating, t.everyType = true, n.machine.CapacityType == karpv1.CapacityTypeSpot && options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation
		if !w.mayPay(ctx, t, n) {
			continue
		}
		if c := w.consolidatable(ctx, n, should); c != nil && w.execute(ctx, w.command(ctx, singleNode, t, allowed.left, c), Consolidation) {
			commands++
			delete(allowed.left, n.group.name)
		}
		w.report()
	}
	return commands > 0
}

// mayPay spares most nodes of a settled fleet their scene. It is false only if the pods ask for more than the other nodes
// have room for, and no type that costs less than the node holds the rest.
func (w *world) mayPay(ctx context.Context, t trial, n *node) bool {
	var all, placeless, free room
	counted := map[*node]bool{}
	for _, p := range t.moving {
		wanted, placed := roomOf(p.requests()), false
		for _, host := range w.look(p.aim).hosts {
			if (!placed || !counted[host]) && w.mayTake(ctx, t, host, p, wanted) {
				if placed = true; !counted[host] {
					counted[host], free = true, free.plus(host.room.atLeast(room{}))
				}
			}
		}
		if all = all.plus(wanted); !placed {
			placeless = placeless.plus(wanted)
		}
	}
	rest := all.less(free).atLeast(placeless)
	if rest == (room{}) {
		return true
	}
	price, pools := lo.FromPtr(w.rank(ctx, n)).Price, lo.Uniq(lo.FlatMap(t.moving, func(p *pod, _ int) []*group { return p.aim.pools }))
	return slices.ContainsFunc(pools, func(g *group) bool {
		return g.provisions() && slices.ContainsFunc(w.catalogueOf(ctx, g).allowedTypes(), func(it *allowedType) bool {
			return it.cheapest < price && roomOf(it.Capacity).holds(rest)
		})
	})
}

// removeEmpty takes all the empty nodes that the budgets allow, in one command.
func (w *world) removeEmpty(ctx context.Context) bool {
	should, allowed := w.filterOf(emptiness), w.allowances(karpv1.DisruptionReasonEmpty)
	var candidates []*disruption.Candidate
	for _, n := range w.nodes {
		if n.group.version == 0 || !w.disruptable(n) || slices.ContainsFunc(n.pods, func(p *pod) bool { return p.aim != nil }) {
			continue
		}
		if c, err := w.candidate(ctx, n, disruption.GracefulDisruptionClass); err == nil && should(ctx, c) && allowed.of(n.group) > 0 {
			candidates = append(candidates, c)
		}
	}
	return len(candidates) > 0 && w.execute(ctx, w.command(ctx, emptiness, trial{}, allowed.left, candidates...), Emptiness)
}
