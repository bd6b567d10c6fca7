package whynode

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/scheduling/zoneids"
	"github.com/plumbline/plumbline/internal/upstream"
)

// typePicker picks the instance types that are worth showing to the scheduler. A type can be left out if another one is at
// least as large, costs no more, and looks the same to every selector in play: wherever it would do, so would the other.
type typePicker struct {
	byPool map[string]*poolTypes
	// daemons has a pod of each DaemonSet. They select types and take room as the moving pods do.
	daemons []*corev1.Pod
}

// poolTypes is one pool's types.
type poolTypes struct {
	pool, withoutMinValues *karpv1.NodePool
	// all are the class's types, and are empty if it has none that can be known.
	all    []*cloudprovider.InstanceType
	byName map[string]*cloudprovider.InstanceType

	// items and largest are filled at the first use.
	items   []item
	largest corev1.ResourceList
	// chosen is by what a run can tell apart, and allowedRivals by a node's offering and where a new one may be.
	chosen, allowedRivals map[string][]*cloudprovider.InstanceType
}

// item is a type that a pool can launch.
type item struct {
	*cloudprovider.InstanceType
	// offers names where and how the pool can launch it, and prices has the price of each.
	offers string
	prices []float64
}

func newTypePicker(ctx context.Context, c *cluster, respelling *zoneids.WhatIf) (*typePicker, error) {
	daemonSets, err := snapshot.All[appsv1.DaemonSet](ctx, c.Snapshot)
	m := &typePicker{byPool: map[string]*poolTypes{}}
	for _, set := range daemonSets {
		expected, _ := podspec.ExpectedDaemonPod(set, c.state)
		m.daemons = append(m.daemons, expected)
	}
	for name, pool := range c.pools {
		// Karpenter too skips a pool whose types it cannot list. The nodes of that pool are told so.
		all, _ := c.InStock(ctx, pool, c.fleet.ClassOf(pool))
		entry := &poolTypes{pool: respelling.Actual(pool), all: all,
			chosen: map[string][]*cloudprovider.InstanceType{}, allowedRivals: map[string][]*cloudprovider.InstanceType{}}
		entry.byName = lo.KeyBy(entry.all, func(t *cloudprovider.InstanceType) string { return t.Name })
		entry.withoutMinValues = entry.pool.DeepCopy()
		for i := range entry.withoutMinValues.Spec.Template.Spec.Requirements {
			entry.withoutMinValues.Spec.Template.Spec.Requirements[i].MinValues = nil
		}
		m.byPool[name] = entry
	}
	return m, err
}

func (m *poolTypes) fill() {
	if m.items != nil {
		return
	}
	requirements := apis.Requirements(m.pool)
	m.items = lo.FilterMap(m.all, func(t *cloudprovider.InstanceType, _ int) (item, bool) {
		if t.Requirements.Intersects(requirements) != nil {
			return item{}, false
		}
		offerings := t.Offerings.Available().Compatible(requirements)
		m.largest = resources.MaxResources(m.largest, t.Capacity)
		priced := lo.SliceToMap(offerings, func(o *cloudprovider.Offering) (string, float64) {
			return o.Zone() + o.CapacityType() + lo.Ternary(o.CapacityType() == karpv1.CapacityTypeReserved, t.Name, ""), o.Price
		})
		offers := slices.Sorted(maps.Keys(priced))
		return item{t, strings.Join(offers, " "), lo.Map(offers, func(offer string, _ int) float64 { return priced[offer] })}, len(offers) > 0
	})
}

// binding is the part of what is left of the pool's limits that rules out some type.
func (m *poolTypes) binding(left corev1.ResourceList) corev1.ResourceList {
	return lo.PickBy(left, func(name corev1.ResourceName, limit resource.Quantity) bool {
		m.fill()
		return limit.Cmp(m.largest[name]) < 0
	})
}

// choose returns the pool's types for one run. v is from needsOf, and left is what remains of the pool's limits.
func (m *poolTypes) choose(v view, t trial, left corev1.ResourceList) []*cloudprovider.InstanceType {
	if !slices.ContainsFunc(t.pods, func(pod *corev1.Pod) bool { return podspec.Tolerates(pod, m.pool.Spec.Template.Spec.Taints) }) {
		if key := fmt.Sprint(v.topology); !lo.HasKey(m.chosen, key) {
			m.chosen[key] = prune.WithDomains(nil, m.all, v.topology)
		}
		return m.chosen[fmt.Sprint(v.topology)]
	}
	if t.everyType {
		return m.all
	}
	m.fill()
	v.price, v.limits = t.price, m.binding(left)
	key := fmt.Sprint(slices.Sorted(maps.Keys(v.selectors)), v.resources, v.topology, v.price, resources.String(v.limits))
	if !lo.HasKey(m.chosen, key) {
		m.chosen[key] = prune.WithDomains(v.frontier(m.items), m.all, v.topology)
	}
	return m.chosen[key]
}

