package instancetypes

import (
	"context"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/capacityreservation"
	"github.com/aws/karpenter-provider-aws/pkg/providers/placementgroup"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/upstream"
)

// WithDefaults returns a context that holds upstream's default settings, which its instance type and scheduling code
// read. It ignores the environment: the variables of the user's shell are not the controller's.
func WithDefaults(ctx context.Context) context.Context {
	ctx = coreoptions.ToContext(ctx, &coreoptions.Options{
		CPURequests:       1000,
		PreferencePolicy:  coreoptions.PreferencePolicyRespect,
		MinValuesPolicy:   coreoptions.MinValuesPolicyStrict,
		IgnoreDRARequests: true,
		FeatureGates:      coreoptions.DefaultFeatureGates(),
	})
	options := upstream.OfflineOptions()
	options.VMMemoryOverheadPercent = 0.075
	return awsoptions.ToContext(ctx, options)
}

// unlistedPrice sorts a type that is newer than upstream's static list after all the others.
const unlistedPrice = 10_000

// IsPrice is false for what an offering has in place of a price that is not known, even after a NodeOverlay's discount.
func IsPrice(hourly float64) bool { return hourly > 0 && hourly < unlistedPrice/10 }

type reservations struct{ capacityreservation.Provider }

func (reservations) GetAvailableInstanceCount(string) int { return 1 }

type placementGroups struct{}

func (placementGroups) Get(context.Context, placementgroup.NodeClass) (*placementgroup.PlacementGroup, error) {
	return nil, nil
}

// builtInPrices give every offering a price, so that upstream rules none out for want of one. They put types in a
// likely order. [prices.List.Price] tells which are true.
type builtInPrices struct {
	pricing.Provider
	region string
}

func (p builtInPrices) OnDemandPrice(name ec2types.InstanceType) (float64, bool) {
	if price, listed := prices.BuiltIn(string(name), p.region); listed {
		return price, true
	}
	return unlistedPrice, true
}

func (p builtInPrices) SpotPrice(name ec2types.InstanceType, _ string) (float64, bool) {
	return p.OnDemandPrice(name)
}
