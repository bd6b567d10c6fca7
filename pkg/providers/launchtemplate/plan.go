package launchtemplate

import (
	"cmp"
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
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/internal/zones"
)

const (
	// maxConfigs is the most launch template configs that EC2 takes in one fleet.
	maxConfigs = 50

	// zonalInfix is in the name of every zonal template: karpenter.k8s.aws/HASH/zone-id/use1-az1. Later releases
	// recognise this one's templates by it. HASH is stock's for the group.
	zonalInfix = "/zone-id/"
)

func isKarpenters(name string) bool {
	return strings.HasPrefix(name, awsv1.LaunchTemplateNamePrefix+"/")
}

func isZonal(name string) bool { return isKarpenters(name) && strings.Contains(name, zonalInfix) }

// rank is how much a launch wants a template.
type rank int

const (
	// required templates are stock's. A launch fails without them.
	required rank = iota
	// cheapest templates are those of the group that EC2 is likeliest to choose.
	cheapest
	// possible templates are those of the other groups in a spot or reserved fleet, of which EC2 may choose any.
	possible
	// runnerUp templates are those of the on-demand group that EC2 turns to if the cheapest has no capacity.
	runnerUp
)

// A group is one of stock's templates, and what it can launch for one claim.
type group struct {
	*amifamily.LaunchTemplate
	name  string
	price float64
	// zones are in the order of upstream's overrides, in case EC2 breaks ties by it.
	zones []zoneOffer
	// rank is that of the group's zonal templates. If it is to have none, unsplit says why.
	rank    rank
	unsplit apis.LaunchReason
}

// A zoneOffer is a group cut down to one zone.
type zoneOffer struct {
	name, id string
	// template is the name of its zonal template.
	template string
	// instanceTypes have only this zone's offerings, so upstream gives them only this zone's overrides.
	instanceTypes []*cloudprovider.InstanceType
}

// planGroups orders the groups by price, and chooses those to split by zone.
func planGroups(resolved []*amifamily.LaunchTemplate, req request) []group {
	requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(req.claim.Spec.Requirements...)
	requirements[karpv1.CapacityTypeLabelKey] = scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, req.capacityType)
	ids := zones.OfClass(req.class)
	groups := lo.Map(resolved, func(template *amifamily.LaunchTemplate, _ int) group { return newGroup(template, requirements, ids) })
	slices.SortFunc(groups, func(a, b group) int { return cmp.Or(cmp.Compare(a.price, b.price), cmp.Compare(a.name, b.name)) })

	spareConfigs, dearer := maxConfigs-len(groups), 0
	for i := range groups {
		g := &groups[i]
		if g.price > groups[0].price {
			dearer++
		}
		switch {
		case dearer == 0:
			g.rank = cheapest
		case req.capacityType != karpv1.CapacityTypeOnDemand:
			g.rank = possible
		case dearer == 1:
			g.rank = runnerUp
		default:
			g.unsplit = apis.LaunchDearerType
			continue
		}
		// A group in one zone, as every reservation is, takes no more configs when it is split.
		if extra := len(g.zones) - 1; extra > 0 {
			if spareConfigs -= extra; spareConfigs < 0 {
				g.unsplit = apis.LaunchConfigLimit
			}
		}
	}
	return groups
}

func newGroup(template *amifamily.LaunchTemplate, requirements scheduling.Requirements, ids zones.Map) group {
	g := group{LaunchTemplate: template, name: stock.LaunchTemplateName(template), price: math.Inf(1)}
	for _, instanceType := range template.InstanceTypes {
		usable := lo.Filter(upstream.Launchable(instanceType.Offerings).Compatible(requirements), func(o *cloudprovider.Offering, _ int) bool {
			return template.CapacityReservationID == "" || template.CapacityReservationID == o.ReservationID()
		})
		for _, offerings := range lo.PartitionBy(usable, (*cloudprovider.Offering).Zone) {
			zone := g.zone(offerings[0].Zone(), ids)
			zone.instanceTypes = append(zone.instanceTypes, &cloudprovider.InstanceType{
				Name: instanceType.Name, Requirements: instanceType.Requirements, Offerings: offerings,
				Capacity: instanceType.Capacity, Overhead: instanceType.Overhead,
			})
			g.price = min(g.price, offerings.Cheapest().Price)
		}
	}
	return g
}

// zone returns the group's offer in a zone, which it adds if need be. A zone with no known ID gets no template.
func (g *group) zone(name string, ids zones.Map) *zoneOffer {
	if i := slices.IndexFunc(g.zones, func(z zoneOffer) bool { return z.name == name }); i >= 0 {
		return &g.zones[i]
	}
	id := ids.ID(name)
	g.zones = append(g.zones, zoneOffer{name: name, id: id, template: lo.Ternary(id == "", "", g.name+zonalInfix+id)})
	return &g.zones[len(g.zones)-1]
}

// An override is one instance type in one zone.
type override struct{ instanceType, zone string }

// fleet covers each override of stock's request exactly once: by a zonal template if that is ready, and else by the
// group's own. missing holds the zonal templates that are not. It also returns what each override would mean.
func fleet(groups []group, missing map[string]outcome) ([]*stock.LaunchTemplate, map[override]outcome) {
	var templates []*stock.LaunchTemplate
	outcomes := map[override]outcome{}
	for _, g := range groups {
		var rest []*cloudprovider.InstanceType
		for _, zone := range g.zones {
			result := g.outcome(zone, missing)
			for _, instanceType := range zone.instanceTypes {
				outcomes[override{instanceType.Name, zone.name}] = result
			}
			if result.reason == apis.LaunchZonal {
				templates = append(templates, g.as(zone.template, zone.instanceTypes))
			} else {
				rest = append(rest, zone.instanceTypes...)
			}
		}
		if len(rest) > 0 {
			templates = append(templates, g.as(g.name, rest))
		}
	}
	return templates, outcomes
}

func (g group) outcome(zone zoneOffer, missing map[string]outcome) outcome {
	switch {
	case g.unsplit != "":
		return outcome{reason: g.unsplit}
	case zone.template == "":
		return outcome{reason: apis.LaunchError}
	}
	return lo.ValueOr(missing, zone.template, outcome{reason: apis.LaunchZonal})
}

// as keeps the resolver's own Zone, which is empty. With one set, upstream would leave the subnet out of the overrides.
func (g group) as(name string, instanceTypes []*cloudprovider.InstanceType) *stock.LaunchTemplate {
	return &stock.LaunchTemplate{Name: name, InstanceTypes: instanceTypes, ImageID: g.AMIID, CapacityReservationID: g.CapacityReservationID, Zone: g.Zone}
}
