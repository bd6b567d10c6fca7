package fixes

import (
	"context"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/prices"
)

// Refuse names offerings that EC2 keeps refusing, beyond those that the controller is avoiding just now. No rehearsal
// launches one. A field that is empty matches any value.
func (t *Trial) Refuse(offerings ...prices.Offering) {
	if fresh := lo.Without(offerings, t.refused...); len(fresh) > 0 {
		// What has been played so far may have launched them.
		t.refused, t.attempts = append(t.refused, fresh...), nil
	}
}

// inStock leaves of some types what EC2 does not refuse.
func (t *Trial) inStock(sold cluster.TypesFor) cluster.TypesFor {
	return func(ctx context.Context, pool *karpv1.NodePool, class *awsv1.EC2NodeClass) ([]*cloudprovider.InstanceType, error) {
		types, err := sold(ctx, pool, class)
		list, _ := t.picture.Prices()
		if list != nil || len(t.refused) > 0 {
			instancetypes.Withhold(types, func(o prices.Offering) bool { return list.Avoids(o) || among(o, t.refused) })
		}
		return types, err
	}
}

func among(offering prices.Offering, patterns []prices.Offering) bool {
	matches := func(pattern, value string) bool { return pattern == "" || pattern == value }
	return slices.ContainsFunc(patterns, func(p prices.Offering) bool {
		return matches(p.Type, offering.Type) && matches(p.Zone, offering.Zone) && matches(p.CapacityType, offering.CapacityType)
	})
}
