package rehearsal

import (
	"context"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/upstream"
)

// disruptable tells whether Karpenter looks at the node at all.
func (w *world) disruptable(n *node) bool {
	if n.group.roll.halted && len(n.movers()) > 0 {
		return false
	}
	return n.active() && n.claim != nil && n.group.pool != nil && n.initialized() && !n.group.restless && w.badPDB == nil
}

// candidate runs Karpenter's own checks of a node and its pods.
func (w *world) candidate(ctx context.Context, n *node, class string) (*disruption.Candidate, error) {
	pools, types := w.poolAndTypes(ctx, n)
	return disruption.NewCandidate(ctx, &view{world: w}, snapshot.NoEvents{}, w.clock, w.stateNode(n), w.pdbLimits(ctx, n.pods), pools, types, w.queue, class)
}

// ranking has the figures by which Karpenter puts nodes in order.
type ranking struct{ Price, DisruptionCost, RescheduleDisruptionCost, SavingsRatio float64 }

// rank looks past whatever holds the node. It returns nil if Karpenter would not look at the node at all.
func (w *world) rank(ctx context.Context, n *node) *ranking {
	if n.ranked == nil && n.initialized() {
		pools, types := w.poolAndTypes(ctx, n)
		c, err := upstream.NewHeldCandidate(ctx, &view{world: w, unprepared: true}, snapshot.NoEvents{}, w.clock, w.stateNode(n), pdb.Limits{}, pools, types, w.queue)
		if err == nil {
			n.ranked = &ranking{c.Price, c.DisruptionCost, c.RescheduleDisruptionCost, c.SavingsRatio()}
		}
	}
	return n.ranked
}

func (w *world) poolAndTypes(ctx context.Context, n *node) (map[string]*karpv1.NodePool, map[string]map[string]*cloudprovider.InstanceType) {
	types := map[string]map[string]*cloudprovider.InstanceType{}
	if c := w.catalogueOf(ctx, n.group); len(c.all) > 0 {
		types[n.group.name] = c.byName
	}
	return map[string]*karpv1.NodePool{n.group.name: n.group.seen}, types
}

// stateNode has the conditions that Karpenter would have given the claim by now.
func (w *world) stateNode(n *node) *state.StateNode {
	claim := *n.claim
	claim.Status.Conditions = nil
	for _, c := range n.claim.Status.Conditions {
		if c.Type != karpv1.ConditionTypeDrifted && c.Type != karpv1.ConditionTypeConsolidatable {
			claim.Status.Conditions = append(claim.Status.Conditions, c)
		}
	}
	if n.drifted {
		claim.Status.Conditions = append(claim.Status.Conditions, holding(karpv1.ConditionTypeDrifted))
	}
	if !w.settling(n) {
		claim.Status.Conditions = append(claim.Status.Conditions, holding(karpv1.ConditionTypeConsolidatable))
	}
	of := state.NewNode()
	of.Node, of.NodeClaim = n.object, &claim
	return of
}
