package instancetypes

import (
	"context"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/capacityreservation"
	"github.com/aws/karpenter-provider-aws/pkg/providers/placementgroup"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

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

// prices are upstream's static list. The controller fetches live ones, so a gap in the list does not rule a type out.
type prices struct{ pricing.Provider }

func newPrices(region string) prices {
	return prices{pricing.NewDefaultProvider(nil, nil, region, true)}
}

func (p prices) OnDemandPrice(name ec2types.InstanceType) (float64, bool) {
	if price, ok := p.Provider.OnDemandPrice(name); ok {
		return price, true
	}
	return unlistedPrice, true
}

func (p prices) SpotPrice(name ec2types.InstanceType, _ string) (float64, bool) {
	return p.OnDemandPrice(name)
}

type reservations struct{ capacityreservation.Provider }

func (reservations) GetAvailableInstanceCount(string) int { return 1 }

type placementGroups struct{}

func (placementGroups) Get(context.Context, placementgroup.NodeClass) (*placementgroup.PlacementGroup, error) {
	return nil, nil
}
