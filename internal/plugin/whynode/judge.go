package whynode

import (
	"context"
	"fmt"
	"slices"
	"sync"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

// move is what Karpenter would do with a node if no annotation, budget or setting held it.
type move struct {
	verdict Verdict
	// reasons are set for Keep and Undecided.
	reasons []nodecause.Reason
	empty   bool
	// replacement is the cheapest type that would do, and saving is nil if it is not known.
	replacement string
	saving      *float64
	// pricedPools are those whose prices the verdict turns on.
	pricedPools []string
}

func kept(reasons ...nodecause.Reason) move {
	return move{verdict: Keep, reasons: reasons, saving: new(0.0)}
}

func undecided(cause nodecause.Cause, source diagnose.Source, format string, args ...any) move {
	return move{verdict: Undecided, reasons: []nodecause.Reason{{Cause: cause, Source: source, Message: fmt.Sprintf(format, args...)}}}
}

var priceList = sync.OnceValue(func() pricing.Provider { return pricing.NewDefaultProvider(nil, nil, catalog.Region, true) })

func listPrice(instanceType string) (float64, bool) {
	return priceList().OnDemandPrice(ec2types.InstanceType(instanceType))
}

// price is nil unless the node is on-demand and its type has a list price.
func (m *fleetNode) price() *float64 {
	price, listed := listPrice(m.label(corev1.LabelInstanceTypeStable))
	return lo.Ternary(listed && m.label(karpv1.CapacityTypeLabelKey) == karpv1.CapacityTypeOnDemand, &price, nil)
}

// judge finds the move for a drift, or else for consolidation. held says that the node has blockers, which it looks past.
func (s *simulator) judge(ctx context.Context, m *fleetNode, drifted, held bool) (move, error) {
	if m.Pool.Spec.Replicas != nil {
		return lo.Ternary(drifted, s.replaceStatic(m.Pool), kept()), nil
	}
	found, err := s.judgeAlone(ctx, m, drifted, held)
	if err != nil {
		return found, err
	}
	if found = s.doubt(m, drifted, found); found.verdict != Keep || drifted || held {
		return found, nil
	}
	if s.merger == nil {
		s.merger = newMerger(ctx, s)
	}
	return s.merger.reconsider(ctx, m, found)
}

// replaceStatic is for a drifted node of a static pool, whose replacement needs room under the pool's limit.
func (s *simulator) replaceStatic(pool *karpv1.NodePool) move {
	limit, limited := pool.Spec.Limits[resources.Node]
	if terminatesFirst, _ := s.gate("TerminateFirstDrift"); !limited || terminatesFirst || limit.Value() > *pool.Spec.Replicas {
		return move{verdict: Replace, saving: new(0.0)}
	}
	return kept(nodecause.Reason{Cause: nodecause.StaticPool, Source: nodecause.OfPool(pool, "spec.limits.nodes"),
		Message: fmt.Sprintf("NodePool %s keeps %s and has a limit of %s, so it cannot launch a replacement first.", pool.Name, text.Count(int(*pool.Spec.Replicas), "node"), &limit),
		Fix:     "Raise the limit above spec.replicas.", Cost: "The pool runs more nodes while it replaces some."})
}

// judgeAlone follows the steps of Karpenter's drift, or else of its emptiness and single-node consolidation.
func (s *simulator) judgeAlone(ctx context.Context, m *fleetNode, drifted, held bool) (move, error) {
	candidate, err := s.candidate(ctx, m, drifted, held)
	switch {
	case err != nil:
		return undecided(nodecause.Unknown, nodecause.OfClaim(m.Claim, ""), "Karpenter's own check sets the node aside: %s.", err), nil
	case candidate.IsEmpty() && !drifted:
		return move{verdict: Delete, empty: true, saving: m.price()}, nil
	case line.From(ctx).EmptyByCost && candidate.RescheduleDisruptionCost <= upstream.BaseDisruptionCost && !drifted:
		return undecided(nodecause.Unknown, nodecause.OfClaim(m.Claim, ""),
			"Its pods cost nothing to evict, by their priority or deletion cost. Karpenter %s may then delete it as empty, which is not simulated here.", line.From(ctx)), nil
	}
	t := trial{without: m, consolidating: !drifted, price: candidate.Price, pods: s.respelled(lo.Filter(m.Pods, func(pod *corev1.Pod, _ int) bool {
		// A drift with a grace period does not wait for protected pods, so it does not look for their place either.
		if drifted && m.Claim.Spec.TerminationGracePeriod != nil {
			return s.budgets.IsCurrentlyReschedulable(pod, clock.RealClock{}, snapshot.NoEvents{})
		}
		return podutils.IsReschedulable(pod)
	}))}
	results, err := s.simulate(ctx, t)
	if err == nil && s.turnsOnMinValues(t, results) {
		t.minValues = true
		results, err = s.simulate(ctx, t)
	}
	if err != nil {
		return move{}, err
	}
	if reasons := s.placeless(ctx, t, results); len(reasons) > 0 {
		// One pod that surely has no place settles it.
		sure := lo.Reject(reasons, func(r nodecause.Reason, _ int) bool { return r.Cause == nodecause.Unknown })
		return lo.Ternary(len(sure) > 0, kept(sure...), move{verdict: Undecided, reasons: reasons}), nil
	}
	if drifted {
		return move{verdict: lo.Ternary(len(results.NewNodeClaims) == 0, Delete, Replace), empty: candidate.IsEmpty() && len(results.NewNodeClaims) == 0, saving: new(0.0)}, nil
	}
	found := s.consolidate(ctx, t, candidate, results)
	if claims := results.NewNodeClaims; len(claims) == 1 {
		found.pricedPools = []string{m.Pool.Name, claims[0].NodePoolName}
	} else if len(claims) == 0 && m.Pool.Spec.Disruption.ConsolidationPolicy.IsBalanced() {
		found.pricedPools = []string{m.Pool.Name}
	}
	return found, nil
}

// candidate runs Karpenter's own checks. For a held node, they look past annotations and disruption budgets.
func (s *simulator) candidate(ctx context.Context, m *fleetNode, drifted, held bool) (*disruption.Candidate, error) {
	types := s.byPool[m.Pool.Name].byName
	if m.state == nil || len(types) == 0 {
		return nil, fmt.Errorf("the instance types of NodePool %s cannot be listed; see kubectl plumbline check", m.Pool.Name)
	}
	byPool := map[string]map[string]*cloudprovider.InstanceType{m.Pool.Name: types}
	if held {
		return upstream.NewHeldCandidate(ctx, s.kube, snapshot.NoEvents{}, clock.RealClock{}, m.state, s.budgets, s.pools, byPool, s.queue)
	}
	class := lo.Ternary(drifted, disruption.EventualDisruptionClass, disruption.GracefulDisruptionClass)
	return disruption.NewCandidate(ctx, s.kube, snapshot.NoEvents{}, clock.RealClock{}, m.state, s.budgets, s.pools, byPool, s.queue, class)
}

// turnsOnMinValues tells whether a run without minValues has found a new node that they might forbid.
func (s *simulator) turnsOnMinValues(t trial, results scheduler.Results) bool {
	return slices.ContainsFunc(results.NewNodeClaims, func(claim *scheduler.NodeClaim) bool {
		return apis.Requirements(s.byPool[claim.NodePoolName].pool).HasMinValues() && (!t.consolidating || slices.ContainsFunc(claim.InstanceTypeOptions,
			func(option *cloudprovider.InstanceType) bool {
				return upstream.Launchable(option.Offerings).WorstLaunchPrice(claim.Requirements) < t.price
			}))
	})
}

// consolidate is for a node whose pods all have a place.
func (s *simulator) consolidate(ctx context.Context, t trial, candidate *disruption.Candidate, results scheduler.Results) move {
	m, command := t.without, disruption.Command{Candidates: []*disruption.Candidate{candidate}, Results: results}
	found := move{verdict: Delete, saving: m.price()}
	switch claims := results.NewNodeClaims; {
	case len(claims) > 1:
		return kept(s.several(t, claims)...)
	case len(claims) == 1:
		if found = s.replace(ctx, t, claims[0]); found.verdict != Replace {
			return found
		}
		command.Replacements = []*disruption.Replacement{{NodeClaim: claims[0]}}
	}
	if m.Pool.Spec.Disruption.ConsolidationPolicy.IsBalanced() {
		return s.balance(ctx, m, command, found)
	}
	return found
}

// replace compares prices. Offline, a spot offering has the on-demand price, which a real one never exceeds.
func (s *simulator) replace(ctx context.Context, t trial, claim *scheduler.NodeClaim) move {
	m, maybeSpot := t.without, claim.Requirements.Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeSpot)
	unknown := func(format string, args ...any) move {
		found := undecided(nodecause.PriceUnknown, nodecause.OfClaim(m.Claim, ""), "Its pods would need a new node. "+format, args...)
		found.reasons = append(found.reasons, s.keptOff(t, claim.Pods)...)
		return found
	}
	switch capacity := m.label(karpv1.CapacityTypeLabelKey); {
	case capacity == karpv1.CapacityTypeSpot && maybeSpot && !options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation:
		return s.spotGate(t, claim)
	case capacity == karpv1.CapacityTypeSpot:
		return unknown("Whether one is cheaper turns on spot prices, which are not known here.")
	case capacity == karpv1.CapacityTypeReserved:
		return kept(nodecause.Reason{Cause: nodecause.NoCheaperType, Source: nodecause.OfClaim(m.Claim, ""), Message: "The node is in a capacity reservation, which Karpenter counts as paid for."})
	case m.price() == nil || t.price == 0:
		return unknown("Whether one is cheaper turns on the price of %s, which is not known here.", m.label(corev1.LabelInstanceTypeStable))
	}
	claim.InstanceTypeOptions = claim.InstanceTypeOptions.OrderByPrice(claim.Requirements)
	_, shortOfValues := claim.RemoveInstanceTypeOptionsByPriceAndMinValues(claim.Requirements, t.price)
	cheaper := len(claim.InstanceTypeOptions) > 0
	switch {
	case cheaper && shortOfValues == nil:
		cheapest := claim.InstanceTypeOptions[0]
		return move{verdict: Replace, replacement: cheapest.Name, saving: new(t.price - upstream.Launchable(cheapest.Offerings).WorstLaunchPrice(claim.Requirements))}
	case maybeSpot:
		return unknown("By list prices too few types are cheaper, but a spot node may be, and spot prices are not known here.")
	case cheaper:
		return kept(s.tooFewTypes(claim))
	}
	reason, unpriced := s.noCheaperType(m, s.byPool[claim.NodePoolName], claim.Pods)
	if unpriced != "" {
		return unknown("No type with a list price is cheaper. %s is smaller and would hold them, and its price is not known here.", unpriced)
	}
	return kept(append(s.keptOff(t, claim.Pods), reason)...)
}

