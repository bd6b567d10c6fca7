//go:build karpenter1_14

package upstreamtest

import (
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/node/health"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/state/nodepoolhealth"
)

// RepairControllers returns the names of the controllers that delete an unhealthy node's claim.
func RepairControllers() []string { return []string{new(health.Controller).Name()} }

// NewAMIResolver returns upstream's resolver of launch templates.
func NewAMIResolver(region string) amifamily.Resolver {
	return amifamily.NewDefaultResolver(region)
}

// NewTypeProvider returns upstream's provider of instance types.
func NewTypeProvider(s TypeSources) *instancetype.DefaultProvider {
	return instancetype.NewDefaultProvider(s.Types, s.Offerings, s.Discovered, s.EC2, s.Subnets, s.Prices, s.Reservations, s.PlacementGroups,
		s.Unavailable, instancetype.NewDefaultResolver(s.Region), s.Shifts, s.Client)
}

// NewLifecycleController returns upstream's controller of claims, with no hooks.
func NewLifecycleController(clk clock.Clock, kube client.Client, cloud cloudprovider.CloudProvider, recorder events.Recorder) *lifecycle.Controller {
	return lifecycle.NewController(clk, kube, cloud, recorder, nodepoolhealth.NewState(), nil)
}
