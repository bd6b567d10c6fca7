package holds

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/text"
)

// fleetLifts work by merging nodes or by splitting one. A step for a single node cannot show that, so each costs a whole rehearsal.
// mergeable says that the node and another would cost less as one.
func (s *Search) fleetLifts(ctx context.Context, n *node, mergeable bool) (lifts []lift) {
	if len(n.pool.nodes) > 1 {
		lifts = slices.Concat(n.pool.twoAtOnce(), s.spotGate(ctx, n), s.largerSizes(n))
	}
	if numberOf(n.instanceType, awsv1.LabelInstanceCPU) >= leastToSplit {
		opening := lo.Ternary(s.Present.Packs(n.Pool.Name), packingPasses, neverSplits)
		return slices.Concat(lifts, n.smallerSizes(opening), n.otherFamilies(nodecause.SeveralNodesNeeded, opening))
	}
	if mergeable {
		return append(lifts, n.otherFamilies(nodecause.NotMerged, "Karpenter does not come upon the nodes that it could merge, and their pods would cost less ")...)
	}
	return lifts
}

// unmerged finds out whether the node and the idlest other of its pool and type would cost less as one. Karpenter
// tries together only the first few nodes of one order, so it may never see that.
func (s *Search) unmerged(ctx context.Context, n *node) (cause nodecause.Reason, found bool) {
	peers := lo.Filter(n.pool.nodes, func(other *node, _ int) bool { return other != n && other.running() && other.offering == n.offering })
	if len(peers) == 0 || n.spot() {
		return cause, false
	}
	peer := lo.MinBy(peers, func(a, b *node) bool { return len(a.movers) < len(b.movers) })
	together := func(ctx context.Context, r rehearsal.Removal) (scheduler.Results, error) {
		return s.supposer.Together(ctx, peer.Node.Name, r)
	}
	step, err := s.Next(ctx, together, Candidate{Removal: rehearsal.Removal{Node: n.Node.Name, Consolidating: true}, Price: 2 * n.price})
	if err != nil || step.Obstacle != "" || len(step.Results.NewNodeClaims) != 1 || step.Saving < worthNaming*2*n.price {
		return cause, false
	}
	cheapest := step.Results.NewNodeClaims[0].InstanceTypeOptions[0].Name
	// A node of their own type only means that the other could go alone.
	return nodecause.Reason{Cause: nodecause.NotMerged, Source: nodecause.OfClaim(n.Claim, ""), Message: fmt.Sprintf(
		"Its pods and those of another %s would fit on one %s, for $%.3f an hour less. But Karpenter tries to merge only the first few nodes of its own order, never any two.",
		n.offering.Type, cheapest, step.Saving)}, cheapest != n.offering.Type
}

// twoAtOnce is for a pool whose budgets allow one node at a time, as the default does for up to ten.
func (p *pool) twoAtOnce() []lift {
	const why = karpv1.DisruptionReasonUnderutilized
	allowed := budgets.Allowed(p.NodePool, len(p.nodes), why, p.nodes[0].Now)
	if allowed.Nodes != 1 || allowed.Budget < 0 {
		return nil
	}
	// A share is rounded up. It still serves when the pool has grown.
	l := p.openBudgets(why, 1, fmt.Sprintf("%d%%", 100/len(p.nodes)+1))
	l.harm, l.cost = poolSetting, "More pods are then moving at once."
	l.cause = nodecause.Reason{Cause: nodecause.BudgetOfOne, Source: nodecause.OfPool(p.NodePool, fmt.Sprintf("spec.disruption.budgets[%d]", allowed.Budget)),
		Message: fmt.Sprintf("A budget of NodePool %s (%s) allows one node at a time, so Karpenter never merges two nodes into one.", p.Name, allowed.Written)}
	return []lift{l}
}

// largerSizes are of the node's own family, up to four times its size. Each node has its DaemonSets and its leftovers to pay for.
func (s *Search) largerSizes(n *node) []lift {
	sizes, own := s.wideningsOf(n.pool, n.instanceType)[0], numberOf(n.instanceType, awsv1.LabelInstanceCPU)
	sizes.types = lo.Filter(sizes.types, func(it *cloudprovider.InstanceType, _ int) bool {
		cpus := numberOf(it, awsv1.LabelInstanceCPU)
		return cpus > own && cpus <= 4*own
	})
	if len(sizes.types) == 0 {
		return nil
	}
	l := allowing(n, n.pool, sizes)
	l.cause.Message = fmt.Sprintf("NodePool %s does not allow %s. One of those would hold the pods of several nodes for less.", n.Pool.Name, text.Series(typeNames(sizes.types), 3, "or"))
	return []lift{l}
}

