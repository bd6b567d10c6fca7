package prune

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// An OfferingTrimmer drops the labels that an offering is said to lack, where nothing asks for them. It is not for
// offerings among which there is a reservation.
type OfferingTrimmer struct {
	asked Labels
	// shared holds one set of labels for all the offerings that are left with only a place.
	shared map[place]scheduling.Requirements
}

// A place is the labels that every offering has.
type place struct{ capacityType, zone string }

var placeLabels = append([]string{karpv1.CapacityTypeLabelKey}, ZoneLabels...)

// NewOfferingTrimmer makes a trimmer for the types of one class.
func NewOfferingTrimmer(asked Labels) OfferingTrimmer {
	return OfferingTrimmer{asked: asked, shared: map[place]scheduling.Requirements{}}
}

// Trim returns copies, whose labels must not be changed.
func (t OfferingTrimmer) Trim(offerings cloudprovider.Offerings) cloudprovider.Offerings {
	return lo.Map(offerings, func(o *cloudprovider.Offering, _ int) *cloudprovider.Offering {
		trimmed := *o
		trimmed.Requirements = t.labels(o)
		return &trimmed
	})
}

func (t OfferingTrimmer) labels(o *cloudprovider.Offering) scheduling.Requirements {
	for key, requirement := range o.Requirements {
		if !slices.Contains(placeLabels, key) && !t.drops(key, requirement) {
			return lo.OmitBy(o.Requirements, t.drops)
		}
	}
	at := place{o.CapacityType(), o.Zone()}
	if t.shared[at] == nil {
		t.shared[at] = lo.PickByKeys(o.Requirements, placeLabels)
	}
	return t.shared[at]
}

func (t OfferingTrimmer) drops(key string, requirement *scheduling.Requirement) bool {
	return requirement.Operator() == corev1.NodeSelectorOpDoesNotExist && !t.asked.Has(key)
}

// mergeZones leaves a type one offering of each capacity type, in no zone, at the lowest price that the pool can get.
// When nothing narrows the pool's zones, that is all that the scheduler learns from them. It changes the offerings.
func mergeZones(it *cloudprovider.InstanceType, pool scheduling.Requirements) {
	byCapacityType := lo.PartitionBy(it.Offerings.Available().Compatible(pool), (*cloudprovider.Offering).CapacityType)
	it.Offerings = lo.Map(byCapacityType, func(zonal cloudprovider.Offerings, _ int) *cloudprovider.Offering {
		cheapest := zonal.Cheapest()
		cheapest.Requirements = lo.OmitByKeys(cheapest.Requirements, ZoneLabels)
		return cheapest
	})
}

// isPlain tells whether a trimmed offering is nothing but a place, at AWS's price.
func isPlain(o *cloudprovider.Offering) bool {
	for key := range o.Requirements {
		if !slices.Contains(placeLabels, key) {
			return false
		}
	}
	return !o.IsPriceOverlaid() && len(o.CapacityOverride) == 0 && o.OverheadOverride == nil
}
