package rehearsal

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
)

// replaceDrifted goes once through the drifted nodes: those of static pools first, and then those that drifted first.
func (w *world) replaceDrifted(ctx context.Context) (replaced bool) {
	drifted := lo.Filter(w.nodes, func(n *node, _ int) bool { return n.drifted && n.group.version > 0 && w.disruptable(n) })
	slices.SortStableFunc(drifted, func(a, b *node) int {
		return cmp.Or(cmp.Compare(lo.Ternary(a.group.static(), 0, 1), lo.Ternary(b.group.static(), 0, 1)),
			cmp.Compare(a.zoneRank(), b.zoneRank()), a.driftedAt.Compare(b.driftedAt))
	})
	allowed := w.allowances(karpv1.DisruptionReasonDrifted)
	for _, n := range drifted {
		if ctx.Err() != nil || n.driftJudged >= w.version(n) || allowed.of(n.group) == 0 || !w.rollLets(n) {
			continue
		}
		t := w.trialWithout(n)
		if n.driftJudged = w.tick; w.execute(ctx, w.driftCommand(ctx, n, t), Drift) {
			n.rolled(len(t.moving) > 0)
			replaced = true
			delete(allowed.left, n.group.name)
			if w.report(); !n.gone {
				break // Its pods have the first claim to the room that there is.
			}
		}
	}
	return replaced
}

func (w *world) driftCommand(ctx context.Context, n *node, t trial) disruption.Command {
	c, err := w.candidate(ctx, n, disruption.EventualDisruptionClass)
	one := map[string]int{n.group.name: 1}
	switch {
	case err != nil:
		return disruption.Command{}
	case n.group.static():
		return w.command(ctx, staticDrift, trial{without: t.without}, one, c)
	case n.claim.Spec.TerminationGracePeriod == nil && slices.ContainsFunc(t.moving, func(p *pod) bool { return w.hopeless(ctx, t, p) }):
		return disruption.Command{}
	}
	if careful := t; n.aboutToGo() {
		careful.offDrifted = true
		if found := w.command(ctx, drift, careful, one, c); len(found.Candidates) > 0 && w.launchable(ctx, found) {
			return found
		}
	}
	if found := w.command(ctx, drift, t, one, c); len(found.Candidates) > 0 {
		return found
	}
	// A method that finds nothing does not show whether more nodes would have helped, and a stall must be sure.
	if t.spare = 2; len(w.shortlist(ctx, t).cut) == 0 {
		return disruption.Command{}
	}
	t.spare = len(w.nodes)
	return w.command(ctx, drift, t, one, c)
}

// hopeless tells, without a scene, that neither a pool nor a node would take the pod.
func (w *world) hopeless(ctx context.Context, t trial, p *pod) bool {
	return !slices.ContainsFunc(p.aim.pools, (*group).provisions) && !w.anyRoomFor(ctx, t, p)
}