// leastToSplit is the fewest vCPUs of a node that may be worth splitting.
const leastToSplit = 16

const (
	neverSplits   = "Karpenter never replaces one node with several, and its pods would cost less "
	packingPasses = "Packing makes no move for the node, though its pods would cost less "
)

// onceUnblocked are the leads that need nothing but the node's blockers lifted, or else a policy that weighs each move.
// The node may then merge with others, or packing may split it.
func (s *Search) onceUnblocked(in *inquiry) (leads []*lead) {
	n := in.node()
	packs := s.Present.Packs(n.Pool.Name)
	if len(in.blockers) > 0 && (packs || len(n.pool.nodes) > 1) {
		leads = append(leads, &lead{packs: packs})
	}
	if packs && n.Pool.Spec.Disruption.ConsolidationPolicy.IsBalanced() {
		leads = append(leads, &lead{lifts: []lift{n.pool.anySaving()}, packs: true})
	}
	return leads
}

// packingMayDo tells whether packing reshapes the node with no edit of the pool's types, or there was no time to see.
func (q *inquiry) packingMayDo() bool {
	return slices.ContainsFunc(q.leads, func(l *lead) bool {
		return l.packs && (l.works || l.trial != nil && errors.Is(l.trial.err, errOutOfTime))
	})
}

func (p *pool) packing() nodecause.Reason {
	return nodecause.Reason{Cause: nodecause.Repacking, Source: nodecause.OfPool(p.NodePool, "metadata.annotations."+apis.PackingAnnotation),
		Message: fmt.Sprintf("NodePool %s has packing, which may replace a node with several cheaper ones once nothing holds it.", p.Name)}
}

// smallerSizes rules out a node's size, so that it drifts. A drift may take several new nodes, and consolidation only one.
func (n *node) smallerSizes(opening string) []lift {
	p, cpus := n.pool, numberOf(n.instanceType, awsv1.LabelInstanceCPU)
	if !slices.ContainsFunc(p.allowed(), func(it *cloudprovider.InstanceType) bool { return numberOf(it, awsv1.LabelInstanceCPU) < cpus }) {
		return nil
	}
	l := p.lift(nodecause.SeveralNodesNeeded, reshaping, "spec.template.spec.requirements", opening+fmt.Sprintf("on nodes smaller than %s.", n.offering.Type), func(pool *karpv1.NodePool) {
		requirements := &pool.Spec.Template.Spec.Requirements
		*requirements = append(*requirements, requirement{Key: awsv1.LabelInstanceCPU, Operator: corev1.NodeSelectorOpLt, Values: []string{strconv.Itoa(cpus)}})
	})
	l.advice, l.cost = fmt.Sprintf("Keep NodePool %s to fewer than %d vCPUs a node.", p.Name, cpus), "A pod that needs more would then get no node there."
	return []lift{l}
}

// otherFamilies does the same with its family. Its message goes on from opening.
func (n *node) otherFamilies(cause nodecause.Cause, opening string) []lift {
	p, family := n.pool, labelOf(n.instanceType, awsv1.LabelInstanceFamily)
	if hasSpecialHardware(n) || !slices.ContainsFunc(p.allowed(), func(it *cloudprovider.InstanceType) bool { return labelOf(it, awsv1.LabelInstanceFamily) != family }) {
		return nil
	}
	l := p.lift(cause, reshaping, "spec.template.spec.requirements", opening+fmt.Sprintf("on other families than %s.", family), func(pool *karpv1.NodePool) {
		exclude(pool, awsv1.LabelInstanceFamily, []string{family})
	})
	l.advice, l.cost = fmt.Sprintf("Take the family %s out of NodePool %s.", family, p.Name), "A launch then has fewer types to fall back on."
	return []lift{l}
}

// mostDropped bounds the refused types that are worth taking out of a pool. More are a shortage that will pass.
const mostDropped = 3

// dropRefused ends the attempts at a replacement that EC2 cannot give. It takes the step that there would be if it could.
func (s *Search) dropRefused(step Step) []lift {
	p := s.pools[lo.FirstOrEmpty(step.pools())]
	if p == nil {
		return nil
	}
	names := step.cheapest(p.Name, mostDropped+1, anyType)
	if len(names) > mostDropped {
		return nil
	}
	return []lift{{harm: reshaping, apply: func(d *draft) { exclude(edit(d, p.NodePool), corev1.LabelInstanceTypeStable, names) },
		advice: fmt.Sprintf("Take %s out of NodePool %s, so that Karpenter stops trying.", text.Series(names, mostDropped, "and"), p.Name), cost: "The node then stays as it is."}}
}
