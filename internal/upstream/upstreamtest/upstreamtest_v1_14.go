//go:build karpenter1_14

package upstreamtest

import (
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"sigs.k8s.io/karpenter/pkg/controllers/node/health"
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
