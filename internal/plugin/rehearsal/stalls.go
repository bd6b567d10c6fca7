package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
)

// hold is what keeps one node from going. Its kind is "" if nothing is seen to.
type hold struct {
	kind   Hold
	source diagnose.Source
	// until is zero if it is for good.
	until time.Time
}

const doNotDisruptField = "metadata.annotations." + karpv1.DoNotDisruptAnnotationKey

// due returns the nodes that should go and are still there, in the pools that are played.
func (w *world) due() []*node {
	return lo.Filter(w.nodes, func(n *node, _ int) bool {
		return n.claim != nil && !n.gone && n.group.version > 0 && (n.leaving != "" || n.drifted && n.group.pool != nil)
	})
}

// holdOn finds the blocker or the closed budget that holds a node now. A hold for good comes before one that ends.
func (w *world) holdOn(ctx context.Context, n *node) hold {
	if n.leaving == "" && n.group.roll.halted {
		return hold{kind: ByHalt, source: diagnose.Pool(n.group.name).At("metadata.annotations." + apis.RolloutAnnotation)}
	}
	blocker := w.blockerOf(ctx, n)
	if n.leaving != "" || blocker.kind != "" && blocker.until.IsZero() {
		return blocker
	}
	counted, _ := n.group.budgetUsage()
	if n.group.pool.MustGetAllowedDisruptions(w.clock, max(counted, 1), karpv1.DisruptionReasonDrifted) == 0 {
		allowance := budgets.Allowed(n.group.pool, counted, karpv1.DisruptionReasonDrifted, w.clock.Now())
		return hold{ByBudget, budgetField(n.group, allowance), allowance.Opens}
	}
	return blocker
}

func budgetField(g *group, allowance budgets.Allowance) diagnose.Source {
	return diagnose.Pool(g.name).At(fmt.Sprintf("spec.disruption.budgets[%d]", allowance.Budget))
}

func (w *world) blockerOf(ctx context.Context, n *node) (found hold) {
	if n.object == nil {
		return found
	}
	if w.badPDB != nil && n.leaving == "" {
		return hold{kind: ByBlocker, source: w.badPDB.At("spec.selector")}
	}
	pods := lo.Map(n.pods, func(p *pod, _ int) *corev1.Pod { return new(p.now(p.Pod)) })
	for _, b := range budgets.Blockers(n.object, pods, w.pdbLimits(ctx, n.pods), w.clock.Now()) {
		if h := w.holdBy(b, n); h.kind != "" && (found.kind == "" || h.outlasts(found)) {
			found = h
		}
	}
	if found.kind != "" {
		w.setAlarm(n.group, n.name, found.until)
	}
	return found
}

func (h hold) outlasts(other hold) bool {
	return !other.until.IsZero() && (h.until.IsZero() || h.until.After(other.until))
}

func (w *world) holdBy(b budgets.Blocker, n *node) hold {
	h := hold{kind: ByBlocker, source: diagnose.Object{Kind: b.Kind, Namespace: b.Namespace, Name: b.Name}.At(doNotDisruptField)}
	switch b.Kind {
	case budgets.KindPDB:
		h.source.Field = w.pdbField(b)
	case budgets.KindPod:
		h.until = w.protectedUntil(lo.Filter(n.pods, func(p *pod, _ int) bool { return p.Namespace == b.Namespace && p.Name == b.Name }))
	}
	switch _, overridden := b.OverriddenAfter(n.claim); {
	// The annotation on a node stops only what Karpenter chooses to do, and a grace period lets a drift begin.
	case n.leaving != "" && b.Kind == diagnose.KindNode, n.leaving == "" && overridden:
		return hold{}
	case overridden && h.outlasts(hold{until: n.deadline()}):
		h.until = n.deadline()
	}
	return h
}

func (w *world) pdbField(blocker budgets.Blocker) string {
	b, _ := lo.Find(w.pdbs[blocker.Namespace], func(b *disruptionBudget) bool { return b.Name == blocker.Name })
	switch {
	case blocker.Overlapping:
		return "spec.selector"
	case b.Spec.MinAvailable != nil:
		return "spec.minAvailable"
	}
	return "spec.maxUnavailable"
}

