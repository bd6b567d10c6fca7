package instance

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/scheduling/fallback"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
)

// WithClaimedTypesOnly gives a launch only the types that its claim names, and the offerings of its capacity type.
// Upstream passes over the others too, but by comparing every requirement of each, and again at each step of its sort,
// which is shorter when the types come in order of price.
// It replaces the Offerings of the types that Create is given, so they must be the caller's own, as upstream's are.
func WithClaimedTypesOnly(inner instance.Provider) instance.Provider { return claimedTypesOnly{inner} }

type claimedTypesOnly struct{ instance.Provider }

func (n claimedTypesOnly) Create(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim, tags map[string]string,
	types []*cloudprovider.InstanceType,
) (*instance.Instance, error) {
	fallback.Try(ctx, fallback.Launch, func() { types = claimedBy(claim, types) })
	return n.Provider.Create(ctx, class, claim, tags, types)
}

// claimedBy changes no type until it has the offerings of all, so that a panic leaves them as they were.
func claimedBy(claim *karpv1.NodeClaim, types []*cloudprovider.InstanceType) []*cloudprovider.InstanceType {
	allowed := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	capacityTypes := allowed.Get(karpv1.CapacityTypeLabelKey)
	types = prune.NamedBy(allowed, types)
	// The filters that weigh one capacity type against another also look at offerings that cannot be launched.
	if capacityTypes.Len() != 1 || capacityTypes.Has(karpv1.CapacityTypeReserved) {
		return types
	}
	trimmer := prune.NewOfferingTrimmer(allowed.Keys())
	offerings := lo.Map(types, func(it *cloudprovider.InstanceType, _ int) cloudprovider.Offerings {
		return trimmer.Trim(lo.Filter(it.Offerings, func(o *cloudprovider.Offering, _ int) bool {
			return o.Available && o.Requirements.Get(karpv1.CapacityTypeLabelKey).HasIntersection(capacityTypes)
		}))
	})
	for i, it := range types {
		it.Offerings = offerings[i]
	}
	prune.SortByPrice(types)
	return types
}
