package packing

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
)

// A catalogue is what one pool can launch.
type catalogue struct {
	*survey
	pool  *karpv1.NodePool
	types []*cloudprovider.InstanceType
	// template is what the pool requires of every node that packing plans.
	template scheduling.Requirements
	// places has one for each fingerprint.
	places map[string]*place
}

// A place is a set of requirements for a node, within its pool's.
type place struct {
	requirements scheduling.Requirements
	// offers is nil until [catalogue.offersIn] is called.
	offers []offer
}

// An offer is a type that a launch could take.
type offer struct {
	*cloudprovider.InstanceType
	price float64
	spot  bool
	// exotic types are left out of a launch that has any other.
	exotic bool
	// room is what the DaemonSets leave. Only [catalogue.offersIn] sets it.
	room corev1.ResourceList
}

func (s *survey) catalogueOf(ctx context.Context, pool *karpv1.NodePool) (*catalogue, error) {
	if known := s.catalogues[pool.Name]; known != nil {
		return known, nil
	}
	types, err := s.Provider.GetInstanceTypes(ctx, pool)
	if err != nil {
		return nil, fmt.Errorf("listing the instance types of NodePool %s: %w", pool.Name, err)
	}
	c := &catalogue{survey: s, pool: pool, template: scheduler.NewNodeClaimTemplate(pool).Requirements, places: map[string]*place{}}
	c.types = lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool { return it.Requirements.Intersects(c.template) == nil })
	// Upstream's scheduler has shared out the reservations already.
	if slices.ContainsFunc(c.types, prune.IsReserved) {
		c.template.Add(scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpNotIn, karpv1.CapacityTypeReserved))
	}
	s.catalogues[pool.Name] = c
	return c, nil
}

// placeOf returns the same pointer whenever the pool's requirements and the given ones come to the same.
func (c *catalogue) placeOf(all ...scheduling.Requirements) *place {
	merged := scheduling.NewRequirements(c.template.Values()...)
	for _, requirements := range all {
		merged.Add(requirements.Values()...)
	}
	key := fingerprint(merged)
	if c.places[key] == nil {
		c.places[key] = &place{requirements: merged}
	}
	return c.places[key]
}

// commonTo returns the widest place that is within all the given ones.
func (c *catalogue) commonTo(places []*place) *place {
	if places = lo.Uniq(places); len(places) == 1 {
		return places[0]
	}
	return c.placeOf(lo.Map(places, func(p *place, _ int) scheduling.Requirements { return p.requirements })...)
}

func fingerprint(requirements scheduling.Requirements) string {
	lines := lo.Map(requirements.NodeSelectorRequirements(), func(r karpv1.NodeSelectorRequirementWithMinValues, _ int) string {
		return fmt.Sprintf("%s %s %q", r.Key, r.Operator, slices.Sorted(slices.Values(r.Values)))
	})
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func (c *catalogue) offersIn(p *place) []offer {
	if p.offers != nil {
		return p.offers
	}
	type daemon struct {
		terms    []scheduling.Requirements
		requests corev1.ResourceList
	}
	var daemons []daemon
	for _, pod := range c.daemons {
		if podspec.Tolerates(pod, c.pool.Spec.Template.Spec.Taints) {
			daemons = append(daemons, daemon{requests: resources.RequestsForPods(pod), terms: lo.Filter(podspec.Alternatives(pod), func(term scheduling.Requirements, _ int) bool {
				return p.requirements.IsCompatible(term, scheduling.AllowUndefinedWellKnownLabels)
			})})
		}
	}
	p.offers = offersOf(c.types, p.requirements)
	for i, o := range p.offers {
		room := o.Allocatable().DeepCopy()
		for _, d := range daemons {
			if slices.ContainsFunc(d.terms, func(term scheduling.Requirements) bool { return o.Requirements.Intersects(term) == nil }) {
				resources.SubtractFrom(room, d.requests)
			}
		}
		p.offers[i].room = room
	}
	return p.offers
}

// offersOf returns, the cheapest first, the types that a launch with the requirements would choose among. It takes
// reserved capacity if any of them has some, or else spot.
func offersOf(types []*cloudprovider.InstanceType, requirements scheduling.Requirements) []offer {
	byCapacityType := map[string][]offer{}
	for _, it := range types {
		if it.Requirements.Intersects(requirements) != nil {
			continue
		}
		lowest := map[string]float64{}
		for _, o := range upstream.Launchable(it.Offerings).Compatible(requirements) {
			lowest[o.CapacityType()] = min(o.Price, lo.ValueOr(lowest, o.CapacityType(), math.Inf(1)))
		}
		for capacityType, price := range lowest {
			byCapacityType[capacityType] = append(byCapacityType[capacityType], offer{
				InstanceType: it, price: price, spot: capacityType == karpv1.CapacityTypeSpot, exotic: isExotic(it) && !requirements.HasMinValues(),
			})
		}
	}
	offers := lo.CoalesceSliceOrEmpty(byCapacityType[karpv1.CapacityTypeReserved], byCapacityType[karpv1.CapacityTypeSpot], byCapacityType[karpv1.CapacityTypeOnDemand])
	slices.SortFunc(offers, func(a, b offer) int { return cmp.Or(cmp.Compare(a.price, b.price), cmp.Compare(a.Name, b.Name)) })
	return offers
}

var accelerators = []corev1.ResourceName{
	awsv1.ResourceNVIDIAGPU, awsv1.ResourceAMDGPU, awsv1.ResourceAWSNeuron, awsv1.ResourceAWSNeuronCore, awsv1.ResourceHabanaGaudi,
}

// isExotic goes by the name, since a scheduling round may have trimmed the label of the size.
func isExotic(it *cloudprovider.InstanceType) bool {
	return strings.Contains(it.Name, "metal") || slices.ContainsFunc(accelerators, func(name corev1.ResourceName) bool { return !resources.IsZero(it.Capacity[name]) })
}

// likeliest returns the offer that a claim gets when EC2 takes the cheapest. It has no type if nothing can be launched.
func likeliest(claim *scheduler.NodeClaim) offer {
	offers := offersOf(claim.InstanceTypeOptions, claim.Requirements)
	if ordinary, found := lo.Find(offers, func(o offer) bool { return !o.exotic }); found {
		return ordinary
	}
	return lo.FirstOr(offers, offer{price: math.Inf(1)})
}

func priceOf(claims []*scheduler.NodeClaim) float64 {
	return lo.SumBy(claims, func(claim *scheduler.NodeClaim) float64 { return likeliest(claim).price })
}
