package awssim

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/pricing"
	pricingtypes "github.com/aws/aws-sdk-go-v2/service/pricing/types"
	upstreampricing "github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
)

var (
	onDemandPrices = upstreampricing.InitialOnDemandPricesAWS[Region]
	typesByName    = sync.OnceValue(func() map[ec2types.InstanceType]ec2types.InstanceTypeInfo {
		return lo.KeyBy(catalog.InstanceTypes(), func(info ec2types.InstanceTypeInfo) ec2types.InstanceType { return info.InstanceType })
	})
)

// price is upstream's recorded on-demand price, or for spot a seeded 30 to 40% of it.
func (s *Simulator) price(offering Offering) float64 {
	price := onDemandPrices[ec2types.InstanceType(offering.InstanceType)]
	if offering.CapacityType != spot {
		return price
	}
	hash := fnv.New32a()
	_, _ = fmt.Fprint(hash, s.options.Seed, offering.InstanceType, offering.Zone.ID)
	return price * (0.3 + float64(hash.Sum32()%10000)/100000)
}

func (s *Simulator) spotOfferings() []Offering {
	return lo.FlatMap(s.zones, func(zone Zone, _ int) []Offering {
		return lo.Map(catalog.OfferingsByZoneID()[zone.ID], func(name string, _ int) Offering { return Offering{name, zone, spot} })
	})
}

func (s *Simulator) describeInstanceTypes(in *ec2.DescribeInstanceTypesInput) (*ec2.DescribeInstanceTypesOutput, *Error) {
	if lo.FromPtr(in.DryRun) {
		return nil, errDryRun
	}
	infos, next := page(catalog.InstanceTypes(), in.NextToken, 100)
	infos, err := filtered(infos, in.Filters, func(info ec2types.InstanceTypeInfo) attributes {
		return attributes{fields: map[string][]string{
			"supported-virtualization-type":         asStrings(info.SupportedVirtualizationTypes),
			"processor-info.supported-architecture": asStrings(info.ProcessorInfo.SupportedArchitectures),
		}}
	})
	return &ec2.DescribeInstanceTypesOutput{InstanceTypes: infos, NextToken: next}, err
}

func asStrings[S ~string](values []S) []string {
	return lo.Map(values, func(value S, _ int) string { return string(value) })
}

func (s *Simulator) describeInstanceTypeOfferings(in *ec2.DescribeInstanceTypeOfferingsInput) (*ec2.DescribeInstanceTypeOfferingsOutput, *Error) {
	offerings, next := page(s.spotOfferings(), in.NextToken, 1000)
	out := &ec2.DescribeInstanceTypeOfferingsOutput{NextToken: next}
	for _, offering := range offerings {
		out.InstanceTypeOfferings = append(out.InstanceTypeOfferings, ec2types.InstanceTypeOffering{
			InstanceType: ec2types.InstanceType(offering.InstanceType), Location: new(offering.Zone.Name), LocationType: ec2types.LocationTypeAvailabilityZone,
		})
	}
	return out, nil
}

func (s *Simulator) describeSpotPriceHistory(in *ec2.DescribeSpotPriceHistoryInput) (*ec2.DescribeSpotPriceHistoryOutput, *Error) {
	offerings, next := page(s.spotOfferings(), in.NextToken, 1000)
	out := &ec2.DescribeSpotPriceHistoryOutput{NextToken: next}
	for _, offering := range offerings {
		if price := s.price(offering); price > 0 {
			out.SpotPriceHistory = append(out.SpotPriceHistory, ec2types.SpotPrice{
				InstanceType: ec2types.InstanceType(offering.InstanceType), AvailabilityZone: new(offering.Zone.Name),
				SpotPrice: new(strconv.FormatFloat(price, 'f', 6, 64)), Timestamp: new(time.Now()),
			})
		}
	}
	return out, nil
}

func (s *Simulator) getProducts(in *pricing.GetProductsInput) (*document, *Error) {
	wantMetal := slices.ContainsFunc(in.Filters, func(f pricingtypes.Filter) bool { return lo.FromPtr(f.Value) == "Compute Instance (bare metal)" })
	infos, next := page(lo.Filter(catalog.InstanceTypes(), func(info ec2types.InstanceTypeInfo, _ int) bool {
		return lo.FromPtr(info.BareMetal) == wantMetal && onDemandPrices[info.InstanceType] > 0
	}), in.NextToken, 100)
	products := lo.Map(infos, func(info ec2types.InstanceTypeInfo, _ int) string {
		hourly := document{"pricePerUnit": document{"USD": fmt.Sprint(onDemandPrices[info.InstanceType])}}
		return string(lo.Must(json.Marshal(document{
			"product": document{"attributes": document{"instanceType": info.InstanceType}},
			"terms":   document{"OnDemand": document{"term": document{"priceDimensions": document{"hourly": hourly}}}},
		})))
	})
	return &document{"PriceList": products, "NextToken": next}, nil
}
