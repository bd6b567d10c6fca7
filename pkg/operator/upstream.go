package operator

// This file makes the calls that upstream's main function and operator make, with our providers in place of theirs.

import (
	"context"
	"fmt"

	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	awscloudprovider "github.com/aws/karpenter-provider-aws/pkg/cloudprovider"
	"github.com/aws/karpenter-provider-aws/pkg/cloudprovider/registrationhooks"
	awscontrollers "github.com/aws/karpenter-provider-aws/pkg/controllers"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/awslabs/operatorpkg/controller"
	"github.com/patrickmn/go-cache"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	corecontrollers "sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/node/health"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"
)

// newInstanceProvider replaces the operator's, which is built on upstream's launch templates.
func newInstanceProvider(ctx context.Context, b base, ec2 sdk.EC2API, templates launchtemplate.Provider) instance.Provider {
	return instance.NewDefaultProvider(ctx, b.Config.Region, b.EventRecorder, ec2, b.UnavailableOfferingsCache, b.SubnetProvider,
		templates, b.CapacityReservationProvider, b.PlacementGroupProvider, b.ZonalShiftProvider, cache.New(cache.NoExpiration, cache.NoExpiration))
}

func newAWSCloudProvider(ctx context.Context, b base, p providers) cloudprovider.CloudProvider {
	return awscloudprovider.New(p.instanceTypes, p.instances, b.EventRecorder, b.GetClient(), b.AMIProvider, b.SecurityGroupProvider,
		b.CapacityReservationProvider, b.PlacementGroupProvider, b.InstanceTypeStore, b.CABundle,
		awscloudprovider.WithLegacyRepairPolicies(coreoptions.FromContext(ctx).LegacyNodeRepair),
		awscloudprovider.WithRebootForRepair(awsoptions.FromContext(ctx).FeatureGates.RebootForRepair))
}

// cluster is core's view of the cluster: its state, and the client that fills it.
type cluster struct {
	state  *state.Cluster
	client coreClient
}

func newCluster(ctx context.Context, b base, cloud cloudProviders, kube coreClient) (cluster, error) {
	repairPolicies, err := health.NewRepairPolicyMatcher(ctx, cloud.whole)
	if err != nil {
		return cluster{}, fmt.Errorf("reading the node repair policies: %w", err)
	}
	return cluster{state.NewCluster(b.Clock, kube.Client, cloud.whole, state.WithRepairPolicyMatcher(repairPolicies)), kube}, nil
}

func coreControllers(ctx context.Context, p parts) []controller.Controller {
	return corecontrollers.NewControllers(ctx, p.Manager, p.Clock, p.cluster.client.Client, p.EventRecorder, p.cloud.whole,
		p.cloud.withoutOverlays, p.cluster.state, p.InstanceTypeStore, p.PredictionStore,
		corecontrollers.WithRegistrationHook(registrationhooks.NewPlacementGroupRegistrationHook(p.providers.instances)))
}

func awsControllers(ctx context.Context, p parts) []controller.Controller {
	return awscontrollers.NewControllers(ctx, p.Manager, p.Config, p.Clock, p.EC2API, p.GetClient(), p.EventRecorder,
		p.UnavailableOfferingsCache, p.SSMCache, p.ValidationCache, p.RecreationCache, p.cloud.whole, p.providers.subnets,
		p.SecurityGroupProvider, p.InstanceProfileProvider, p.providers.instances, p.PricingProvider, p.AMIProvider,
		p.providers.launchTemplates, p.VersionProvider, p.InstanceTypesProvider, p.CapacityReservationProvider,
		p.PlacementGroupProvider, p.AMIResolver, p.ZonalShiftProvider, p.InstanceStatusProvider, p.CABundle, p.CELEnvironment)
}
