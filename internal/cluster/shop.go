package cluster

import (
	"context"
	"fmt"
	"math"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/internal/zones"
)

// TypesFor returns what a pool can launch from a class. The slice and its elements are the caller's.
type TypesFor = func(context.Context, *karpv1.NodePool, *awsv1.EC2NodeClass) ([]*cloudprovider.InstanceType, error)

// A shop has the instance types under one set of NodeOverlays.
type shop struct {
	picture *Picture
	// undone are in the controller's prices, and are taken out of them before overlays are put on.
	undone, overlays []*karpv1alpha1.NodeOverlay
	shelves          map[shelf][]*cloudprovider.InstanceType
}

// A shelf is all that decides a pool's types: an overlay selects by the pool's name and labels.
type shelf struct {
	class        *awsv1.EC2NodeClass
	pool, labels string
}

// sold needs Picture.Types to have been called.
func (s *shop) sold(ctx context.Context, pool *karpv1.NodePool, class *awsv1.EC2NodeClass) (types []*cloudprovider.InstanceType, err error) {
	if class == nil {
		return nil, fmt.Errorf("NodePool %s has no EC2NodeClass", pool.Name)
	}
	p, key := s.picture, shelf{class, pool.Name, fmt.Sprint(pool.Spec.Template.Labels)}
	if p.byClass[class] == nil {
		if p.byClass[class], err = p.types.InstanceTypes(ctx, class); err != nil {
			return nil, err
		}
	}
	if types = s.shelves[key]; types == nil {
		if types, err = withoutOverlays(ctx, pool, p.byClass[class], s.undone); err != nil {
			return nil, err
		}
		if types, err = instancetypes.Overlaid(ctx, pool, types, s.overlays); err != nil {
			return nil, err
		}
		s.shelves = lo.CoalesceMapOrEmpty(s.shelves)
		s.shelves[key] = types
	}
	return lo.Map(types, func(it *cloudprovider.InstanceType, _ int) *cloudprovider.InstanceType {
		return upstream.CopyInstanceType(it)
	}), nil
}

// withoutOverlays returns the types at the prices from which overlays have made the ones that they have. An overlay adds
// to a price, multiplies it or sets it. So two trial prices show what upstream's controller does to each offering.
func withoutOverlays(ctx context.Context, pool *karpv1.NodePool, types []*cloudprovider.InstanceType, overlays []*karpv1alpha1.NodeOverlay) ([]*cloudprovider.InstanceType, error) {
	if len(overlays) == 0 {
		return types, nil
	}
	// No discount takes this to zero, at which upstream would stop.
	const trial = 1 << 12
	var results [2][]*cloudprovider.InstanceType
	for n := range results {
		var err error
		if results[n], err = instancetypes.Overlaid(ctx, pool, repriced(types, func(int, int) float64 { return float64(trial * (n + 1)) }), overlays); err != nil {
			return nil, err
		}
	}
	return repriced(types, func(i, j int) float64 {
		offering, low, high := types[i].Offerings[j], results[0][i].Offerings[j].Price, results[1][i].Offerings[j].Price
		factor, added := (high-low)/trial, 2*low-high
		switch {
		// The controller's list has no reservation, and no price for what it does not sell.
		case low == trial && high == 2*trial, offering.CapacityType() == karpv1.CapacityTypeReserved, offering.Price == 0 && !offering.Available:
			return offering.Price
		case factor > 0:
			// Rounding keeps prices that were equal so.
			return max(math.Round((offering.Price-added)/factor*1e9)/1e9, 0)
		}
		if builtIn, known := prices.BuiltIn(types[i].Name, zones.Region(offering.Zone())); known {
			return builtIn
		}
		return offering.Price
	}), nil
}

// repriced copies the types. price takes the indexes of a type and of its offering.
func repriced(types []*cloudprovider.InstanceType, price func(i, j int) float64) []*cloudprovider.InstanceType {
	return lo.Map(types, func(it *cloudprovider.InstanceType, i int) *cloudprovider.InstanceType {
		it = upstream.CopyInstanceType(it)
		it.Offerings = lo.Map(it.Offerings, func(o *cloudprovider.Offering, j int) *cloudprovider.Offering {
			own := *o
			own.Price = price(i, j)
			return &own
		})
		return it
	})
}
