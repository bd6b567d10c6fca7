package fastpath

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

// NarrowLaunches gives a launch only the types that its claim names. Upstream's first filter drops the others too, but
// by comparing every requirement of each.
func NarrowLaunches(inner instance.Provider) instance.Provider { return narrowLaunches{inner} }

type narrowLaunches struct{ instance.Provider }

func (n narrowLaunches) Create(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim, tags map[string]string,
	types []*cloudprovider.InstanceType,
) (*instance.Instance, error) {
	named := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...).Get(corev1.LabelInstanceTypeStable)
	return n.Provider.Create(ctx, class, claim, tags, lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool { return named.Has(it.Name) }))
}
