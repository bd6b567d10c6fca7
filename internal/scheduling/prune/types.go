package prune

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/upstream"
)

// Trim replaces fields of the types, which must be the caller's own. pool has the requirements of the pool's template.
func Trim(types []*cloudprovider.InstanceType, pool scheduling.Requirements, read Labels) {
	// A type that the pool allows meets the pool's requirements for as long as no pod narrows them, so it need not have
	// those labels, unless minValues counts them. The other types keep them, to be refused by.
	asked := read.Union(pool.Keys())
	ofAllowed, ofOthers := read.UnsortedList(), asked.UnsortedList()
	for key, requirement := range pool {
		if upstream.MinValues(requirement) != nil {
			ofAllowed = append(ofAllowed, key)
		}
	}
	// Where there is a reservation, the scheduler adds requirements of its own.
	reserved := slices.ContainsFunc(types, IsReserved)
	offerings := NewOfferingTrimmer(asked)
	for _, it := range types {
		allowed := it.Requirements.Intersects(pool) == nil
		it.Requirements = lo.PickByKeys(it.Requirements, lo.Ternary(allowed, ofAllowed, ofOthers))
		if !allowed {
			continue
		}
		// A resource that a type does not list counts as zero.
		overhead := it.Overhead.Total()
		it.Capacity = lo.OmitBy(it.Capacity, func(name corev1.ResourceName, amount resource.Quantity) bool {
			return amount.IsZero() && !lo.HasKey(overhead, name)
		})
		if reserved {
			continue
		}
		it.Offerings = offerings.Trim(it.Offerings)
		if !read.HasAny(ZoneLabels...) && lo.EveryBy(it.Offerings, isPlain) {
			mergeZones(it, pool)
		}
	}
}

// IsReserved tells whether a type has a capacity reservation, with or without room.
func IsReserved(it *cloudprovider.InstanceType) bool {
	return slices.ContainsFunc(it.Offerings, func(o *cloudprovider.Offering) bool {
		return o.Requirements.Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeReserved)
	})
}
