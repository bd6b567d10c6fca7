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

// WithStandIns replaces, in Custom user data, the label plumbline/labels=pending and the taint
// karpenter.sh/unregistered=plumbline-taints:NoExecute by the lists that Karpenter gives its other AMI families. If no
// template can be made of the result, the launch goes ahead with the user data as written. Put it outside a
// [ZonalProvider], which then adds the zone's labels to the list.
func WithStandIns(inner stock.Provider, recorder events.Recorder) stock.Provider {
	return standIns{rewriter{inner, recorder, "Launching with the stand-ins as written in the user data, so nodes get the pool's labels and taints at registration: %s."}}
}

type standIns struct{ rewriter }

func (s standIns) EnsureAll(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim,
	instanceTypes []*cloudprovider.InstanceType, capacityType string, tags map[string]string, tenancy string,
) ([]*stock.LaunchTemplate, error) {
	userData, labelList := nodetemplate.FillStandIns(class, claim, capacityType)
	req := request{class, claim, instanceTypes, capacityType, tags, tenancy}
	return s.ensureRewritten(ctx, context.WithValue(ctx, labelListKey{}, labelList), req, userData)
}

type labelListKey struct{}

// labelListFrom returns the text that took the place of the stand-in for labels, or "".
func labelListFrom(ctx context.Context) string {
	list, _ := ctx.Value(labelListKey{}).(string)
	return list
}
