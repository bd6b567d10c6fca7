package holds

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/upstream"
)

// Obstacle is the rule of Karpenter's at which the removal of a node stops.
type Obstacle string

// The obstacles. Only the first stops a drift.
const (
	// NoPlace is a pod that fits nowhere, or only on a node that is not up yet.
	NoPlace       Obstacle = "NoPlace"
	SeveralNodes  Obstacle = "SeveralNodes"
	NoneCheaper   Obstacle = "NoneCheaper"
	TooFewValues  Obstacle = "TooFewValues"
	TooFewForSpot Obstacle = "TooFewForSpot"
	// SpotGate comes last, though Karpenter checks it first. So it means that to turn the gate on would be enough.
	SpotGate Obstacle = "SpotGate"
)

// Candidate is a node that Karpenter might remove.
type Candidate struct {
	rehearsal.Removal
	Price float64
	Spot  bool
}

// Step is what Karpenter would make of a node if no annotation, budget or policy held it.
type Step struct {
	// Obstacle is "" if the node goes.
	Obstacle Obstacle
	// Results are the scheduler's. If consolidation needs one new node, that has only the types that are cheaper, cheapest first.
	Results scheduler.Results
	// Saving is in dollars an hour. It is also set for SpotGate.
	Saving float64
}

// Scheduler says where a node's pods would go.
type Scheduler func(context.Context, rehearsal.Removal) (scheduler.Results, error)

// Next follows the steps of Karpenter's single-node consolidation, or else of its drift. Those methods cannot be asked
// about a node that something protects, and do not say at which rule they stopped.
func (s *Search) Next(ctx context.Context, schedule Scheduler, c Candidate) (Step, error) {
	results, err := schedule(ctx, c.Removal)
	if err == nil && !c.EveryType && s.countsTypes(c, results) {
		c.EveryType = true
		results, err = schedule(ctx, c.Removal)
	}
	step := Step{Results: results}
	switch claims := results.NewNodeClaims; {
	case err != nil:
		return step, err
	case placeless(c.Node, results):
		step.Obstacle = NoPlace
	case !c.Consolidating:
	case len(claims) == 0:
		step.Saving = c.Price
	case len(claims) > 1:
		step.Obstacle = SeveralNodes
	default:
		step.Obstacle, step.Saving = comparePrices(ctx, c, claims[0])
	}
	return step, nil
}

func placeless(node string, results scheduler.Results) bool {
	own := func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node }
	return !lo.EveryBy(lo.Keys(results.PodErrors), podutils.IsProvisionable) ||
		slices.ContainsFunc(results.ExistingNodes, func(n *scheduler.ExistingNode) bool { return !n.Initialized() && slices.ContainsFunc(n.Pods, own) })
}

// countsTypes tells whether a run with only some types has found a new node for which Karpenter would count them all.
func (s *Search) countsTypes(c Candidate, results scheduler.Results) bool {
	list, _ := s.picture.Prices()
	return slices.ContainsFunc(results.NewNodeClaims, func(claim *scheduler.NodeClaim) bool {
		hasMinValues := apis.Requirements(s.fleet.PoolNamed(claim.NodePoolName)).HasMinValues()
		if !c.Consolidating {
			return hasMinValues
		}
		return (hasMinValues || c.Spot && MaybeSpot(claim) && list.SpotKnown()) && slices.ContainsFunc(claim.InstanceTypeOptions, func(option *cloudprovider.InstanceType) bool {
			return LaunchPrice(option, claim.Requirements) < c.Price
		})
	})
}

func comparePrices(ctx context.Context, c Candidate, claim *scheduler.NodeClaim) (Obstacle, float64) {
	spotToSpot := c.Spot && MaybeSpot(claim)
	if spotToSpot {
		claim.Requirements.Add(scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, karpv1.CapacityTypeSpot))
		claim.InstanceTypeOptions = claim.InstanceTypeOptions.Compatible(claim.Requirements)
	}
	_, shortOfValues := claim.RemoveInstanceTypeOptionsByPriceAndMinValues(claim.Requirements, c.Price)
	claim.InstanceTypeOptions = claim.InstanceTypeOptions.OrderByPrice(claim.Requirements)
	switch cheaper := len(claim.InstanceTypeOptions); {
	case cheaper == 0:
		return NoneCheaper, 0
	case shortOfValues != nil:
		return TooFewValues, 0
	case spotToSpot && cheaper < disruption.MinInstanceTypesForSpotToSpotConsolidation:
		return TooFewForSpot, 0
	}
	// EC2 may pick any zone, so only this much is sure to be saved.
	saving := c.Price - LaunchPrice(claim.InstanceTypeOptions[0], claim.Requirements)
	if spotToSpot && !options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation {
		return SpotGate, saving
	}
	return "", saving
}

// MaybeSpot tells whether a new node could be a spot one.
func MaybeSpot(claim *scheduler.NodeClaim) bool {
	return claim.Requirements.Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeSpot)
}

// LaunchPrice is the most that EC2 might charge for a claim of one type, which is what Karpenter compares.
func LaunchPrice(t *cloudprovider.InstanceType, requirements scheduling.Requirements) float64 {
	return upstream.Launchable(t.Offerings).WorstLaunchPrice(requirements)
}

// cheapest names the first few types of each new node that a pool would launch.
func (s Step) cheapest(pool string, most int, wanted func(name string) bool) (names []string) {
	for _, claim := range s.Results.NewNodeClaims {
		if claim.NodePoolName == pool {
			options := typeNames(claim.InstanceTypeOptions.OrderByPrice(claim.Requirements))
			names = append(names, lo.Slice(lo.Filter(options, func(name string, _ int) bool { return wanted(name) }), 0, most)...)
		}
	}
	return lo.Uniq(names)
}

func anyType(string) bool { return true }

// pools are those of the new nodes.
func (s Step) pools() []string {
	return lo.Uniq(lo.Map(s.Results.NewNodeClaims, func(claim *scheduler.NodeClaim, _ int) string { return claim.NodePoolName }))
}
