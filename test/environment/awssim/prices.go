package awssim

import (
	"math"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// Spot's share of the on-demand price is log-normal. The median and the spreads by family and by size fit AWS's Spot
// Advisor data of July 2025 for c, m and r in us-east-1: 0.23 to 0.53 from the 5th to the 95th percentile, and a factor
// of 1.9 between the sizes of the median family. That data has no zones, so their spread is this project's choice.
const (
	medianSpotShare            = 0.35
	familySpread               = 0.13
	sizeSpread                 = 0.21
	zoneSpread                 = 0.08
	minSpotShare, maxSpotShare = 0.1, 0.9
)

// Price is what an offering costs an hour, or 0 if the region has no price for its type.
func (s *Simulator) Price(offering Offering) float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.price(offering)
}

func (s *Simulator) price(offering Offering) float64 {
	price := s.inventory.onDemand[ec2types.InstanceType(offering.InstanceType)]
	if offering.CapacityType != spot {
		return price
	}
	normal := func(of, place string) float64 { return randomFor(s.options.Seed, of, place).NormFloat64() }
	share := medianSpotShare * math.Exp(familySpread*normal(familyOf(offering.InstanceType), s.Region())+
		sizeSpread*normal(offering.InstanceType, s.Region())+zoneSpread*normal(offering.InstanceType, offering.Zone.ID))
	return roundPrice(price * min(max(share, minSpotShare), maxSpotShare))
}
