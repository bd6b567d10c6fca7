package instance

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// WithClaimedTypesOnly gives a launch only the types that its claim names, and the offerings of its capacity type.
// Upstream passes over the others too, but by comparing every requirement of each, and again at each step of its sort.
// It replaces the Offerings of the types that Create is given, so they must be the caller's own, as upstream's are.
func WithClaimedTypesOnly(inner instance.Provider) instance.Provider { return claimedTypesOnly{inner} }

type claimedTypesOnly struct{ instance.Provider }

func (n claimedTypesOnly) Create(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim, tags map[string]string,
	types []*cloudprovider.InstanceType,
) (*instance.Instance, error) {
	allowed := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	named, capacityTypes := allowed.Get(corev1.LabelInstanceTypeStable), allowed.Get(karpv1.CapacityTypeLabelKey)
	types = lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool { return named.Has(it.Name) })
	// The filters that weigh one capacity type against another also look at offerings that cannot be launched.
	if capacityTypes.Len() == 1 && !capacityTypes.Has(karpv1.CapacityTypeReserved) {
		for _, it := range types {
			it.Offerings = lo.Filter(it.Offerings, func(o *cloudprovider.Offering, _ int) bool {
				return o.Available && o.Requirements.Get(karpv1.CapacityTypeLabelKey).HasIntersection(capacityTypes)
			})
		}
	}
	return n.Provider.Create(ctx, class, claim, tags, types)
}
