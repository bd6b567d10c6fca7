package plan

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// Where a price is not known, the rehearsal goes by a guess. So that it keeps a node shows little, if the change
// gives consolidation a choice that it lacks today. This file finds those nodes.

const mayConsolidatePrefix = "Consolidation may replace it: "

func mayConsolidate(doubt string) string { return mayConsolidatePrefix + doubt + "." }

func (n Node) turnsOnPrices() bool {
	return slices.ContainsFunc(n.Reasons, func(r Reason) bool { return strings.HasPrefix(r.Message, mayConsolidatePrefix) })
}

// An opening is a choice that the change gives to consolidation.
type opening struct {
	pool *karpv1.NodePool
	// ownOnly is set if the pool offers nothing new, but its own nodes may now be consolidated.
	ownOnly bool
	// doubt says why the price of some of the choice is not known, or is "".
	doubt string
}

func (c *comparison) unpricedOpenings(ctx context.Context) []opening {
	var openings []opening
	for _, name := range slices.Sorted(maps.Keys(c.best.pools)) {
		pool, before := c.best.pools[name], c.today.pools[name]
		if pool.Spec.Replicas != nil || (c.change.Pools[name] == nil && c.change.Types == nil) {
			continue
		}
		after := offerings(pool, c.typesOf(ctx, name))
		if c.startsConsolidating(before, pool) {
			openings = append(openings, opening{pool, true, c.doubtAbout(ctx, c.priced(name, lo.Keys(after)))})
		}
		var today map[prices.Offering]float64
		if before != nil && c.today.classOf(before) != nil {
			// A pool whose types cannot be listed launches none.
			sold, _ := c.cluster.InstanceTypes(ctx, before, c.today.classOf(before))
			today = offerings(before, sold)
		}
		fresh := lo.Keys(lo.PickBy(after, func(o prices.Offering, price float64) bool { return !lo.HasKey(today, o) || today[o] != price }))
		if len(fresh) > 0 {
			openings = append(openings, opening{pool, false, c.doubtAbout(ctx, c.priced(name, fresh))})
		}
	}
	return openings
}

// offerings has what the pool may launch, at the price that the rehearsal goes by. Karpenter takes a reservation to be all but free.
func offerings(pool *karpv1.NodePool, sold []*cloudprovider.InstanceType) map[prices.Offering]float64 {
	allowed, found := requirementsOf(pool), map[prices.Offering]float64{}
	for _, it := range sold {
		if it.Requirements.Intersects(allowed) != nil {
			continue
		}
		for _, o := range it.Offerings.Available().Compatible(allowed) {
			if o.CapacityType() != karpv1.CapacityTypeReserved {
				found[instancetypes.OfferingOf(it, o)] = o.Price
			}
		}
	}
	return found
}

func requirementsOf(pool *karpv1.NodePool) scheduling.Requirements {
	requirements := apis.Requirements(pool.DeepCopy())
	requirements.Add(scheduling.NewRequirement(karpv1.NodePoolLabelKey, corev1.NodeSelectorOpIn, pool.Name))
	return requirements
}

func (c *comparison) priced(pool string, offered []prices.Offering) []rehearsal.Machine {
	slices.SortFunc(offered, func(a, b prices.Offering) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.CapacityType, b.CapacityType))
	})
	return lo.Map(offered, func(o prices.Offering, _ int) rehearsal.Machine {
		hourly, source := c.cluster.Price(o)
		return rehearsal.Machine{NodePool: pool, Offering: o, Hourly: hourly, Source: source}
	})
}

// consolidates tells whether Karpenter ever replaces a node of the pool for its price.
func (c *comparison) consolidates(pool *karpv1.NodePool) bool {
	if pool == nil || pool.Spec.Replicas != nil || pool.Spec.Disruption.ConsolidateAfter.Duration == nil ||
		pool.Spec.Disruption.ConsolidationPolicy == karpv1.ConsolidationPolicyWhenEmpty {
		return false
	}
	allowance := budgets.Allowed(pool, len(c.claims), karpv1.DisruptionReasonUnderutilized, c.snapshot.Clock.Now())
	return !allowance.Closed() || !allowance.Opens.IsZero()
}

func (c *comparison) startsConsolidating(before, after *karpv1.NodePool) bool {
	return before != nil && c.consolidates(after) && (!c.consolidates(before) || before.Spec.Disruption.ConsolidationPolicy != after.Spec.Disruption.ConsolidationPolicy)
}

// priceDoubtAbout is for a node that stays in the rehearsal.
func (c *comparison) priceDoubtAbout(ctx context.Context, claim *karpv1.NodeClaim, openings []opening) (Reason, bool) {
	if len(openings) == 0 {
		return Reason{}, false
	}
	own := c.machineOf(claim)
	pods := lo.Filter(c.podsOf(claim), func(pod *corev1.Pod, _ int) bool { return podutils.IsReschedulable(pod) })
	// Without that gate spot replaces no spot, and nothing else is cheaper.
	cheapest := own.CapacityType == karpv1.CapacityTypeReserved ||
		(own.CapacityType == karpv1.CapacityTypeSpot && !options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation)
	if len(pods) == 0 || cheapest || !c.consolidates(c.best.pools[own.NodePool]) {
		return Reason{}, false
	}
	for _, o := range openings {
		if o.pool.Name != own.NodePool && (o.ownOnly || !admits(o.pool, pods)) {
			continue
		}
		if doubt := cmp.Or(o.doubt, c.doubtAbout(ctx, []rehearsal.Machine{own})); doubt != "" {
			blamed := c.blameConsolidation(rehearsal.Departure{Machine: rehearsal.Machine{NodePool: o.pool.Name}}, false)
			return Reason{Object: blamed, Field: "spec", Action: Unknown, Message: mayConsolidate(doubt)}, true
		}
	}
	return Reason{}, false
}

// admits tells whether the pool's labels and taints allow all of the pods.
func admits(pool *karpv1.NodePool, pods []*corev1.Pod) bool {
	offered := requirementsOf(pool)
	return lo.EveryBy(pods, func(pod *corev1.Pod) bool { return podspec.MayUse(pod)(pool.Spec.Template.Spec.Taints, offered) })
}