// withTypesOf adds the types of those of the nodes that are the pool's.
func (m *poolTypes) withTypesOf(types []*cloudprovider.InstanceType, nodes []*state.StateNode) []*cloudprovider.InstanceType {
	return lo.Union(types, lo.FilterMap(nodes, func(node *state.StateNode, _ int) (*cloudprovider.InstanceType, bool) {
		own := m.byName[node.Labels()[corev1.LabelInstanceTypeStable]]
		return own, own != nil && node.Labels()[karpv1.NodePoolLabelKey] == m.pool.Name
	}))
}

// view is all that one run can tell types apart by.
type view struct {
	selectors map[string]*scheduling.Requirement
	topology  []string
	resources []corev1.ResourceName
	limits    corev1.ResourceList
	price     float64
}

// needsOf is the part of a run's view that is the same for every pool.
func (all *typePicker) needsOf(pods []*corev1.Pod) view {
	v := view{selectors: map[string]*scheduling.Requirement{}, topology: lo.Without(podspec.TopologyKeys(pods...), corev1.LabelHostname)}
	names := sets.New(corev1.ResourcePods)
	for _, pod := range slices.Concat(pods, all.daemons) {
		for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			names.Insert(lo.Keys(container.Resources.Requests)...).Insert(lo.Keys(container.Resources.Limits)...)
		}
		for _, r := range podspec.Expressions(pod) {
			if karpv1.WellKnownLabels.Has(lo.ValueOr(karpv1.NormalizedLabels, r.Key, r.Key)) && r.Key != karpv1.NodePoolLabelKey {
				v.selectors[fmt.Sprint(r.Key, r.Operator, r.Values)] = scheduling.NewRequirement(r.Key, r.Operator, slices.Clone(r.Values)...)
			}
		}
	}
	v.resources = sets.List(names.Insert(corev1.ResourceCPU, corev1.ResourceMemory))
	return v
}

// rate returns a group and some scores. Types of one group match the same selectors, zones and limits, so the scheduler
// can tell them apart only by size and price. Those are the scores, and a higher one is always better.
func (v view) rate(t item, selectors []*scheduling.Requirement) (group string, scores []float64) {
	matches := lo.Map(selectors, func(selector *scheduling.Requirement, _ int) bool {
		return t.Requirements.Intersects(scheduling.Requirements{selector.Key: selector}) == nil
	})
	withinLimits := resources.Fits(lo.PickByKeys(t.Capacity, lo.Keys(v.limits)), v.limits)
	scores = lo.Map(t.prices, func(price float64, _ int) float64 { return -min(price, v.price) })
	scores = append(scores, float64(lo.Sum(lo.Values(upstream.VolumeLimits(t.InstanceType)))))
	for _, name := range v.resources {
		amount := t.Allocatable()[name]
		scores = append(scores, amount.AsApproximateFloat64())
	}
	return fmt.Sprint(prune.LabelValues(t.InstanceType, v.topology...), t.offers, matches, withinLimits), scores
}

// frontier keeps the types that no other of their group equals or beats in every score.
func (v view) frontier(items []item) []*cloudprovider.InstanceType {
	type rated struct {
		item
		group  string
		scores []float64
	}
	selectors := lo.Values(v.selectors)
	all := lo.Map(items, func(t item, _ int) rated {
		group, scores := v.rate(t, selectors)
		return rated{t, group, scores}
	})
	// In this order, a type comes after all that beat it.
	slices.SortStableFunc(all, func(a, b rated) int { return cmp.Or(slices.Compare(b.scores, a.scores), cmp.Compare(a.Name, b.Name)) })
	kept := map[string][][]float64{}
	return lo.FilterMap(all, func(t rated, _ int) (*cloudprovider.InstanceType, bool) {
		beaten := slices.ContainsFunc(kept[t.group], func(other []float64) bool {
			return slices.EqualFunc(other, t.scores, func(theirs, ours float64) bool { return theirs >= ours })
		})
		if !beaten {
			kept[t.group] = append(kept[t.group], t.scores)
		}
		return t.InstanceType, !beaten
	})
}
