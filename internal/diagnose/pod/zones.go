package pod

import (
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/zones"
)

// zoneMap is the zones that subnets and nodes reveal.
type zoneMap struct{ zones.Map }

// A zone has both its name and its ID.
type zone struct{ name, id string }

// unknownZone stands for a zone name or ID that nothing in the cluster reveals. No label can have this value.
const unknownZone = "?"

func isZoneKey(key string) bool {
	return key == corev1.LabelTopologyZone || key == awsv1.LabelTopologyZoneID
}

// counterpart returns the ID of a zone name or the name of a zone ID, if it is known.
func (z zoneMap) counterpart(key, value string) string {
	switch key {
	case corev1.LabelTopologyZone:
		return z.ID(value)
	case awsv1.LabelTopologyZoneID:
		return z.Name(value)
	}
	return ""
}

// mentioned returns the zones that requirements could be satisfied in. Those that are only implied are left out, so
// that "add a subnet somewhere" does not become part of every conflict.
func (z zoneMap) mentioned(requirements []*scheduling.Requirement) []zone {
	var zoneList []zone
	unknown := map[string][]string{}
	for _, r := range requirements {
		if !isZoneKey(r.Key) {
			continue
		}
		for _, value := range lo.Ternary(r.Operator() == corev1.NodeSelectorOpIn, r.Values(), nil) {
			switch other := z.counterpart(r.Key, value); {
			case other == "":
				unknown[r.Key] = append(unknown[r.Key], value)
			case r.Key == corev1.LabelTopologyZone:
				zoneList = append(zoneList, zone{value, other})
			default:
				zoneList = append(zoneList, zone{other, value})
			}
		}
	}
	if len(unknown) > 0 {
		// Any unknown name may belong to any unknown ID.
		for _, name := range sorted(slices.Concat(unknown[corev1.LabelTopologyZone], []string{unknownZone})) {
			for _, id := range sorted(slices.Concat(unknown[awsv1.LabelTopologyZoneID], []string{unknownZone})) {
				zoneList = append(zoneList, zone{name, id})
			}
		}
	}
	return lo.Uniq(zoneList)
}

// admitted returns the zones that satisfy every requirement.
func admitted(zoneList []zone, requirements []*scheduling.Requirement) []zone {
	merged := scheduling.NewRequirements(requirements...)
	return lo.Filter(zoneList, func(at zone, _ int) bool {
		return merged.Get(corev1.LabelTopologyZone).Has(at.name) && merged.Get(awsv1.LabelTopologyZoneID).Has(at.id)
	})
}

// couldBeNear reports whether a zone's name or ID is well formed, and in the same region as a real one.
func (p zone) couldBeNear(real zone) bool {
	region, _, _ := strings.Cut(real.id, "-")
	return (zones.IsName(p.name) && zones.Region(p.name) == zones.Region(real.name)) ||
		(zones.IsID(p.id) && strings.HasPrefix(p.id, region+"-"))
}

func subnetZones(class *awsv1.EC2NodeClass) []zone {
	return lo.Uniq(lo.Map(class.Status.Subnets, func(s awsv1.Subnet, _ int) zone { return zone{s.Zone, s.ZoneID} }))
}

func zoneNames(zoneList []zone) []string {
	return lo.Map(zoneList, func(p zone, _ int) string { return p.name })
}

func zoneIDs(zoneList []zone) []string {
	return lo.Map(zoneList, func(p zone, _ int) string { return p.id })
}

func in(key string, values ...string) *scheduling.Requirement {
	return scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, values...)
}

// onlyZones tells whether a conflict is about zones and nothing else.
func (f *finding) onlyZones() bool {
	return lo.EveryBy(f.conflict.except(kindVolume, kindSubnets), func(c *constraint) bool { return c.requirement != nil && isZoneKey(c.requirement.Key) })
}
