package rehearsal

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance/filter"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
)

// catalogue is one pool's instance types. frontier.go says which of them a scene needs.
type catalogue struct {
	group *group
	read  sets.Set[string]
	// all are the class's types, and are empty if it has none that can be known.
	all    []*cloudprovider.InstanceType
	byName map[string]*cloudprovider.InstanceType

	// allowed are those that the pool can launch. They are found at the first use.
	allowed []*allowedType
	// These are by what a scene can tell types apart by.
	rated     map[string]ratedTypes
	byDomains map[string]domainTypes
}

type allowedType struct {
	*cloudprovider.InstanceType
	// trimmed is what the scheduler gets. It is nil until a scene has the type.
	trimmed *cloudprovider.InstanceType
	// offers names where and how the pool can launch it, and prices has the price of each.
	offers   string
	prices   []float64
	cheapest float64
	// exotic types, such as metal, are launched only if no other will do.
	exotic bool
}

// catalogueKey is all that a catalogue turns on, among worlds that have the same Types.
type catalogueKey struct {
	class *awsv1.EC2NodeClass
	rest  string
}

func (w *world) keyOf(g *group) (key catalogueKey, shareable bool) {
	class := w.classes[apis.ClassName(g.pool)]
	// What is left of a reservation changes as a world is played.
	if w.catalogues == nil || class == nil || w.lostZone != "" || len(class.Status.CapacityReservations) > 0 {
		return key, false
	}
	parts := []any{g.name, g.pool.Spec.Template.Labels, g.seen.Spec.Template, slices.Sorted(maps.Keys(g.pool.Spec.Limits)), sets.List(w.labelsRead)}
	return catalogueKey{class, string(lo.Must(json.Marshal(parts)))}, true
}

func (w *world) catalogueOf(ctx context.Context, g *group) *catalogue {
	if g.catalogue != nil {
		return g.catalogue
	}
	key, shareable := w.keyOf(g)
	if known := w.catalogues[key]; known != nil && shareable {
		known.group, g.catalogue = g, known
		return known
	}
	c := &catalogue{group: g, read: w.labelsRead, rated: map[string]ratedTypes{}, byDomains: map[string]domainTypes{}}
	if class := w.classes[apis.ClassName(g.pool)]; class != nil {
		// Karpenter too passes over a pool whose types it cannot list.
		var err error
		if c.all, err = w.cluster.Types(ctx, g.pool, class); snapshot.IsReadFailure(err) {
			w.fail(err)
		} else if shareable {
			w.catalogues[key] = c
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

func (c *catalogue) allowedTypes() []*allowedType {
	if c.allowed != nil {
		return c.allowed
	}
	requirements := apis.Requirements(c.group.seen)
	_, exotic := filter.ExoticInstanceTypeFilter(scheduling.NewRequirements()).FilterReject(c.all)
	isExotic := lo.Keyify(exotic)
	c.allowed = lo.FilterMap(c.all, func(it *cloudprovider.InstanceType, _ int) (*allowedType, bool) {
		if it.Requirements.Intersects(requirements) != nil {
			return nil, false
		}
		priced := lo.SliceToMap(it.Offerings.Available().Compatible(requirements), func(o *cloudprovider.Offering) (string, float64) {
			return o.Zone() + o.CapacityType() + lo.Ternary(o.CapacityType() == karpv1.CapacityTypeReserved, it.Name, ""), o.Price
		})
		offers := slices.Sorted(maps.Keys(priced))
		return &allowedType{InstanceType: it, offers: strings.Join(offers, " "), prices: lo.Map(offers, func(offer string, _ int) float64 { return priced[offer] }),
			cheapest: lo.Min(lo.Values(priced)), exotic: lo.HasKey(isExotic, it)}, len(offers) > 0
	})
	return c.allowed
}

// offer returns the types for a scene that has these nodes.
func (c *catalogue) offer(needs typeNeeds, t trial, nodes []*node) []*cloudprovider.InstanceType {
	limited := slices.Sorted(maps.Keys(c.group.pool.Spec.Limits))
	if !lo.HasKey(c.rated, needs.key) {
		c.rated[needs.key] = c.rate(needs, limited)
	}
	rated := c.rated[needs.key]
	kept := rated.all
	if !t.everyType {
		left := resources.Subtract(corev1.ResourceList(c.group.pool.Spec.Limits), c.group.used)
		for _, n := range lo.Filter(t.without, func(n *node, _ int) bool { return n.group == c.group }) {
			left = resources.MergeInto(left, n.capacity())
		}
		kept = lo.Union(frontier(rated.best, needs.enough(len(limited))), largestWithin(rated.best, limited, left))
	}
	// Upstream's own sort by price is dear, unless they are in that order.
	kept = slices.SortedStableFunc(slices.Values(kept), func(a, b *ratedType) int { return cmp.Compare(a.cheapest, b.cheapest) })
	untrimmed := lo.Filter(kept, func(it *ratedType, _ int) bool { return it.trimmed == nil })
	for i, trimmed := range c.trimmed(lo.Map(untrimmed, func(it *ratedType, _ int) *cloudprovider.InstanceType { return it.InstanceType })) {
		untrimmed[i].trimmed = trimmed
	}
	offered := lo.Map(kept, func(it *ratedType, _ int) *cloudprovider.InstanceType { return it.trimmed })
	if len(needs.topology) > 0 {
		offered = lo.UniqBy(append(offered, c.forDomains(needs.topology).types...), func(it *cloudprovider.InstanceType) string { return it.Name })
	}
	// Karpenter does not merge nodes into one of their own types, which it must see to tell. A node's type also says
	// how many volumes it takes, if its CSINode does not.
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

// trimmed returns copies that have only the labels that something reads, and the offerings that the pool can launch.
func (c *catalogue) trimmed(types []*cloudprovider.InstanceType) []*cloudprovider.InstanceType {
	if len(types) == 0 {
		return nil
	}
	own := lo.Map(types, func(it *cloudprovider.InstanceType, _ int) *cloudprovider.InstanceType {
		return upstream.CopyInstanceType(it)
	})
	requirements := apis.Requirements(c.group.seen)
	for _, it := range own {
		it.Offerings = it.Offerings.Available().Compatible(requirements)
	}
	prune.Trim(own, requirements, c.read)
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
		c.byDomains[key] = domainTypes{c.trimmed(types), strings.Join(domains, " ")}
	}
	return c.byDomains[key]
}
