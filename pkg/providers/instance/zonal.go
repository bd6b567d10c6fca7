package instance

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/pkg/providers/launchtemplate"
)

// WithZonalTemplates makes launches use zonal launch templates. The inner provider must be built on templates.
func WithZonalTemplates(inner instance.Provider, templates *launchtemplate.ZonalProvider) instance.Provider {
	return zonalTemplates{inner, templates}
}

type zonalTemplates struct {
	instance.Provider
	templates *launchtemplate.ZonalProvider
}

func (z zonalTemplates) Create(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim, tags map[string]string,
	types []*cloudprovider.InstanceType,
) (*instance.Instance, error) {
	return z.templates.Launch(ctx, claim, func(ctx context.Context) (*instance.Instance, error) {
		return z.Provider.Create(ctx, class, claim, tags, types)
	})
}
