package prune

import (
	"cmp"
	"math"
	"slices"

	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/upstream"
)

// LowestPrice is that of the cheapest offering that can be launched, or the highest number if there is none.
func LowestPrice(it *cloudprovider.InstanceType) float64 {
	return lo.Reduce(upstream.Launchable(it.Offerings), func(least float64, o *cloudprovider.Offering, _ int) float64 { return min(least, o.Price) }, math.MaxFloat64)
}

// SortByPrice spares upstream's own sort most of its comparisons, each of which is slow. Upstream takes the order of
// its types from a map, so this is one that it could have had, and types of equal price stay in that chance order.
func SortByPrice(types []*cloudprovider.InstanceType) {
	prices := lo.SliceToMap(types, func(it *cloudprovider.InstanceType) (*cloudprovider.InstanceType, float64) {
		return it, LowestPrice(it)
	})
	slices.SortStableFunc(types, func(a, b *cloudprovider.InstanceType) int { return cmp.Compare(prices[a], prices[b]) })
}

// SortLike puts the types that the model has in its order, after the others.
func SortLike(types, model []*cloudprovider.InstanceType) {
	position := make(map[string]int, len(model))
	for i, it := range model {
		position[it.Name] = i + 1
	}
	slices.SortStableFunc(types, func(a, b *cloudprovider.InstanceType) int { return cmp.Compare(position[a.Name], position[b.Name]) })
}
