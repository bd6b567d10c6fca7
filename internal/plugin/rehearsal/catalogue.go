package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/karpenter-provider-aws/pkg/providers/instance/filter"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
)

// catalogue is one pool's instance types. A scene need not have a type if another one is at least as large, costs no
// more, and looks the same to every selector in play: wherever it would do, so would the other.
type catalogue struct {
	group *group
	read  sets.Set[string]
	// all are the class's types, and are empty if it has none that can be known.
	all    []*cloudprovider.InstanceType
	byName map[string]*cloudprovider.InstanceType

	// allowed are those that the pool can launch. They are found at the first use.
	allowed []allowedType
	// These are by what a scene can tell types apart by.
	offered   map[string][]*cloudprovider.InstanceType
	byDomains map[string]domainTypes
}

type allowedType struct {
	*cloudprovider.InstanceType
	// offers names where and how the pool can launch it, and prices has the price of each.
	offers string
	prices []float64
	// exotic types, such as metal, are launched only if no other will do.
	exotic bool
}

func (w *world) catalogueOf(ctx context.Context, g *group) *catalogue {
	if g.catalogue != nil {
		return g.catalogue
	}
	c := &catalogue{group: g, read: w.labelsRead, offered: map[string][]*cloudprovider.InstanceType{}, byDomains: map[string]domainTypes{}}
	if class := w.classes[apis.ClassName(g.pool)]; class != nil {
		// Karpenter too passes over a pool whose types it cannot list.
		var err error
		if c.all, err = w.cluster.Types(ctx, g.pool, class); snapshot.IsReadFailure(err) {
			w.fail(err)
		}
	}
	slices.SortFunc(c.all, func(a, b *cloudprovider.InstanceType) int { return cmp.Compare(a.Name, b.Name) })
	if w.lostZone != "" || len(w.reserved) > 0 {
		for _, it := range c.all {
			it.Offerings = lo.Map(it.Offerings, func(o *cloudprovider.Offering, _ int) *cloudprovider.Offering { return w.offeringNow(o) })
		}
	}
	c.byName, g.catalogue = lo.KeyBy(c.all, func(it *cloudprovider.InstanceType) string { return it.Name }), c
	return c
}

func (w *world) offeringNow(o *cloudprovider.Offering) *cloudprovider.Offering {
	now := *o
	switch {
	case o.Zone() == w.lostZone:
		now.Available = false
	case o.CapacityType() == karpv1.CapacityTypeReserved && w.reserved[o.ReservationID()] != 0:
		now.ReservationCapacity = max(o.ReservationCapacity-w.reserved[o.ReservationID()], 0)
		now.Available = now.ReservationCapacity > 0
	default:
		return o
	}
	return &now
}

// reserve counts a node into its capacity reservation, or out of it.
func (w *world) reserve(n *node, change int) {
	if n.claim == nil || n.machine.CapacityType != karpv1.CapacityTypeReserved {
		return
	}
	w.reserved[n.claim.Labels[cloudprovider.ReservationIDLabel]] += change
	for _, g := range w.pools {
		if g.catalogue != nil && slices.ContainsFunc(g.catalogue.all, prune.IsReserved) {
			g.catalogue = nil
		}
	}
}

func (c *catalogue) allowedTypes() []allowedType {
	if c.allowed != nil {
		return c.allowed
	}
	requirements := apis.Requirements(c.group.seen)
	_, exotic := filter.ExoticInstanceTypeFilter(scheduling.NewRequirements()).FilterReject(c.all)
	isExotic := lo.Keyify(exotic)
	c.allowed = lo.FilterMap(c.all, func(it *cloudprovider.InstanceType, _ int) (allowedType, bool) {
		if it.Requirements.Intersects(requirements) != nil {
			return allowedType{}, false
		}
		priced := lo.SliceToMap(it.Offerings.Available().Compatible(requirements), func(o *cloudprovider.Offering) (string, float64) {
			return o.Zone() + o.CapacityType() + lo.Ternary(o.CapacityType() == karpv1.CapacityTypeReserved, it.Name, ""), o.Price
		})
		offers := slices.Sorted(maps.Keys(priced))
		return allowedType{it, strings.Join(offers, " "), lo.Map(offers, func(offer string, _ int) float64 { return priced[offer] }), lo.HasKey(isExotic, it)}, len(offers) > 0
	})
	return c.allowed
}

// offer returns the types for a scene that has these nodes.
func (c *catalogue) offer(needs typeNeeds, t trial, nodes []*node) []*cloudprovider.InstanceType {
	key := fmt.Sprint(needs.key, t.everyType)
	if !lo.HasKey(c.offered, key) {
		kept := lo.Map(c.allowedTypes(), func(it allowedType, _ int) *cloudprovider.InstanceType { return it.InstanceType })
		if !t.everyType {
			kept = needs.frontier(c.allowedTypes(), slices.Sorted(maps.Keys(c.group.pool.Spec.Limits)))
		}
		c.offered[key] = c.trimmed(lo.Uniq(prune.WithDomains(kept, c.forDomains(needs.topology).types, needs.topology)))
	}
	// Karpenter does not merge nodes into one of their own types, which it must see to tell. A node's type also says
	// how many volumes it takes, if its CSINode does not.
	offered := c.offered[key]
	if needs.volumes || len(t.without) > 1 {
		for _, n := range lo.Ternary(needs.volumes, nodes, t.without) {
			own := c.byName[n.machine.Type]
			if own != nil && n.group == c.group && !slices.ContainsFunc(offered, func(it *cloudprovider.InstanceType) bool { return it.Name == own.Name }) {
				offered = append(slices.Clip(offered), own)
			}
		}
	}
	return offered
}

