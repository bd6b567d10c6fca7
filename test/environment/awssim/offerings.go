package awssim

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/pricing"
	pricingtypes "github.com/aws/aws-sdk-go-v2/service/pricing/types"
	"github.com/samber/lo"
)

func (s *Simulator) spotOfferings() []Offering {
	return lo.FlatMap(s.zones, func(zone Zone, _ int) []Offering {
		return lo.Map(s.inventory.offered[zone.ID], func(name string, _ int) Offering { return Offering{name, zone, spot} })
	})
}

func (s *Simulator) describeInstanceTypes(in *ec2.DescribeInstanceTypesInput) (*ec2.DescribeInstanceTypesOutput, *Error) {
	if lo.FromPtr(in.DryRun) {
		return nil, errDryRun
	}
	infos, next := page(s.inventory.types, in.NextToken, 100)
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
	asksFor := func(value string) bool {
		return slices.ContainsFunc(in.Filters, func(f pricingtypes.Filter) bool { return lo.FromPtr(f.Value) == value })
	}
	if !asksFor(s.Region()) {
		return &document{"PriceList": []string{}}, nil
	}
	wantMetal := asksFor("Compute Instance (bare metal)")
	infos, next := page(lo.Filter(s.inventory.types, func(info ec2types.InstanceTypeInfo, _ int) bool {
		return lo.FromPtr(info.BareMetal) == wantMetal && s.inventory.onDemand[info.InstanceType] > 0
	}), in.NextToken, 100)
	products := lo.Map(infos, func(info ec2types.InstanceTypeInfo, _ int) string {
		hourly := document{"pricePerUnit": document{"USD": fmt.Sprint(s.inventory.onDemand[info.InstanceType])}}
		return string(lo.Must(json.Marshal(document{
			"product": document{"attributes": document{"instanceType": info.InstanceType}},
			"terms":   document{"OnDemand": document{"term": document{"priceDimensions": document{"hourly": hourly}}}},
		})))
	})
	return &document{"PriceList": products, "NextToken": next}, nil
}
