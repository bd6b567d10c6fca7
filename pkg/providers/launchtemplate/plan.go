package launchtemplate

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
)

const (
	// maxConfigs is the most launch template configs that EC2 takes in one fleet.
	maxConfigs = 50

	// zonalInfix is in the name of every zonal template: karpenter.k8s.aws/HASH/zone-id/use1-az1. Later releases
	// recognise this one's templates by it.
	zonalInfix = "/zone-id/"
)

func isZonal(name string) bool {
	return strings.HasPrefix(name, awsv1.LaunchTemplateNamePrefix+"/") && strings.Contains(name, zonalInfix)
}

// zonalTemplate is one of stock's templates, a group, cut down to one zone.
type zonalTemplate struct {
	name   string
	zoneID string
	group  *amifamily.LaunchTemplate
	// instanceTypes have only this zone's offerings, so upstream gives the template only this zone's overrides.
	instanceTypes []*cloudprovider.InstanceType
}

// plan covers each override of stock's fleet request exactly once.
type plan struct {
	zonal []zonalTemplate
	// unsplit are the instance types that keep stock's templates, and why.
	unsplit map[*cloudprovider.InstanceType]apis.LaunchReason
}

// split cuts the groups by zone, cheapest first, for as long as the fleet stays within EC2's limit.
func split(groups []*amifamily.LaunchTemplate, req request) plan {
	zoneIDs := lo.SliceToMap(req.class.Status.Subnets, func(s awsv1.Subnet) (string, string) { return s.Zone, s.ZoneID })
	requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(req.claim.Spec.Requirements...)
	requirements[karpv1.CapacityTypeLabelKey] = scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, req.capacityType)

	// Upstream leaves a group with no override out of the fleet.
	usable := lo.FilterMap(groups, func(group *amifamily.LaunchTemplate, _ int) (groupOffer, bool) {
		offer := offerOf(group, requirements, zoneIDs)
		return offer, len(offer.byZoneID) > 0
	})
	slices.SortFunc(usable, func(a, b groupOffer) int {
		return cmp.Or(cmp.Compare(a.cheapest, b.cheapest), cmp.Compare(a.name, b.name))
	})

	result := plan{unsplit: map[*cloudprovider.InstanceType]apis.LaunchReason{}}
	spare, full := maxConfigs-len(usable), false
	for _, offer := range usable {
		extra := len(offer.byZoneID) - 1
		_, unknownZone := offer.byZoneID[""]
		full = full || extra > spare
		// A group in one zone, as every reservation is, takes no more configs when it is split.
		if unknownZone || (full && extra > 0) {
			for _, instanceType := range offer.group.InstanceTypes {
				result.unsplit[instanceType] = lo.Ternary(unknownZone, apis.LaunchError, apis.LaunchConfigLimit)
			}
			continue
		}
		spare -= extra
		for _, id := range slices.Sorted(maps.Keys(offer.byZoneID)) {
			result.zonal = append(result.zonal, zonalTemplate{offer.name + zonalInfix + id, id, offer.group, offer.byZoneID[id]})
		}
	}
	return result
}

// groupOffer is what a group can launch for one claim.
type groupOffer struct {
	group    *amifamily.LaunchTemplate
	name     string
	cheapest float64
	byZoneID map[string][]*cloudprovider.InstanceType
}

func offerOf(group *amifamily.LaunchTemplate, requirements scheduling.Requirements, zoneIDs map[string]string) groupOffer {
	offer := groupOffer{group, stock.LaunchTemplateName(group), math.Inf(1), map[string][]*cloudprovider.InstanceType{}}
	for _, instanceType := range group.InstanceTypes {
		byZoneID := map[string]cloudprovider.Offerings{}
		for _, offering := range instanceType.Offerings.Launchable().Compatible(requirements) {
			id, hasSubnet := zoneIDs[offering.Zone()]
			if hasSubnet && (group.CapacityReservationID == "" || group.CapacityReservationID == offering.ReservationID()) {
				byZoneID[id] = append(byZoneID[id], offering)
				offer.cheapest = min(offer.cheapest, offering.Price)
			}
		}
		for id, offerings := range byZoneID {
			offer.byZoneID[id] = append(offer.byZoneID[id], &cloudprovider.InstanceType{
				Name: instanceType.Name, Requirements: instanceType.Requirements, Offerings: offerings,
				Capacity: instanceType.Capacity, Overhead: instanceType.Overhead,
			})
		}
	}
	return offer
}
