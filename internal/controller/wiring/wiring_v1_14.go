//go:build karpenter1_14

package wiring

import (
	"context"

	awscloudprovider "github.com/aws/karpenter-provider-aws/pkg/cloudprovider"
	"github.com/aws/karpenter-provider-aws/pkg/cloudprovider/registrationhooks"
	awscontrollers "github.com/aws/karpenter-provider-aws/pkg/controllers"
	"github.com/aws/karpenter-provider-aws/pkg/operator"
	"github.com/awslabs/operatorpkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	corecontrollers "sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
)

// NewCloudProvider returns upstream's own, undecorated.
func NewCloudProvider(_ context.Context, op *operator.Operator, p Providers) cloudprovider.CloudProvider {
	return awscloudprovider.New(p.InstanceTypes, p.Instances, op.EventRecorder, op.GetClient(), op.AMIProvider, op.SecurityGroupProvider,
		op.CapacityReservationProvider, op.PlacementGroupProvider, op.InstanceTypeStore, op.CABundle)
}

// NewState returns core's view of the cluster, still empty.
func NewState(_ context.Context, op *operator.Operator, kube client.Client, cloud cloudprovider.CloudProvider) (*state.Cluster, error) {
	return state.NewCluster(op.Clock, kube, cloud), nil
}

// CoreControllers returns the controllers of Karpenter's core.
func CoreControllers(ctx context.Context, op *operator.Operator, p Providers, core Core) []controller.Controller {
	return corecontrollers.NewControllers(ctx, op.Manager, op.Clock, core.Client, op.EventRecorder, core.Cloud,
		core.WithoutOverlays, core.State, op.InstanceTypeStore,
		corecontrollers.WithRegistrationHook(registrationhooks.NewPlacementGroupRegistrationHook(p.Instances)))
}

// AWSControllers returns the controllers of the AWS provider.
func AWSControllers(ctx context.Context, op *operator.Operator, p Providers, cloud cloudprovider.CloudProvider) []controller.Controller {
	return awscontrollers.NewControllers(ctx, op.Manager, op.Config, op.Clock, op.EC2API, op.GetClient(), op.EventRecorder,
		op.UnavailableOfferingsCache, op.SSMCache, op.ValidationCache, op.RecreationCache, cloud, p.Subnets,
		op.SecurityGroupProvider, op.InstanceProfileProvider, p.Instances, op.PricingProvider, op.AMIProvider,
		p.LaunchTemplates, op.VersionProvider, op.InstanceTypesProvider, op.CapacityReservationProvider,
		op.PlacementGroupProvider, op.AMIResolver, op.ZonalShiftProvider, op.InstanceStatusProvider, op.CABundle)
}
