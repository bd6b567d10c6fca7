package prune

import (
	"context"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

type claimKey struct{}

// Create notes the claim for [Claimed], since upstream lists a class's types without it.
func (p Provider) Create(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	return p.CloudProvider.Create(context.WithValue(ctx, claimKey{}, claim), claim)
}

// Claimed returns, within a launch, only the types that its claim names. Otherwise each launch of a burst would hold a
// copy of the whole catalogue until EC2 answers.
func Claimed(ctx context.Context, types []*cloudprovider.InstanceType) []*cloudprovider.InstanceType {
	claim, inLaunch := ctx.Value(claimKey{}).(*karpv1.NodeClaim)
	if !inLaunch {
		return types
	}
	return NamedBy(scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...), types)
}

// NamedBy returns a new slice, of the types whose names the requirements allow.
func NamedBy(requirements scheduling.Requirements, types []*cloudprovider.InstanceType) []*cloudprovider.InstanceType {
	named := requirements.Get(corev1.LabelInstanceTypeStable)
	return lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool { return named.Has(it.Name) })
}
