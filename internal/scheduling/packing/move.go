package packing

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/proof"
	"github.com/plumbline/plumbline/internal/upstream"
)

// What a move must save, to be worth its evictions.
const (
	// leastSaving is a share of the nodes' price, after the nodes that leftover pods are likely to need.
	leastSaving = 0.06
	// leastSureSaving is the same share if EC2 takes the dearest type of each replacement.
	leastSureSaving = 0.03
	// leastSavingPerPod is in dollars an hour, for a pod of the usual priority and deletion cost.
	leastSavingPerPod = 0.0005
)

// ErrUnsettled means that nodes cannot be judged now, since other pods need new nodes or some are still starting.
var ErrUnsettled = errors.New("the cluster is still launching nodes")

// A Move replaces nodes of one pool with any number of others. Prices are by the hour.
type Move struct {
	disruption.Command
	// Before is the price of the nodes that go. After is that of the replacements' cheapest types, and AtWorst of their dearest.
	Before, After, AtWorst float64
}

// PlanMove simulates the removal of the candidates, and packs the pods that need new nodes. It returns nil if that
// does not save enough. The caller has seen to the budgets. totals are what a Balanced pool's moves are weighed against.
func PlanMove(ctx context.Context, from proof.Sources, totals map[string]disruption.NodePoolTotals, candidates ...*disruption.Candidate) (*Move, error) {
	results, err := upstream.SimulateConsolidation(ctx, from.Kube, from.Cluster, from.Provisioner, from.Clock, from.Recorder, candidates...)
	if err != nil {
		return nil, fmt.Errorf("simulating the move: %w", err)
	}
	return MoveFrom(ctx, from, results, totals, candidates...)
}

// MoveFrom is [PlanMove] for a caller that has the simulation's results, which it may change.
func MoveFrom(ctx context.Context, from proof.Sources, results scheduler.Results, totals map[string]disruption.NodePoolTotals, candidates ...*disruption.Candidate) (*Move, error) {
	if isUnsettled(results, candidates) {
		return nil, ErrUnsettled
	}
	// To delete nodes is upstream's business.
	if !results.AllNonPendingPodsScheduled() || len(results.NewNodeClaims) == 0 {
		return nil, nil
	}
	launch, err := repack(ctx, from, results, true)
	if err != nil || slices.ContainsFunc(launch.Claims, func(claim *scheduler.NodeClaim) bool { return !lo.HasKey(launch.Pools, claim.NodePoolName) }) {
		return nil, err
	}
	results.NewNodeClaims = launch.Claims
	move := &Move{Command: disruption.Command{Candidates: candidates, Results: results}}
	move.Before = move.SourceCost()
	leftovers := lo.SumBy(lo.Values(launch.Pools), func(pool PoolLaunch) float64 { return pool.Expected - pool.Price })
	if !move.capPrices(ctx) || !pays(move.Before, move.After+leftovers, disruption.ComputeMoveDisruptionCost(candidates)) {
		return nil, nil
	}
	move.Replacements = lo.Map(launch.Claims, func(claim *scheduler.NodeClaim, _ int) *disruption.Replacement {
		return &disruption.Replacement{NodeClaim: claim}
	})
	if approved, _ := disruption.EvaluateBalancedMove(ctx, move.Command, totals); !approved {
		return nil, nil
	}
	if possible, err := canCreate(ctx, from, launch.Claims); !possible {
		return nil, err
	}
	return move, nil
}

func pays(before, after, evictions float64) bool {
	return before-after >= max(leastSaving*before, leastSavingPerPod*evictions)
}

func isUnsettled(results scheduler.Results, candidates []*disruption.Candidate) bool {
	for _, err := range results.PodErrors {
		if _, starting := errors.AsType[*disruption.UninitializedNodeError](err); starting {
			return true
		}
	}
	isOthers := func(pod *corev1.Pod) bool {
		return !slices.ContainsFunc(candidates, func(c *disruption.Candidate) bool { return c.Node.Name == pod.Spec.NodeName })
	}
	return slices.ContainsFunc(results.NewNodeClaims, func(claim *scheduler.NodeClaim) bool { return slices.ContainsFunc(claim.Pods, isOthers) })
}

