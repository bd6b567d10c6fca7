package operator

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/awslabs/operatorpkg/controller"
	"github.com/patrickmn/go-cache"

	"github.com/plumbline/plumbline/internal/controller/joined"
	"github.com/plumbline/plumbline/internal/controller/zonelabel"
	"github.com/plumbline/plumbline/pkg/providers/launchtemplate"
)

// newZonalTemplates is built on a second one of upstream's providers. The operator's own has found the cluster's
// endpoint and DNS address, and is not used again.
func newZonalTemplates(ctx context.Context, b base) *launchtemplate.ZonalProvider {
	discovered := b.LaunchTemplateProvider.(*stock.DefaultProvider)
	return launchtemplate.NewZonalProvider(ctx, launchtemplate.ZonalOptions{
		EC2: b.EC2API, Resolver: b.AMIResolver, Recorder: b.EventRecorder, Clock: b.Clock, Budget: b.TemplateBudget,
		Retention: b.TemplateRetention,
		NewStock: func(resolver amifamily.Resolver) *stock.DefaultProvider {
			return stock.NewDefaultProvider(ctx, cache.New(cache.NoExpiration, 0), b.EC2API, eks.NewFromConfig(b.Config), resolver,
				b.SecurityGroupProvider, b.SubnetProvider, b.PlacementGroupProvider, b.CABundle, nil, discovered.KubeDNSIP, discovered.ClusterEndpoint)
		},
	})
}

// zoneIDAtBoot deletes idle launch templates, and counts the nodes that were born with their AZ ID.
func zoneIDAtBoot(p parts, controllers []controller.Controller) ([]controller.Controller, error) {
	return append(controllers, p.providers.zonalTemplates, joined.NewController(p.providers.zonalTemplates.Outcome)), nil
}

// zoneIDTopology has the respelling client follow the nodes, and labels older nodes with their AZ ID.
func zoneIDTopology(p parts, controllers []controller.Controller) ([]controller.Controller, error) {
	return append(controllers, p.cluster.client.respelling, zonelabel.NewController(p.GetClient(), p.cloud.whole, p.EventRecorder)), nil
}
