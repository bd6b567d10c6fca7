package launchtemplate

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/nodetemplate"
)

// WithMergedTaints keeps a --register-with-taints flag in AL2023 user data from displacing the pool's taints, by adding
// a last flag that has both lists. If that fails, the launch goes ahead with the user data as written.
func WithMergedTaints(inner stock.Provider, recorder events.Recorder) stock.Provider {
	return mergedTaints{rewriter{inner, recorder,
		"Launching with the user data as written, without merging the pool's taints into any --register-with-taints flag: %s. " +
			"Such a flag replaces Karpenter's list, so move its taints to the NodePool."}}
}

type mergedTaints struct{ rewriter }

func (m mergedTaints) EnsureAll(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim,
	instanceTypes []*cloudprovider.InstanceType, capacityType string, tags map[string]string, tenancy string,
) ([]*stock.LaunchTemplate, error) {
	userData, err := nodetemplate.MergeUserData(class, claim)
	if err != nil {
		m.report(class, "unreadable", err.Error())
	}
	return m.ensureRewritten(ctx, ctx, request{class, claim, instanceTypes, capacityType, tags, tenancy}, userData)
}
