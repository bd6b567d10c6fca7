package rehearsal

import (
	"context"
	"slices"

	"github.com/samber/lo"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// keepReplicas gives each static pool as many nodes as it asks for.
func (w *world) keepReplicas(ctx context.Context) {
	for _, g := range w.pools {
		if !g.static() || g.version == 0 || !g.pool.DeletionTimestamp.IsZero() {
			continue
		}
		active, replicas := lo.Filter(g.nodes, func(n *node, _ int) bool { return n.active() }), int(*g.pool.Spec.Replicas)
		if len(active) > replicas {
			slices.SortStableFunc(active, func(a, b *node) int { return slices.Compare(w.worthKeeping(ctx, a), w.worthKeeping(ctx, b)) })
			for _, n := range active[:len(active)-replicas] {
				w.dismiss(n, Surplus)
			}
		}
		missing := replicas - len(active)
		if limit, limited := g.pool.Spec.Limits[resources.Node]; limited {
			missing = min(missing, int(limit.Value())-len(g.nodes))
		}
		for ; missing > 0 && ctx.Err() == nil && w.launch(ctx, scheduler.NewNodeClaimTemplate(g.seen)) != nil; missing-- {
		}
	}
}

// worthKeeping orders a static pool's nodes as Karpenter does when the pool shrinks.
func (w *world) worthKeeping(ctx context.Context, n *node) []float64 {
	protected := slices.ContainsFunc(n.pods, func(p *pod) bool { return w.protected(p) })
	return []float64{lo.Ternary(protected, 1.0, 0), float64(min(len(n.movers()), 1)), lo.FromPtr(w.rank(ctx, n)).DisruptionCost}
}
