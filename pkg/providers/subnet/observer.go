package subnet

import (
	"context"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	"github.com/samber/lo"
)

// WithZoneObserver tells observe the zone name and the AZ ID of each subnet that is listed. It may be called from
// several goroutines at once.
func WithZoneObserver(inner subnet.Provider, observe func(name, id string)) subnet.Provider {
	return zoneObserver{inner, observe}
}

type zoneObserver struct {
	subnet.Provider
	observe func(name, id string)
}

func (o zoneObserver) List(ctx context.Context, class *awsv1.EC2NodeClass) ([]ec2types.Subnet, error) {
	listed, err := o.Provider.List(ctx, class)
	for _, found := range listed {
		o.observe(lo.FromPtr(found.AvailabilityZone), lo.FromPtr(found.AvailabilityZoneId))
	}
	return listed, err
}
