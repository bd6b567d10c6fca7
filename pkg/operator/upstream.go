package operator

// This file makes the calls that upstream's main function and operator make, with our providers in place of theirs.
// Package wiring has those that differ between Karpenter's lines.

import (
	"context"

	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/awslabs/operatorpkg/controller"
	"github.com/patrickmn/go-cache"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/plumbline/plumbline/internal/controller/wiring"
)

// newInstanceProvider replaces the operator's, which is built on upstream's launch templates.
func newInstanceProvider(ctx context.Context, b base, ec2 sdk.EC2API, templates launchtemplate.Provider) instance.Provider {
	return instance.NewDefaultProvider(ctx, b.Config.Region, b.EventRecorder, ec2, b.UnavailableOfferingsCache, b.SubnetProvider,
		templates, b.CapacityReservationProvider, b.PlacementGroupProvider, b.ZonalShiftProvider, cache.New(cache.NoExpiration, cache.NoExpiration))
}

func (p providers) forUpstream() wiring.Providers {
	return wiring.Providers{Subnets: p.subnets, InstanceTypes: p.instanceTypes, LaunchTemplates: p.launchTemplates, Instances: p.instances}
}

func newAWSCloudProvider(ctx context.Context, b base, p providers) cloudprovider.CloudProvider {
	return wiring.NewCloudProvider(ctx, b.Operator, p.forUpstream())
}

// cluster is core's view of the cluster: its state, and the client that fills it.
type cluster struct {
	state  *state.Cluster
	client coreClient
}

func newCluster(ctx context.Context, b base, cloud cloudProviders, kube coreClient) (cluster, error) {
	empty, err := wiring.NewState(ctx, b.Operator, kube.Client, cloud.whole)
	return cluster{empty, kube}, err
}

func coreControllers(ctx context.Context, p parts) []controller.Controller {
	return wiring.CoreControllers(ctx, p.Operator, p.providers.forUpstream(),
		wiring.Core{Client: p.cluster.client.Client, Cloud: p.cloud.whole, WithoutOverlays: p.cloud.withoutOverlays, State: p.cluster.state})
}

func awsControllers(ctx context.Context, p parts) []controller.Controller {
	return wiring.AWSControllers(ctx, p.Operator, p.providers.forUpstream(), p.cloud.whole)
}