// capPrices leaves the replacements only the types with which the move saves whatever EC2 picks, and sets After and
// AtWorst. It returns false if too few are left.
func (m *Move) capPrices(ctx context.Context) bool {
	claims := m.Results.NewNodeClaims
	stretch := m.Before * (1 - leastSureSaving) / priceOf(claims)
	fromSpot := slices.ContainsFunc(m.Candidates, func(c *disruption.Candidate) bool {
		return c.Labels()[karpv1.CapacityTypeLabelKey] == karpv1.CapacityTypeSpot
	})
	for _, claim := range claims {
		planned := likeliest(claim)
		if planned.spot {
			// If there is no spot after all, the launch must fail, and not go on at the price on demand.
			claim.Requirements.Add(scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, karpv1.CapacityTypeSpot))
		} else if claim.Requirements.Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeOnDemand) {
			claim.Requirements.Add(scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, karpv1.CapacityTypeOnDemand))
		}
		if _, err := claim.RemoveInstanceTypeOptionsByPriceAndMinValues(claim.Requirements, planned.price*stretch); err != nil || len(claim.InstanceTypeOptions) == 0 {
			return false
		}
		if fromSpot && planned.spot && !keepCheapestSpot(ctx, claim) {
			return false
		}
		m.After += likeliest(claim).price
		worst := 0.0
		for _, it := range claim.InstanceTypeOptions {
			worst = max(worst, upstream.Launchable(it.Offerings).WorstLaunchPrice(claim.Requirements))
		}
		m.AtWorst += worst
	}
	return true
}

// keepCheapestSpot applies upstream's rule for a move from spot to spot. With the 15 cheapest types and no others, EC2
// has a choice, and whichever it takes, upstream will not find 15 that are cheaper still.
func keepCheapestSpot(ctx context.Context, claim *scheduler.NodeClaim) bool {
	types, least := claim.InstanceTypeOptions.OrderByPrice(claim.Requirements), disruption.MinInstanceTypesForSpotToSpotConsolidation
	forMinValues, _, _ := types.SatisfiesMinValues(claim.Requirements)
	claim.InstanceTypeOptions = lo.Slice(types, 0, max(least, forMinValues))
	return options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation && len(types) >= least
}

// canCreate tells whether the provisioner would make all the replacements. It makes none in a pool that is over a
// limit, and each counts against a limit on nodes as soon as it is made.
func canCreate(ctx context.Context, from proof.Sources, claims []*scheduler.NodeClaim) (bool, error) {
	pools, err := Pools(ctx, from.Kube)
	for name, added := range lo.CountValuesBy(claims, func(claim *scheduler.NodeClaim) string { return claim.NodePoolName }) {
		usage := resources.Merge(from.Cluster.NodePoolResourcesFor(name), corev1.ResourceList{resources.Node: count(added - 1)})
		if pools[name] == nil || pools[name].Spec.Limits.ExceededBy(usage) != nil {
			return false, err
		}
	}
	return true, nil
}

// Charge is the part of the claims' price that is due to some of their pods, going by their requests.
func Charge(claims []*scheduler.NodeClaim, chosen func(*corev1.Pod) bool) (price float64) {
	for _, claim := range claims {
		if pods := lo.Filter(claim.Pods, func(pod *corev1.Pod, _ int) bool { return chosen(pod) }); len(pods) > 0 {
			a := axesOf()
			part, whole := a.of(resources.RequestsForPods(pods...)), a.of(resources.RequestsForPods(claim.Pods...))
			price += likeliest(claim).price * part.Share(&whole)
		}
	}
	return price
}