func (s *simulator) spotGate(t trial, claim *scheduler.NodeClaim) move {
	found := kept(append([]nodecause.Reason{{
		Cause: nodecause.SpotToSpot, Source: s.setting(gatesVariable),
		Message: "Its pods would need a new spot node, and Karpenter replaces one spot node with another only if the gate SpotToSpotConsolidation is on.",
		Fix:     fmt.Sprintf("Turn the gate on. Karpenter then replaces it if %d types are cheaper, which turns on spot prices.", disruption.MinInstanceTypesForSpotToSpotConsolidation),
		Cost:    "Pods move more often, and to types that are interrupted more often.",
	}}, s.keptOff(t, claim.Pods)...)...)
	found.saving = nil
	if !lo.HasKey(s.controller.Variables, gatesVariable) {
		found.verdict = Undecided
		found.reasons[0].Message += " It is off by default, and the controller's setting could not be read."
	}
	return found
}

func (s *simulator) tooFewTypes(claim *scheduler.NodeClaim) nodecause.Reason {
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
func (s *simulator) balance(ctx context.Context, m *fleetNode, command disruption.Command, found move) move {
	source := nodecause.OfPool(m.Pool, "spec.disruption.consolidationPolicy")
	totals, priced := s.totals(m.Pool)
	approved, scores := disruption.EvaluateBalancedMove(ctx, command, map[string]disruption.NodePoolTotals{m.Pool.Name: totals})
	toSpot := len(command.Replacements) > 0 && command.Replacements[0].Requirements.Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeSpot)
	switch score := scores[m.Pool.Name]; {
	case !priced, !approved && toSpot:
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
func (s *simulator) totals(pool *karpv1.NodePool) (totals disruption.NodePoolTotals, priced bool) {
	priced = true
	for _, m := range s.fleetNodes {
		if m.Pool == pool && m.state != nil {
			totals.TotalCost, totals.TotalDisruptionCost = totals.TotalCost+lo.FromPtr(m.price()), totals.TotalDisruptionCost+m.state.DisruptionCost()
			priced = priced && m.price() != nil
		}
	}
	return totals, priced
}