// protectedUntil is when the last do-not-disrupt of the pods that is a duration runs out. It is zero if none is.
func (w *world) protectedUntil(pods []*pod) (until time.Time) {
	for _, p := range pods {
		lasts, err := time.ParseDuration(p.Annotations[karpv1.DoNotDisruptAnnotationKey])
		if started := cmp.Or(p.started, p.Status.StartTime); err == nil && started != nil {
			until = lo.Latest(until, started.Add(lasts))
		}
	}
	return until
}

// finalHold is for a node with which nothing more happens.
func (w *world) finalHold(ctx context.Context, n *node) hold {
	if h := w.holdOn(ctx, n); h.kind != "" || n.leaving != "" {
		return h
	}
	g := n.group
	if counted, disrupting := g.budgetUsage(); g.pool.MustGetAllowedDisruptions(w.clock, counted, karpv1.DisruptionReasonDrifted) <= disrupting {
		// Nodes that are not Ready, or whose drain is held up, have used up the budget.
		return hold{kind: ByBudget, source: budgetField(g, budgets.Allowed(g.pool, counted, karpv1.DisruptionReasonDrifted, w.clock.Now()))}
	}
	if _, err := w.candidate(ctx, n, disruption.EventualDisruptionClass); err != nil {
		return hold{kind: ByPool, source: diagnose.Claim(n.claim.Name).At("status.conditions")}
	}
	if limit, limited := g.pool.Spec.Limits[resources.Node]; g.static() && limited && limit.Value() <= int64(len(g.nodes)) {
		return hold{kind: ByLimit, source: diagnose.Pool(g.name).At("spec.limits.nodes")}
	}
	if g.static() || len(n.movers()) == 0 {
		return hold{kind: ByPool, source: diagnose.Pool(g.name).At("status.conditions")}
	}
	return w.limitOrPod(ctx, n)
}

// limitOrPod is for a node whose pods have no other place. It asks whether they would have one but for a pool's limits.
func (w *world) limitOrPod(ctx context.Context, n *node) hold {
	t := w.trialWithout(n)
	t.unlimited, t.pending = true, nil
	limited := func(g *group) bool { return len(g.pool.Spec.Limits) > 0 }
	if slices.ContainsFunc(t.moving, func(p *pod) bool { return slices.ContainsFunc(p.aim.pools, limited) }) {
		for _, r := range w.driftCommand(ctx, n, t).Replacements {
			if g := w.groups[r.NodePoolName]; limited(g) {
				return hold{kind: ByLimit, source: diagnose.Pool(g.name).At("spec.limits." + string(g.tightest()))}
			}
		}
	}
	return hold{kind: ByPod, source: diagnose.Pod(t.moving[0].Pod).At("spec")}
}

// tightest is the limit of which the largest share is used.
func (g *group) tightest() corev1.ResourceName {
	share := func(name corev1.ResourceName) float64 {
		limit, used := g.pool.Spec.Limits[name], g.used[name]
		return (used.AsApproximateFloat64() + 1e-9) / max(limit.AsApproximateFloat64(), 1e-9)
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(g.pool.Spec.Limits)), func(a, b corev1.ResourceName) int { return cmp.Compare(share(a), share(b)) })
}

// stalls groups today's nodes by what has held them.
func (w *world) stalls() []Stall {
	type key struct {
		pool   string
		kind   Hold
		source diagnose.Source
		ends   bool
	}
	held := lo.Filter(w.nodes, func(n *node, _ int) bool { return n.held != nil && n.held.kind != "" && !n.isNew })
	return lo.Map(lo.PartitionBy(held, func(n *node) key { return key{n.group.name, n.held.kind, n.held.source, !n.held.until.IsZero()} }), func(nodes []*node, _ int) Stall {
		stall := Stall{NodePool: nodes[0].group.name, Hold: nodes[0].held.kind, Source: nodes[0].held.source}
		var expiries []time.Time
		for _, n := range nodes {
			stall.NodeClaims, stall.Until = append(stall.NodeClaims, n.claim.Name), lo.Latest(stall.Until, n.held.until)
			// Expiry only starts a drain, so it does nothing for a node whose drain is what is held up.
			if !n.expires.IsZero() && (n.leaving == "" || n.leaving == Expiry) && (n.held.until.IsZero() || n.expires.Before(n.held.until)) {
				expiries = append(expiries, n.expires)
			}
		}
		stall.FirstExpiry, stall.LastExpiry = lo.Earliest(expiries...), lo.Latest(expiries...)
		return stall
	})
}
