package packing

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// headroom is what is left of one limit of a pool.
type headroom struct {
	resource corev1.ResourceName
	left     float64
	// reserve is for pods that wait or are still to come. Packing takes more than upstream would only if it leaves this much.
	reserve float64
}

// takenBy is how much of the limit a node of the type uses.
func (h headroom) takenBy(it *cloudprovider.InstanceType) float64 {
	if h.resource == resources.Node {
		return 1
	}
	return podspec.Amount(it.Capacity, h.resource)
}

// newHeadroom counts as upstream does: each node that stays, and the largest type of each claim that is kept as it is.
func newHeadroom(pool *karpv1.NodePool, plain scheduler.Results, kept []*scheduler.NodeClaim) (all []headroom) {
	if len(pool.Spec.Limits) == 0 {
		return nil
	}
	waiting := resources.RequestsForPods(lo.Keys(plain.PodErrors)...)
	for name, limit := range pool.Spec.Limits {
		h := headroom{resource: name, left: limit.AsApproximateFloat64()}
		// A node takes more than its pods ask for.
		if h.reserve = h.left/10 + 2*podspec.Amount(waiting, name); name == resources.Node {
			h.reserve = h.left/2 + float64(len(plain.PodErrors))
		}
		for _, node := range plain.ExistingNodes {
			if node.Labels()[karpv1.NodePoolLabelKey] == pool.Name {
				h.left -= podspec.Amount(node.Capacity(), name)
			}
		}
		for _, claim := range kept {
			h.left -= lo.Max(lo.Map(claim.InstanceTypeOptions, func(it *cloudprovider.InstanceType, _ int) float64 { return h.takenBy(it) }))
		}
		all = append(all, h)
	}
	return all
}

// shareLimits takes from each node the types with which, whatever EC2 picks, the nodes together could pass a limit. It
// returns false if the nodes are not to be launched in place of the plain claims.
func shareLimits(nodes []*proposal, limits []headroom, plain []*scheduler.NodeClaim) bool {
	if len(limits) == 0 {
		return true
	}
	planned := make([]offer, len(nodes))
	for i, node := range nodes {
		if len(node.offers) == 0 {
			return false
		}
		planned[i] = lo.FindOrElse(node.offers, node.offers[0], func(o offer) bool { return !o.exotic })
	}
	usual := lo.Map(plain, func(claim *scheduler.NodeClaim, _ int) offer { return likeliest(claim) })
	for _, h := range limits {
		taken := func(o offer) float64 { return h.takenBy(o.InstanceType) }
		ours := lo.SumBy(planned, taken)
		spare := h.left - ours
		if spare < 0 || spare < h.reserve && ours > lo.SumBy(usual, taken) {
			return false
		}
		for i, node := range nodes {
			node.offers = slices.DeleteFunc(node.offers, func(o offer) bool { return taken(o) > taken(planned[i])+spare/float64(len(nodes)) })
		}
	}
	return true
}
