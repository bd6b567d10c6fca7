package instancetypes

import (
	"maps"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/cluster/prices"
)

// InRegion returns a provider of the types that a cluster really has. list may be nil. If it is not, it decides which
// types there are, where, and at what price. A type that the catalogue lacks is described by a claim that has it or,
// failing that, is estimated from an earlier generation.
func (p *Provider) InRegion(list *prices.List, claims []*karpv1.NodeClaim) *Provider {
	known := maps.Clone(p.byName)
	for _, claim := range claims {
		name := ec2types.InstanceType(claim.Labels[corev1.LabelInstanceTypeStable])
		if !lo.HasKey(known, name) {
			if info, described := describedBy(claim); described {
				known[name] = info
			}
		}
	}
	if list == nil && len(known) == len(p.byName) {
		return p
	}
	estimated := sets.New[string]()
	if list != nil {
		earlier := newestByShape(p.infos)
		for _, name := range list.Types() {
			if model, found := earlier[shapeOf(name)]; found && !lo.HasKey(known, ec2types.InstanceType(name)) {
				model.InstanceType = ec2types.InstanceType(name)
				known[model.InstanceType] = model
				estimated.Insert(name)
			}
		}
		maps.DeleteFunc(known, func(name ec2types.InstanceType, _ ec2types.InstanceTypeInfo) bool { return !list.Has(string(name)) })
	}
	regional := New(lo.Map(slices.Sorted(maps.Keys(known)), func(name ec2types.InstanceType, _ int) ec2types.InstanceTypeInfo { return known[name] }), nil)
	regional.offered, regional.list, regional.estimated = p.offered, list, estimated
	regional.unrecorded = sets.KeySet(known).Difference(sets.KeySet(p.byName))
	return regional
}

// Estimated returns the types whose size is only that of an earlier generation.
func (p *Provider) Estimated() []string { return sets.List(p.estimated) }

// Has tells whether the provider knows a type.
func (p *Provider) Has(instanceType string) bool {
	return lo.HasKey(p.byName, ec2types.InstanceType(instanceType))
}

// offers tells whether EC2 sells a type in a zone, even if it has none to give just now. In doubt it does.
func (p *Provider) offers(instanceType string, zone awsv1.ZoneInfo) bool {
	recorded := p.Recorded(zone.ZoneID) && !p.unrecorded.Has(ec2types.InstanceType(instanceType))
	if !p.list.Covers(zone.Zone) {
		return !recorded || p.offered[zone.ZoneID].Has(instanceType)
	}
	onDemand, _ := p.list.Row(prices.Offering{Type: instanceType, CapacityType: karpv1.CapacityTypeOnDemand, Zone: zone.Zone})
	spot, _ := p.list.Row(prices.Offering{Type: instanceType, CapacityType: karpv1.CapacityTypeSpot, Zone: zone.Zone})
	switch {
	case onDemand.Available || spot.Available:
		return true
	case recorded:
		return p.offered[zone.ZoneID].Has(instanceType)
	}
	// EC2 has spot prices only for what it sells.
	return p.list.SpotKnown() && spot.Hourly > 0
}

// reprice gives the type offerings of its own, at the list's prices. The controller launches none that has no price.
func (p *Provider) reprice(it *cloudprovider.InstanceType) {
	it.Offerings = lo.Map(it.Offerings, func(o *cloudprovider.Offering, _ int) *cloudprovider.Offering {
		repriced, offering := *o, OfferingOf(it, o)
		if row, listed := p.list.Row(offering); listed {
			repriced.Price, repriced.Available = row.Hourly, o.Available && (row.Hourly > 0 || row.Available)
		} else if o.CapacityType() != karpv1.CapacityTypeReserved {
			// Spot costs no more than on demand.
			offering.CapacityType = karpv1.CapacityTypeOnDemand
			if hourly, source := p.list.Price(offering); source != "" {
				repriced.Price = hourly
			}
		}
		return &repriced
	})
}

// OfferingOf names an offering as a list of prices does.
func OfferingOf(it *cloudprovider.InstanceType, o *cloudprovider.Offering) prices.Offering {
	return prices.Offering{Type: it.Name, CapacityType: o.CapacityType(), Zone: o.Zone()}
}

// Withhold makes the chosen offerings of the types unavailable, and returns them. Offerings are shared between lists of
// types, so each is replaced by a copy. One that is unavailable already, as for not suiting the class, is passed over.
func Withhold(types []*cloudprovider.InstanceType, chosen func(prices.Offering) bool) (withheld []*cloudprovider.Offering) {
	for _, it := range types {
		it.Offerings = lo.Map(it.Offerings, func(o *cloudprovider.Offering, _ int) *cloudprovider.Offering {
			if !o.Available || !chosen(OfferingOf(it, o)) {
				return o
			}
			own := *o
			own.Available = false
			withheld = append(withheld, &own)
			return &own
		})
	}
	return withheld
}
