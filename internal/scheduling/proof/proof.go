package proof

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// Keeps tries to prove that single-node consolidation would neither delete nor replace the candidate, whose pods are
// given. If it can, it returns the reason as a sentence. Otherwise only a simulation can tell.
//
// Any command puts the pods on existing nodes and on at most one new node, which must be cheaper. The proof looks for
// such a plan under fewer rules than the scheduler has. If there is none, the scheduler finds none.
func (s *Survey) Keeps(ctx context.Context, candidate *disruption.Candidate, pods Pods) (reason string, proven bool, err error) {
	movers := lo.Map(pods.demands, func(d *demand, _ int) *mover { return &mover{demand: d, requests: resources.RequestsForPods(d.pod)} })
	// Spreads take a count of each workload's pods, so they come in only if the proof fails without them.
	if reason, proven, err = s.prove(ctx, candidate, movers, pods.unsure); proven || err != nil {
		return reason, proven, err
	}
	if fenced, err := s.addFences(ctx, candidate.Name(), pods, movers); !fenced || err != nil {
		return "", false, err
	}
	if reason, proven, err = s.prove(ctx, candidate, movers, pods.unsure); proven {
		reason += ", given the pods' topology spread constraints"
	}
	return reason, proven, err
}

func (s *Survey) prove(ctx context.Context, candidate *disruption.Candidate, movers []*mover, unsure sets.Set[string]) (reason string, proven bool, err error) {
	left, err := s.overflowOf(ctx, movers, unsure)
	if err != nil || len(left.requests) == 0 {
		return "", false, err
	}
	spot := candidate.Labels()[karpv1.CapacityTypeLabelKey] == karpv1.CapacityTypeSpot
	spotToSpot := options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation
	mostSpotTypes := 0
	for _, p := range s.pools {
		takes := func(m *mover) bool { return p.mayTake(m.demand, unsure) }
		if !slices.ContainsFunc(movers, takes) || !lo.EveryBy(left.stuck, takes) || !left.fence.admits(p.labels, unsure) {
			continue
		}
		choices, err := s.choicesOf(ctx, p)
		if err != nil {
			return "", false, err
		}
		spotTypes, other := left.cheaperIn(choices, candidate.Price, unsure)
		if other || spotTypes > 0 && !spot || spotToSpot && spotTypes >= disruption.MinInstanceTypesForSpotToSpotConsolidation {
			return "", false, nil
		}
		mostSpotTypes = max(mostSpotTypes, spotTypes)
	}
	return left.sentence(mostSpotTypes, spotToSpot), true, nil
}

// cheaperIn looks for types that may take the overflow for less than the price. It counts those that do so as spot, and
// stops at the first that does so otherwise.
func (o overflow) cheaperIn(choices []choice, price float64, unsure sets.Set[string]) (spotTypes int, other bool) {
	suits := func(labels facts) bool {
		return o.fence.admits(labels, unsure) && lo.EveryBy(o.stuck, func(m *mover) bool { return labels.maySuit(m.demand, unsure) })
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
