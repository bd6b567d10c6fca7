package whynode

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/running"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/holds"
	"github.com/plumbline/plumbline/internal/zones"
)

// This file has the part of consolidation that compares prices.

func (c *cluster) priceNode(m *fleetNode) {
	hourly, source := c.Price(prices.OfferingOfNode(m.labels()))
	if source != "" {
		m.price, m.priceSource = &hourly, source
	}
}

// overlayPrice gives a node the price that Karpenter goes by. The controller's prices have had their NodeOverlays already.
func (s *simulation) overlayPrice(m *fleetNode) {
	if m.Pool == nil || m.priceSource != prices.Static {
		return
	}
	if own := s.byPool[m.Pool.Name].byName[m.label(corev1.LabelInstanceTypeStable)]; own != nil {
		if hourly, offered := own.OfferingPrice(m.label(corev1.LabelTopologyZone), m.label(karpv1.CapacityTypeLabelKey)); offered {
			m.price = &hourly
		}
	}
}

// spotKnown is false if each spot offering has the on-demand price, which a real one never exceeds.
func (c *cluster) spotKnown() bool {
	list, _ := c.Prices()
	return list.SpotKnown()
}

// replace is for a node whose pods need one new node. price is the one that Karpenter has for it.
func (s *simulation) replace(ctx context.Context, m *fleetNode, price float64, step holds.Step) move {
	claim := step.Results.NewNodeClaims[0]
	gated := m.label(karpv1.CapacityTypeLabelKey) == karpv1.CapacityTypeSpot && holds.MaybeSpot(claim) && !options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation
	switch unpriced := m.price == nil || price == 0; {
	case m.label(karpv1.CapacityTypeLabelKey) == karpv1.CapacityTypeReserved:
		return kept(nodecause.Reason{Cause: nodecause.NoCheaperType, Source: nodecause.OfClaim(m.Claim, ""), Message: "The node is in a capacity reservation, which Karpenter counts as paid for."})
	case unpriced && gated:
		return s.spotGate(nil, " Whether it would go with the gate on turns on spot prices, which are not known here.")
	case unpriced:
		return priceUnknown(m, "Whether one is cheaper turns on %s, which are not known here.", s.missingPrices(m))
	case step.Obstacle == "":
		return move{verdict: Replace, replacement: claim.InstanceTypeOptions[0].Name, saving: &step.Saving}
	case step.Obstacle == holds.SpotGate:
		return s.spotGate(&step.Saving, "")
	}
	return s.tooDear(m, step.Obstacle, claim)
}

func (s *simulation) missingPrices(m *fleetNode) string {
	if m.label(karpv1.CapacityTypeLabelKey) == karpv1.CapacityTypeSpot {
		return "spot prices"
	}
	return fmt.Sprintf("the prices of %s in %s", m.label(corev1.LabelInstanceTypeStable), zones.Region(m.label(corev1.LabelTopologyZone)))
}

func priceUnknown(m *fleetNode, format string, args ...any) move {
	return undecided(nodecause.PriceUnknown, nodecause.OfClaim(m.Claim, ""), "Its pods would need a new node. "+format, args...)
}

// tooDear is for a new node that has no cheaper type, or too few.
func (s *simulation) tooDear(m *fleetNode, obstacle holds.Obstacle, claim *scheduler.NodeClaim) move {
	source, cheaper := nodecause.OfPool(s.pools[claim.NodePoolName], "spec.template.spec.requirements"), claim.InstanceTypeOptions
	switch {
	case holds.MaybeSpot(claim) && !s.spotKnown():
		return priceUnknown(m, "On demand too few types are cheaper, but a spot node may be, and spot prices are not known here.")
	case obstacle == holds.TooFewValues:
		return kept(nodecause.Reason{Cause: nodecause.MinValues, Source: source,
			Message: fmt.Sprintf("%s would be cheaper, but too few types are to meet the minValues of NodePool %s.", cheaper[0].Name, source.Name)})
	case obstacle == holds.TooFewForSpot:
		return kept(nodecause.Reason{Cause: nodecause.TooFewForSpot, Source: source,
			Message: fmt.Sprintf("%s would be cheaper, but Karpenter replaces one spot node with another only if %d types are, and NodePool %s has %d that would do.",
				cheaper[0].Name, disruption.MinInstanceTypesForSpotToSpotConsolidation, source.Name, len(cheaper))})
	}
	reason, unpriced := s.noCheaperType(m, claim)
	if unpriced != "" {
		return priceUnknown(m, "No type with a list price is cheaper. %s is smaller and would hold them, and its price is not known here.", unpriced)
	}
	return kept(reason)
}

// spotGate is for a node that the gate keeps. saving is nil if it is not known.
func (s *simulation) spotGate(saving *float64, doubt string) move {
	found := move{verdict: Keep, saving: saving, reasons: []nodecause.Reason{{Cause: nodecause.SpotToSpot, Source: nodecause.OfSetting(s.Controller.Deployment, running.GatesVariable),
		Message: "Its pods would need a new spot node, and Karpenter replaces one spot node with another only if the gate SpotToSpotConsolidation is on." + doubt}}}
	if _, known := s.Controller.Gate("SpotToSpotConsolidation"); !known {
		found.verdict = Undecided
		found.reasons[0].Message += " It is off by default, and the controller's setting could not be read."
	}
	return found
}

// balance applies the Balanced policy, which weighs the share of the pool's cost saved against the share of its pods moved.
func (s *simulation) balance(ctx context.Context, m *fleetNode, command disruption.Command, found move) move {
	source := nodecause.OfPool(m.Pool, "spec.disruption.consolidationPolicy")
	totals, priced := s.totals(m.Pool)
	approved, scores := disruption.EvaluateBalancedMove(ctx, command, map[string]disruption.NodePoolTotals{m.Pool.Name: totals})
	toSpot := len(command.Replacements) > 0 && holds.MaybeSpot(command.Replacements[0].NodeClaim)
	switch score := scores[m.Pool.Name]; {
	case !priced, !approved && toSpot && !s.spotKnown():
		return undecided(nodecause.PriceUnknown, source, "Its pods have a cheaper place. NodePool %s is Balanced, and its score turns on prices that are not known here.", m.Pool.Name)
	case !approved:
		found.verdict, found.reasons = Keep, []nodecause.Reason{{Cause: nodecause.Policy, Source: source,
			Message: fmt.Sprintf("NodePool %s is Balanced. The move would save %.1f%% of its cost for %.1f%% of its disruption: a score of %.2f, where %.2f is needed.",
				m.Pool.Name, 100*score.SavingsFraction, 100*score.DisruptionFraction, score.Score(), score.Threshold()),
			Fix: "Set the policy to WhenEmptyOrUnderutilized.", Cost: "Pods are restarted for any saving, however small."}}
	}
	return found
}

// totals are what a Balanced pool's moves are weighed against. priced is false if the cost leaves out a node.
func (s *simulation) totals(pool *karpv1.NodePool) (totals disruption.NodePoolTotals, priced bool) {
	priced = true
	for _, m := range s.fleetNodes {
		if m.Pool == pool && m.state != nil {
			totals.TotalCost, totals.TotalDisruptionCost = totals.TotalCost+lo.FromPtr(m.price), totals.TotalDisruptionCost+m.state.DisruptionCost()
			priced = priced && m.price != nil
		}
	}
	return totals, priced
}
