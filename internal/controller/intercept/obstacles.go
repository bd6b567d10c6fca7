package intercept

import (
	"context"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

// Obstacles takes apart what Karpenter folds into an offering's one Available flag, by asking the same sources.
type Obstacles struct {
	InstanceTypes instancetype.Provider
	Prices        pricing.Provider
	Shifts        arczonalshift.Provider
	Refusals      *Refusals
}

// Of returns the most lasting reason why an offering is unavailable.
func (o Obstacles) Of(ctx context.Context, class *awsv1.EC2NodeClass, it *cloudprovider.InstanceType, offering *cloudprovider.Offering) podcause.Obstacle {
	switch {
	case len(o.InstanceTypes.FilterForNodeClass(ctx, []*cloudprovider.InstanceType{it}, class)) == 0:
		return podcause.Obstacle{Kind: podcause.ObstacleIncompatible}
	case !o.priced(ec2types.InstanceType(it.Name), offering):
		return podcause.Obstacle{Kind: podcause.ObstacleNoPrice}
	case o.Shifts.IsZonalShifted(ctx, offering.Requirements.Get(awsv1.LabelTopologyZoneID).Any()):
		return podcause.Obstacle{Kind: podcause.ObstacleZonalShift}
	}
	// There is no code after a Spot interruption, or for a reservation that is ending.
	return podcause.Obstacle{Kind: podcause.ObstacleRefused, Code: o.Refusals.of(class, it.Name, offering.Zone(), offering.CapacityType())}
}

// priced counts the price that a NodeOverlay gives.
func (o Obstacles) priced(name ec2types.InstanceType, offering *cloudprovider.Offering) bool {
	known := true
	switch offering.CapacityType() {
	case karpv1.CapacityTypeOnDemand:
		_, known = o.Prices.OnDemandPrice(name)
	case karpv1.CapacityTypeSpot:
		_, known = o.Prices.SpotPrice(name, offering.Zone())
	}
	return known || offering.Price > 0
}
