package upstream

import (
	"slices"

	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// CopyInstanceType returns a type whose fields the caller may replace. It shares what they point to. Upstream has only
// a deep copy, which is slow, and a plain assignment would copy the allocatable that the type has cached.
func CopyInstanceType(it *cloudprovider.InstanceType) *cloudprovider.InstanceType {
	return withVolumeLimitsOf(&cloudprovider.InstanceType{
		Name: it.Name, Requirements: it.Requirements, Offerings: slices.Clip(it.Offerings), Capacity: it.Capacity,
		DynamicResources: it.DynamicResources, Overhead: it.Overhead,
	}, it)
}