// trimmed returns copies that have only the labels that something reads.
func (c *catalogue) trimmed(types []*cloudprovider.InstanceType) []*cloudprovider.InstanceType {
	own := lo.Map(types, func(it *cloudprovider.InstanceType, _ int) *cloudprovider.InstanceType {
		return upstream.CopyInstanceType(it)
	})
	prune.Trim(own, apis.Requirements(c.group.seen), c.read)
	return own
}

// domainTypes are enough of a pool's types to bring all its domains, and those domains in words.
type domainTypes struct {
	types   []*cloudprovider.InstanceType
	domains string
}

func (c *catalogue) forDomains(keys []string) domainTypes {
	key := strings.Join(keys, " ")
	if !lo.HasKey(c.byDomains, key) {
		types, template := prune.WithDomains(nil, c.all, keys), &cloudprovider.InstanceType{Requirements: apis.Requirements(c.group.seen)}
		domains := lo.Map(append(slices.Clip(types), template), func(it *cloudprovider.InstanceType, _ int) string { return prune.LabelValues(it, keys...) })
		c.byDomains[key] = domainTypes{types, strings.Join(domains, " ")}
	}
	return c.byDomains[key]
}

// typeNeeds is all that the pods of one scene can tell types apart by.
type typeNeeds struct {
	selectors map[string]*scheduling.Requirement
	topology  []string
	resources []corev1.ResourceName
	volumes   bool
	// key is equal for equal needs.
	key string
}

// needsOf takes prepared pods. Those of DaemonSets select types and take room too.
func (w *world) needsOf(pods []*pod) typeNeeds {
	objects := lo.Map(pods, func(p *pod, _ int) *corev1.Pod { return p.prepared })
	needs := typeNeeds{selectors: map[string]*scheduling.Requirement{}, topology: lo.Without(podspec.TopologyKeys(objects...), corev1.LabelHostname),
		volumes: slices.ContainsFunc(pods, func(p *pod) bool { return podspec.HasClaims(p.Pod) })}
	names := sets.New(corev1.ResourcePods, corev1.ResourceCPU, corev1.ResourceMemory)
	for _, p := range pods {
		names.Insert(lo.Keys(p.requests())...)
	}
	objects = lo.Uniq(lo.Map(pods, func(p *pod, _ int) *corev1.Pod { return p.aim.example }))
	for _, d := range w.daemons {
		objects = append(objects, d.pod)
		names.Insert(lo.Keys(d.requests)...)
	}
	for _, object := range objects {
		for _, r := range podspec.Expressions(object) {
			if karpv1.WellKnownLabels.Has(lo.ValueOr(karpv1.NormalizedLabels, r.Key, r.Key)) && r.Key != karpv1.NodePoolLabelKey {
				needs.selectors[fmt.Sprint(r.Key, r.Operator, r.Values)] = scheduling.NewRequirement(r.Key, r.Operator, slices.Clone(r.Values)...)
			}
		}
	}
	needs.resources = sets.List(names)
	needs.key = fmt.Sprint(slices.Sorted(maps.Keys(needs.selectors)), needs.resources, needs.topology, needs.volumes)
	return needs
}

// rate returns a kind and some scores. Types of one kind match the same selectors and zones and take the same share of the
// limits, so the scheduler can tell them apart only by size and price. Those are the scores, and a higher one is better.
func (needs typeNeeds) rate(it allowedType, selectors []*scheduling.Requirement, limited []corev1.ResourceName) (kind string, scores []float64) {
	matches := lo.Map(selectors, func(selector *scheduling.Requirement, _ int) bool {
		return it.Requirements.Intersects(scheduling.Requirements{selector.Key: selector}) == nil
	})
	shares := lo.Map(limited, func(name corev1.ResourceName, _ int) int64 { return it.Capacity.Name(name, "").Value() })
	scores = lo.Map(it.prices, func(price float64, _ int) float64 { return -price })
	if needs.volumes {
		scores = append(scores, float64(lo.Sum(lo.Values(upstream.VolumeLimits(it.InstanceType)))))
	}
	for _, name := range needs.resources {
		amount := it.Allocatable()[name]
		scores = append(scores, amount.AsApproximateFloat64())
	}
	return fmt.Sprint(prune.LabelValues(it.InstanceType, needs.topology...), it.offers, matches, shares, it.exotic), scores
}

// frontier keeps the types that no other of their kind equals or beats in every score.
func (needs typeNeeds) frontier(types []allowedType, limited []corev1.ResourceName) []*cloudprovider.InstanceType {
	type rated struct {
		allowedType
		kind   string
		scores []float64
	}
	selectors := lo.Values(needs.selectors)
	all := lo.Map(types, func(it allowedType, _ int) rated {
		kind, scores := needs.rate(it, selectors, limited)
		return rated{it, kind, scores}
	})
	// In this order, a type comes after all that beat it.
	slices.SortStableFunc(all, func(a, b rated) int { return slices.Compare(b.scores, a.scores) })
	kept := map[string][][]float64{}
	return lo.FilterMap(all, func(it rated, _ int) (*cloudprovider.InstanceType, bool) {
		beaten := slices.ContainsFunc(kept[it.kind], func(other []float64) bool {
			return slices.EqualFunc(other, it.scores, func(theirs, ours float64) bool { return theirs >= ours })
		})
		if !beaten {
			kept[it.kind] = append(kept[it.kind], it.scores)
		}
		return it.InstanceType, !beaten
	})
}
