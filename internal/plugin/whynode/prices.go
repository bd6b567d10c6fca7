package whynode

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/running"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/upstream"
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

func maybeSpot(claim *scheduler.NodeClaim) bool {
	return claim.Requirements.Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeSpot)
}

func (m *fleetNode) spotToSpot(claim *scheduler.NodeClaim) bool {
	return m.label(karpv1.CapacityTypeLabelKey) == karpv1.CapacityTypeSpot && maybeSpot(claim)
}

// countsTypes tells whether a run with only some types has found a new node for which Karpenter would count them all.
func (s *simulation) countsTypes(t trial, results scheduler.Results) bool {
	return slices.ContainsFunc(results.NewNodeClaims, func(claim *scheduler.NodeClaim) bool {
		hasMinValues := apis.Requirements(s.byPool[claim.NodePoolName].pool).HasMinValues()
		if !t.Consolidating {
			return hasMinValues
		}
		return (hasMinValues || t.without.spotToSpot(claim) && s.spotKnown()) && slices.ContainsFunc(claim.InstanceTypeOptions, func(option *cloudprovider.InstanceType) bool {
			return launchPrice(option, claim.Requirements) < t.price
		})
	})
}

// launchPrice is the most that EC2 might charge for a claim of one type, which is what Karpenter compares.
func launchPrice(t *cloudprovider.InstanceType, requirements scheduling.Requirements) float64 {
	return upstream.Launchable(t.Offerings).WorstLaunchPrice(requirements)
}

// replace is for a node whose pods need one new node.
func (s *simulation) replace(ctx context.Context, t trial, claim *scheduler.NodeClaim) move {
	m := t.without
	switch {
	case m.label(karpv1.CapacityTypeLabelKey) == karpv1.CapacityTypeReserved:
		return kept(nodecause.Reason{Cause: nodecause.NoCheaperType, Source: nodecause.OfClaim(m.Claim, ""), Message: "The node is in a capacity reservation, which Karpenter counts as paid for."})
	case m.price == nil || t.price == 0:
		if m.spotToSpot(claim) && !options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation {
			return s.spotGate(t, claim, move{})
		}
		return s.priceUnknown(t, claim, "Whether one is cheaper turns on %s, which are not known here.", s.missingPrices(m))
	case !m.spotToSpot(claim):
		return s.cheaper(t, claim, 1)
	}
	claim.Requirements.Add(scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, karpv1.CapacityTypeSpot))
	claim.InstanceTypeOptions = claim.InstanceTypeOptions.Compatible(claim.Requirements)
	found := s.cheaper(t, claim, disruption.MinInstanceTypesForSpotToSpotConsolidation)
	if !options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation {
		return s.spotGate(t, claim, found)
	}
	return found
}

func (s *simulation) missingPrices(m *fleetNode) string {
	if m.label(karpv1.CapacityTypeLabelKey) == karpv1.CapacityTypeSpot {
		return "spot prices"
	}
	return fmt.Sprintf("the prices of %s in %s", m.label(corev1.LabelInstanceTypeStable), zones.Region(m.label(corev1.LabelTopologyZone)))
}

func (s *simulation) priceUnknown(t trial, claim *scheduler.NodeClaim, format string, args ...any) move {
	found := undecided(nodecause.PriceUnknown, nodecause.OfClaim(t.without.Claim, ""), "Its pods would need a new node. "+format, args...)
	found.reasons = append(found.reasons, s.keptOff(t, claim.Pods)...)
	return found
}

