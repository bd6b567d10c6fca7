package proof

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// overflow is the least that a new node would have to take, because the existing ones cannot.
type overflow struct {
	// stuck are the pods that fit on no other node. It may be empty, if the pods only fail to fit all at once.
	stuck    []*demand
	requests corev1.ResourceList
}

// Keeps tries to prove that single-node consolidation would neither delete nor replace the candidate, whose pods are
// given. If it can, it returns the reason as a sentence. Otherwise only a simulation can tell.
//
// Any command puts the pods on existing nodes and on at most one new node, which must be cheaper. The proof looks for
// such a plan under fewer rules than the scheduler has. If there is none, the scheduler finds none.
func (s *Survey) Keeps(ctx context.Context, candidate *disruption.Candidate, pods Pods) (reason string, proven bool, err error) {
	left, err := s.overflowOf(ctx, pods)
	if err != nil || len(left.requests) == 0 {
		return "", false, err
	}
	spot := candidate.Labels()[karpv1.CapacityTypeLabelKey] == karpv1.CapacityTypeSpot
	spotToSpot := options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation
	mostSpotTypes := 0
	for _, p := range s.pools {
		takes := func(d *demand) bool { return p.mayTake(d, pods.unsure) }
		if !slices.ContainsFunc(pods.demands, takes) || !lo.EveryBy(left.stuck, takes) {
			continue
		}
		choices, err := s.choicesOf(ctx, p)
		if err != nil {
			return "", false, err
		}
		spotTypes, other := left.cheaperIn(choices, candidate.Price, pods.unsure)
		if other || spotTypes > 0 && !spot || spotToSpot && spotTypes >= disruption.MinInstanceTypesForSpotToSpotConsolidation {
			return "", false, nil
		}
		mostSpotTypes = max(mostSpotTypes, spotTypes)
	}
	return left.sentence(mostSpotTypes, spotToSpot), true, nil
}

func (s *Survey) overflowOf(ctx context.Context, pods Pods) (overflow, error) {
	var stuck []*demand
	all, ofStuck, destinations := corev1.ResourceList{}, corev1.ResourceList{}, sets.New[*host]()
	// With a node for each pod, the sum of their room proves little, and the search for more can stop.
	plenty := len(pods.demands)
	for _, d := range pods.demands {
		requests := resources.RequestsForPods(d.pod)
		found, err := s.hosts.find(ctx, d, requests, pods.unsure, lo.Ternary(len(destinations) < plenty, plenty, 1))
		if err != nil {
			return overflow{}, err
		}
		if all = resources.MergeInto(all, requests); len(found) == 0 {
			stuck, ofStuck = append(stuck, d), resources.MergeInto(ofStuck, requests)
		}
		destinations.Insert(found...)
	}
	if len(destinations) >= plenty {
		return overflow{stuck, ofStuck}, nil
	}
	room := resources.Merge(lo.Map(destinations.UnsortedList(), func(node *host, _ int) corev1.ResourceList { return node.room })...)
	excess := resources.Subtract(all, room)
	for name, quantity := range excess {
		if quantity.Sign() <= 0 {
			delete(excess, name)
		}
	}
	return overflow{stuck, resources.MaxResources(ofStuck, excess)}, nil
}

// cheaperIn looks for types that may take the overflow for less than the price. It counts those that do so as spot, and
// stops at the first that does so otherwise.
func (o overflow) cheaperIn(choices []choice, price float64, unsure sets.Set[string]) (spotTypes int, other bool) {
	suits := func(labels facts) bool {
		return lo.EveryBy(o.stuck, func(d *demand) bool { return labels.maySuit(d, unsure) })
	}
	for _, c := range choices {
		if c.cheapest >= price {
			break
		}
		if !c.holds(o.requests) || !suits(facts{c.Requirements, never}) {
			continue
		}
		cheaper := lo.Filter(c.offerings, func(of *cloudprovider.Offering, _ int) bool {
			return of.Price < price && suits(facts{of.Requirements, never})
		})
		if slices.ContainsFunc(cheaper, func(of *cloudprovider.Offering) bool { return of.CapacityType() != karpv1.CapacityTypeSpot }) {
			return spotTypes, true
		}
		spotTypes += min(len(cheaper), 1)
	}
	return spotTypes, false
}

func (o overflow) sentence(cheaperSpotTypes int, spotToSpot bool) string {
	why := "The other nodes have no room for all of its pods"
	if len(o.stuck) > 0 {
		why = fmt.Sprintf("Pod %s/%s can move to no other node", o.stuck[0].pod.Namespace, o.stuck[0].pod.Name)
	}
	switch {
	case cheaperSpotTypes == 0:
		return "Can't replace with a cheaper node. " + why
	case spotToSpot:
		return fmt.Sprintf("SpotToSpotConsolidation needs %d cheaper instance types, and there are at most %d. %s",
			disruption.MinInstanceTypesForSpotToSpotConsolidation, cheaperSpotTypes, why)
	default:
		return "SpotToSpotConsolidation is disabled, and only spot could be cheaper. " + why
	}
}
