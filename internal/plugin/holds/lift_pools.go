package holds

import (
	"fmt"
	"maps"
	"slices"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	clocktesting "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	disruptionutils "sigs.k8s.io/karpenter/pkg/utils/disruption"
	nodepoolutils "sigs.k8s.io/karpenter/pkg/utils/nodepool"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// mostWeight is the most that the API server takes.
const mostWeight = 100

func (p *pool) lift(cause nodecause.Cause, h harm, field, message string, change func(*karpv1.NodePool)) lift {
	return lift{cause: nodecause.Reason{Cause: cause, Source: nodecause.OfPool(p.NodePool, field), Message: message}, harm: h,
		apply: func(d *draft) { change(edit(d, p.NodePool)) }}
}

// usablePools are those that suit some pod of the node, in the order in which Karpenter tries them. Another pool's
// taints are what it is for, so no lift gets a pod past them.
func (s *Search) usablePools(n *node) []*pool {
	names := lo.Uniq(append(s.Present.PoolsFor(n.Node.Name), n.Pool.Name))
	stored := lo.FilterMap(names, func(name string, _ int) (*karpv1.NodePool, bool) {
		return s.pools[name].NodePool, s.pools[name].Spec.Replicas == nil
	})
	nodepoolutils.OrderByWeight(stored)
	return lo.Map(stored, func(p *karpv1.NodePool, _ int) *pool { return s.pools[p.Name] })
}

// poolLifts takes the step as things are, which says from which pool a new node would come.
func (s *Search) poolLifts(n *node, today Step) (lifts []lift) {
	usable := s.usablePools(n)
	first := slices.IndexFunc(usable, func(p *pool) bool { return slices.Contains(today.pools(), p.Name) })
	for i, p := range usable {
		lifts = slices.Concat(lifts, p.readiness(), s.settling(n, p), p.limits(), p.minValues())
		if p == n.pool || i == first {
			lifts = slices.Concat(lifts, s.typeLifts(n, p), s.capacityTypes(n, p))
		}
		if first >= 0 && i > first && n.running() {
			lifts = append(lifts, promotion(p, usable[first], usable))
		}
	}
	if !n.running() {
		lifts = append(lifts, n.reversals()...)
	}
	return lifts
}

func (p *pool) readiness() []lift {
	if p.StatusConditions(status.WithObservedOnly()).IsTrue(status.ConditionReady) {
		return nil
	}
	message := fmt.Sprintf("NodePool %s would take the node's pods, and is not Ready. kubectl plumbline check says why.", p.Name)
	return []lift{p.lift(nodecause.PoolNotReady, outage, "status.conditions", message, func(pool *karpv1.NodePool) {
		pool.StatusConditions().SetTrue(karpv1.ConditionTypeValidationSucceeded)
		pool.StatusConditions().SetTrue(karpv1.ConditionTypeNodeClassReady)
	})}
}

// settling is for a pool with nodes that consolidation moves no pod to, as they are within its consolidateAfter.
func (s *Search) settling(n *node, p *pool) []lift {
	now, wait := clocktesting.NewFakeClock(s.now), p.Spec.Disruption.ConsolidateAfter.Duration
	if !n.running() || wait == nil || !slices.ContainsFunc(p.nodes, func(other *node) bool {
		return other != n && disruptionutils.IsUnderConsolidateAfter(p.NodePool, other.Claim, now)
	}) {
		return nil
	}
	message := fmt.Sprintf("There is room for its pods on nodes of NodePool %s, but Karpenter moves none to a node whose pods have changed within consolidateAfter (%s).", p.Name, wait)
	l := p.lift(nodecause.ConsolidateAfter, outage, "spec.disruption.consolidateAfter", message, func(pool *karpv1.NodePool) {
		pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
	})
	l.cause.Fix = "Wait, or shorten it."
	return []lift{l}
}

var oneNode = corev1.ResourceList{resources.Node: *resource.NewQuantity(1, resource.DecimalSI)}

// limits takes them away, and is narrowed to what the new nodes need.
func (p *pool) limits() []lift {
	if len(p.Spec.Limits) == 0 {
		return nil
	}
	broad := p.lift(nodecause.PoolLimit, poolSetting, "spec.limits", fmt.Sprintf("The limits of NodePool %s leave no room for the node that would take its pods.", p.Name),
		func(pool *karpv1.NodePool) { pool.Spec.Limits = nil })
	broad.narrow = func(step Step) (lesser []lift) {
		var needed corev1.ResourceList
		for _, n := range p.nodes {
			needed = resources.MergeInto(resources.MergeInto(needed, n.Node.Status.Capacity), oneNode)
		}
		// For each new node but the last, the scheduler sets aside the most that it could come to. So once may not do.
		for range 4 {
			for _, name := range step.cheapest(p.Name, 1, anyType) {
				needed = resources.MergeInto(resources.MergeInto(needed, p.byName[name].Capacity), oneNode)
			}
			lesser = append(lesser, p.raisedTo(needed.DeepCopy())...)
		}
		return lesser
	}
	return []lift{broad}
}

func (p *pool) raisedTo(needed corev1.ResourceList) []lift {
	tight := lo.Filter(slices.Sorted(maps.Keys(p.Spec.Limits)), func(name corev1.ResourceName, _ int) bool { return new(needed[name]).Cmp(p.Spec.Limits[name]) > 0 })
	if len(tight) == 0 {
		return nil
	}
	limit := p.Spec.Limits[tight[0]]
	message := fmt.Sprintf("NodePool %s has a limit of %s for %s, which leaves no room for the node that would take its pods.", p.Name, &limit, tight[0])
	l := p.lift(nodecause.PoolLimit, poolSetting, "spec.limits."+string(tight[0]), message, func(pool *karpv1.NodePool) {
		maps.Copy(pool.Spec.Limits, lo.PickByKeys(needed, tight))
	})
	raises := lo.Map(tight, func(name corev1.ResourceName, _ int) string { return fmt.Sprintf("%s to %s", name, new(needed[name])) })
	l.advice = fmt.Sprintf("In the limits of NodePool %s, raise %s.", p.Name, text.Series(raises, len(raises), "and"))
	if limit.IsZero() {
		l.cost = "A limit of 0 is how a pool is turned off, and this turns it on."
	}
	return []lift{l}
}

func (p *pool) minValues() (lifts []lift) {
	for i, r := range p.Spec.Template.Spec.Requirements {
		if lo.FromPtr(r.MinValues) < 2 {
			continue
		}
		lowered := func(to int) lift {
			message := fmt.Sprintf("NodePool %s wants %d values of %s to choose from, and the types that would do have fewer.", p.Name, *r.MinValues, r.Key)
			l := p.lift(nodecause.MinValues, poolSetting, fmt.Sprintf("spec.template.spec.requirements[%d].minValues", i), message, func(pool *karpv1.NodePool) {
				for j, other := range pool.Spec.Template.Spec.Requirements {
					if other.Key == r.Key && other.MinValues != nil {
						pool.Spec.Template.Spec.Requirements[j].MinValues = &to
					}
				}
			})
			l.advice, l.cost = fmt.Sprintf("Lower minValues for %s to %d in NodePool %s.", r.Key, to, p.Name), "A launch then has fewer types to fall back on."
			return l
		}
		broad := lowered(1)
		broad.narrow = func(step Step) []lift {
			values := lo.Uniq(lo.Map(step.cheapest(p.Name, len(p.types), anyType), func(name string, _ int) string { return labelOf(p.byName[name], r.Key) }))
			return []lift{lowered(max(min(len(values), *r.MinValues-1), 1))}
		}
		lifts = append(lifts, broad)
	}
	return lifts
}

func (p *pool) allowsCapacity(capacityType string) bool {
	return apis.Requirements(p.NodePool).Get(karpv1.CapacityTypeLabelKey).Has(capacityType)
}

// capacityTypes offers spot for a saving, and on-demand for a replacement that cannot be had otherwise.
func (s *Search) capacityTypes(n *node, p *pool) []lift {
	wanted := lo.Ternary(n.running(), karpv1.CapacityTypeSpot, karpv1.CapacityTypeOnDemand)
	if list, _ := s.picture.Prices(); p.allowsCapacity(wanted) || n.running() && !list.SpotKnown() {
		return nil
	}
	l := admitting(p, map[string][]string{karpv1.CapacityTypeLabelKey: {wanted}}, fmt.Sprintf("NodePool %s launches no %s nodes", p.Name, wanted))
	l.harm, l.advice = otherFamilies, fmt.Sprintf("Allow %s in NodePool %s.", wanted, p.Name)
	if n.running() {
		l.choice, l.cost = Spot, spotCost
	}
	return []lift{l}
}

const spotCost = "EC2 may take a spot node back at two minutes' notice."

func whyAhead(ahead, behind *pool) string {
	if theirs, ours := lo.FromPtr(ahead.Spec.Weight), lo.FromPtr(behind.Spec.Weight); theirs != ours {
		return fmt.Sprintf("its weight is higher (%d against %d)", theirs, ours)
	}
	return "their weights are equal and its name comes later in the alphabet"
}

// promotion puts a pool ahead of the one that Karpenter takes now.
func promotion(p, ahead *pool, usable []*pool) lift {
	theirs := lo.FromPtr(ahead.Spec.Weight)
	weight := min(theirs+1, mostWeight)
	l := p.lift(nodecause.PoolOrder, poolSetting, "spec.weight", fmt.Sprintf(
		"NodePool %s would hold the node's pods for less, but Karpenter takes the first pool that fits, whatever the price. That is %s, as %s.", p.Name, ahead.Name, whyAhead(ahead, p)), nil)
	l.apply = func(d *draft) {
		edit(d, p.NodePool).Spec.Weight = &weight
		for _, other := range usable {
			if other != p && theirs == mostWeight && lo.FromPtr(other.Spec.Weight) == mostWeight {
				edit(d, other.NodePool).Spec.Weight = new(int32(mostWeight - 1))
			}
		}
	}
	l.advice, l.cost = fmt.Sprintf("Put NodePool %s ahead of %s, with a weight of %d.", p.Name, ahead.Name, weight), "Every pod that both pools suit then goes there first."
	isArm := func(it *cloudprovider.InstanceType) bool {
		return labelOf(it, corev1.LabelArchStable) == karpv1.ArchitectureArm64
	}
	switch {
	case p.allowsCapacity(karpv1.CapacityTypeSpot) && !ahead.allowsCapacity(karpv1.CapacityTypeSpot):
		l.choice, l.cost = Spot, spotCost
	case slices.ContainsFunc(p.allowed(), isArm) && !slices.ContainsFunc(ahead.allowed(), isArm):
		l.choice, l.cost = Arm64, armCost
	}
	return l
}

// reversals take back the edits of a drifted node's pool that may have left its pods no place there.
func (n *node) reversals() (lifts []lift) {
	p, template := n.pool, n.Pool.Spec.Template
	for _, key := range slices.Sorted(maps.Keys(n.Claim.Labels)) {
		value := n.Claim.Labels[key]
		values := map[string][]string{key: {value}}
		if slices.ContainsFunc(template.Spec.Requirements, func(r requirement) bool { return len(refusedBy(r, values)) > 0 }) {
			l := admitting(p, values, fmt.Sprintf("NodePool %s no longer allows %s=%s, with which the node's pods had a place", p.Name, key, value))
			l.harm, l.advice = mistake, fmt.Sprintf("Allow %s for %s in NodePool %s again.", value, key, p.Name)
			lifts = append(lifts, l)
		} else if !karpv1.WellKnownLabels.Has(key) && !apis.Requirements(n.Pool).Get(key).Has(value) || n.lostLabel(key) {
			l := p.lift(nodecause.PoolTemplate, mistake, "spec.template.metadata.labels", fmt.Sprintf("The node's pods select %s=%s, which NodePool %s no longer gives its nodes.", key, value, p.Name),
				func(pool *karpv1.NodePool) {
					pool.Spec.Template.Labels = lo.Assign(pool.Spec.Template.Labels, map[string]string{key: value})
				})
			l.advice = fmt.Sprintf("Give NodePool %s the label %s=%s again.", p.Name, key, value)
			lifts = append(lifts, l)
		}
	}
	for i, taint := range template.Spec.Taints {
		if lo.EveryBy(n.movers, func(pod *corev1.Pod) bool { return podspec.Tolerates(pod, []corev1.Taint{taint}) }) {
			continue
		}
		l := p.lift(nodecause.PoolTemplate, mistake, fmt.Sprintf("spec.template.spec.taints[%d]", i), fmt.Sprintf("NodePool %s now has the taint %s, which the node's pods do not tolerate.", p.Name, taint.ToString()),
			func(pool *karpv1.NodePool) {
				// The node's own taint of that key is the one that its pods tolerate.
				had := lo.Filter(n.Claim.Spec.Taints, func(old corev1.Taint, _ int) bool { return old.Key == taint.Key })
				pool.Spec.Template.Spec.Taints = lo.UniqBy(append(without(pool.Spec.Template.Spec.Taints, taint), had...), func(t corev1.Taint) string { return t.ToString() })
			})
		l.advice = fmt.Sprintf("Take back the taint %s of NodePool %s.", taint.ToString(), p.Name)
		lifts = append(lifts, l)
	}
	return lifts
}

// lostLabel tells whether the node's pods select a label of its owner's that its pool no longer has at all.
func (n *node) lostLabel(key string) bool {
	if karpv1.WellKnownLabels.Has(key) || karpv1.RestrictedLabels.Has(key) || apis.Requirements(n.Pool).Has(key) {
		return false
	}
	return slices.ContainsFunc(n.movers, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(podspec.Expressions(pod), func(r corev1.NodeSelectorRequirement) bool { return r.Key == key })
	})
}