// cheaper finds a replacement if at least the wanted number of types cost less than the node.
func (s *simulation) cheaper(t trial, claim *scheduler.NodeClaim, wanted int) move {
	_, shortOfValues := claim.RemoveInstanceTypeOptionsByPriceAndMinValues(claim.Requirements, t.price)
	claim.InstanceTypeOptions = claim.InstanceTypeOptions.OrderByPrice(claim.Requirements)
	switch options := claim.InstanceTypeOptions; {
	case len(options) >= wanted && shortOfValues == nil:
		// EC2 may pick any zone, so only this much is sure to be saved.
		return move{verdict: Replace, replacement: options[0].Name, saving: new(t.price - launchPrice(options[0], claim.Requirements))}
	case maybeSpot(claim) && !s.spotKnown():
		return s.priceUnknown(t, claim, "On demand too few types are cheaper, but a spot node may be, and spot prices are not known here.")
	case len(options) > 0 && shortOfValues != nil:
		return kept(s.tooFewTypes(claim))
	case len(options) > 0:
		return kept(nodecause.Reason{Cause: nodecause.SpotToSpot, Source: nodecause.OfPool(s.pools[claim.NodePoolName], "spec.template.spec.requirements"),
			Message: fmt.Sprintf("%s would be cheaper, but Karpenter replaces one spot node with another only if %d types are, and NodePool %s has %d that would do.",
				options[0].Name, wanted, claim.NodePoolName, len(options)),
			Fix: "Allow more instance types.", Cost: "The pool may launch types that it was meant to keep out."})
	}
	reason, unpriced := s.noCheaperType(t.without, claim)
	if unpriced != "" {
		return s.priceUnknown(t, claim, "No type with a list price is cheaper. %s is smaller and would hold them, and its price is not known here.", unpriced)
	}
	return kept(append(s.keptOff(t, claim.Pods), reason)...)
}

// spotGate is for a node that the gate keeps. ifOn is what would happen without it, or the zero value if that is not known.
func (s *simulation) spotGate(t trial, claim *scheduler.NodeClaim, ifOn move) move {
	gate := nodecause.Reason{Cause: nodecause.SpotToSpot, Source: s.setting(running.GatesVariable),
		Message: "Its pods would need a new spot node, and Karpenter replaces one spot node with another only if the gate SpotToSpotConsolidation is on.",
		Fix:     fmt.Sprintf("Turn the gate on. Karpenter then replaces it if %d types are cheaper, which turns on spot prices.", disruption.MinInstanceTypesForSpotToSpotConsolidation),
		Cost:    "Pods move more often, and to types that are interrupted more often."}
	switch ifOn.verdict {
	case Keep:
		// To turn the gate on would be no fix.
		return ifOn
	case Replace:
		gate.Fix = fmt.Sprintf("Turn the gate on. Karpenter would then replace it with one as cheap as %s.", ifOn.replacement)
	}
	found := move{verdict: Keep, reasons: append([]nodecause.Reason{gate}, s.keptOff(t, claim.Pods)...), saving: ifOn.saving}
	if _, known := s.Controller.Gate("SpotToSpotConsolidation"); !known {
		found.verdict = Undecided
		found.reasons[0].Message += " It is off by default, and the controller's setting could not be read."
	}
	return found
}

func (s *simulation) tooFewTypes(claim *scheduler.NodeClaim) nodecause.Reason {
	pool := s.pools[claim.NodePoolName]
	_, short, _ := claim.InstanceTypeOptions.SatisfiesMinValues(claim.Requirements)
	requirement, i, _ := lo.FindIndexOf(pool.Spec.Template.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool {
		return r.MinValues != nil && lo.HasKey(short, r.Key)
	})
	return nodecause.Reason{Cause: nodecause.MinValues, Source: nodecause.OfPool(pool, fmt.Sprintf("spec.template.spec.requirements[%d].minValues", i)),
		Message: fmt.Sprintf("%s would be cheaper, but NodePool %s wants %d values of %s to choose from, and the cheaper types have %d.",
			claim.InstanceTypeOptions[0].Name, pool.Name, lo.FromPtr(requirement.MinValues), requirement.Key, short[requirement.Key]),
		Fix: "Lower minValues.", Cost: "A launch has fewer types to fall back on."}
}

// balance applies the Balanced policy, which weighs the share of the pool's cost saved against the share of its pods moved.
func (s *simulation) balance(ctx context.Context, m *fleetNode, command disruption.Command, found move) move {
	source := nodecause.OfPool(m.Pool, "spec.disruption.consolidationPolicy")
	totals, priced := s.totals(m.Pool)
	approved, scores := disruption.EvaluateBalancedMove(ctx, command, map[string]disruption.NodePoolTotals{m.Pool.Name: totals})
	toSpot := len(command.Replacements) > 0 && maybeSpot(command.Replacements[0].NodeClaim)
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
