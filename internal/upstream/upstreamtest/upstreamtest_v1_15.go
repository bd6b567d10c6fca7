//go:build !karpenter1_14

package upstreamtest

import (
	"github.com/aws/karpenter-provider-aws/pkg/cel"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/controllers/node/legacyrepair"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/reboot"
)

// RepairControllers returns the names of the controllers that delete an unhealthy node's claim.
func RepairControllers() []string {
	return []string{new(legacyrepair.Controller).Name(), new(reboot.Controller).Name()}
}

// NewAMIResolver returns upstream's resolver of launch templates.
func NewAMIResolver(region string) amifamily.Resolver {
	return amifamily.NewDefaultResolver(region, nil, lo.Must(cel.NewEnvironment()))
}

// NewTypeProvider returns upstream's provider of instance types.
func NewTypeProvider(s TypeSources) *instancetype.DefaultProvider {
	expressions := lo.Must(cel.NewEnvironment())
	return instancetype.NewDefaultProvider(s.Types, s.Offerings, s.Discovered, s.EC2, s.Subnets, s.Prices, s.Reservations, s.PlacementGroups,
		s.Unavailable, instancetype.NewDefaultResolver(s.Region, expressions), s.Shifts, s.Client, expressions)
}
