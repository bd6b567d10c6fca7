package proof

import (
	"context"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// overflow is the least that a new node would have to take, because the existing ones cannot.
type overflow struct {
	// stuck are the pods that fit on no other node. It may be empty, if the pods only fail to fit all at once.
	stuck    []*mover
	requests corev1.ResourceList
	// fence is where spreads keep that new node from being.
	fence fence
}

func (s *Survey) overflowOf(ctx context.Context, movers []*mover, unsure sets.Set[string]) (overflow, error) {
	var left overflow
	all, destinations := corev1.ResourceList{}, sets.New[*host]()
	// With a node for each pod, the sum of their room proves little, and the search for more can stop.
	plenty := len(movers)
	for _, m := range movers {
		found, err := s.hosts.find(ctx, m, m.fence, unsure, lo.Ternary(len(destinations) < plenty, plenty, 1))
		if err != nil {
			return overflow{}, err
		}
		if all = resources.MergeInto(all, m.requests); len(found) == 0 {
			left.stuck, left.requests = append(left.stuck, m), resources.MergeInto(left.requests, m.requests)
			left.fence = left.fence.within(m.fence.domains.Values()...)
		}
		destinations.Insert(found...)
	}
	if len(destinations) < plenty {
		left.requests = resources.MaxResources(left.requests, beyondRoom(all, destinations))
	}
	// What the spreads by zone send to an area, and its nodes have no room for, puts the new node there.
	for _, area := range areasOf(movers) {
		bound, excess, err := s.excessIn(ctx, area, movers, unsure)
		if err != nil {
			return overflow{}, err
		}
		if len(excess) == 0 {
			continue
		}
		for _, m := range lo.Without(left.stuck, bound...) {
			excess = resources.MergeInto(excess, m.requests)
		}
		left.requests, left.fence = resources.MaxResources(left.requests, excess), left.fence.within(area)
	}
	return left, nil
}

// areasOf returns each zone that the pods spread over, and all zones but each. Of three zones, that is every subset.
func areasOf(movers []*mover) []*scheduling.Requirement {
	zones := sets.New[string]()
	for _, m := range movers {
		if m.zonal != nil {
			maps.Copy(zones, m.zonal.possible)
		}
	}
	var areas []*scheduling.Requirement
	for zone := range zones {
		areas = append(areas, scheduling.NewRequirement(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, zone),
			scheduling.NewRequirement(corev1.LabelTopologyZone, corev1.NodeSelectorOpNotIn, zone))
	}
	return areas
}

// excessIn returns the pods of which some must go to the area, and what those request beyond the room on its nodes.
func (s *Survey) excessIn(ctx context.Context, area *scheduling.Requirement, movers []*mover, unsure sets.Set[string]) (bound []*mover, excess corev1.ResourceList, err error) {
	var requests []corev1.ResourceList
	for k, members := range lo.GroupBy(movers, func(m *mover) *skew { return m.zonal }) {
		if k == nil {
			continue
		}
		if quota := k.quota(area, len(members)); quota > 0 {
			smallest := resources.MinResources(lo.Map(members, func(m *mover, _ int) corev1.ResourceList { return m.requests })...)
			bound, requests = append(bound, members...), append(requests, slices.Repeat([]corev1.ResourceList{smallest}, quota)...)
		}
	}
	destinations, plenty := sets.New[*host](), len(requests)
	for _, m := range bound {
		found, err := s.hosts.find(ctx, m, m.fence.within(area), unsure, plenty)
		if err != nil || destinations.Insert(found...).Len() >= plenty {
			return nil, nil, err
		}
	}
	return bound, beyondRoom(resources.Merge(requests...), destinations), nil
}

// beyondRoom has only the resources of which the nodes together have too little.
func beyondRoom(requests corev1.ResourceList, nodes sets.Set[*host]) corev1.ResourceList {
	room := resources.Merge(lo.Map(nodes.UnsortedList(), func(node *host, _ int) corev1.ResourceList { return node.room })...)
	excess := resources.Subtract(requests, room)
	maps.DeleteFunc(excess, func(_ corev1.ResourceName, quantity resource.Quantity) bool { return quantity.Sign() <= 0 })
	return excess
}
