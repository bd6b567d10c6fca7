package explain

import (
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// zones maps the zone names that subnets and nodes reveal to their IDs.
type zones map[string]string

// A place is a zone by both its name and its ID.
type place struct{ name, id string }

// elsewhere stands for a zone name or ID that nothing in the cluster reveals. No label can have this value.
const elsewhere = "?"

var (
	regionOfZone = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-[0-9]+`)
	zoneName     = regexp.MustCompile(regionOfZone.String() + `[-a-z0-9]*[a-z0-9]$`)
	zoneID       = regexp.MustCompile(`^[a-z0-9-]+-(az|wlz)[0-9]+$`)
)

func isZoneKey(key string) bool {
	return key == corev1.LabelTopologyZone || key == awsv1.LabelTopologyZoneID
}

func (z zones) learn(name, id string) {
	if name != "" && id != "" {
		z[name] = id
	}
}

// counterpart returns the ID of a zone name or the name of a zone ID, if it is known.
func (z zones) counterpart(key, value string) string {
	switch key {
	case corev1.LabelTopologyZone:
		return z[value]
	case awsv1.LabelTopologyZoneID:
		name, _ := lo.FindKey(z, value)
		return name
	}
	return ""
}

// mentioned returns the places that requirements could be satisfied in. Those that are only implied are left out, so
// that "add a subnet somewhere" does not become part of every conflict.
func (z zones) mentioned(requirements []*scheduling.Requirement) []place {
	var places []place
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
				places = append(places, place{value, other})
			default:
				places = append(places, place{other, value})
			}
		}
	}
	if len(unknown) > 0 {
		// Any unknown name may belong to any unknown ID.
		for _, name := range sorted(slices.Concat(unknown[corev1.LabelTopologyZone], []string{elsewhere})) {
			for _, id := range sorted(slices.Concat(unknown[awsv1.LabelTopologyZoneID], []string{elsewhere})) {
				places = append(places, place{name, id})
			}
		}
	}
	return lo.Uniq(places)
}

// admitted returns the places that satisfy every requirement.
func admitted(places []place, requirements []*scheduling.Requirement) []place {
	merged := scheduling.NewRequirements(requirements...)
	return lo.Filter(places, func(at place, _ int) bool {
		return merged.Get(corev1.LabelTopologyZone).Has(at.name) && merged.Get(awsv1.LabelTopologyZoneID).Has(at.id)
	})
}

// couldBeNear reports whether a place's name or ID is well formed, and in the same region as a real one.
func (p place) couldBeNear(real place) bool {
	region, _, _ := strings.Cut(real.id, "-")
	return (zoneName.MatchString(p.name) && strings.HasPrefix(p.name, regionOfZone.FindString(real.name))) ||
		(zoneID.MatchString(p.id) && strings.HasPrefix(p.id, region+"-"))
}

func subnetPlaces(class *awsv1.EC2NodeClass) []place {
	return lo.Uniq(lo.Map(class.Status.Subnets, func(s awsv1.Subnet, _ int) place { return place{s.Zone, s.ZoneID} }))
}

func placeNames(places []place) []string {
	return lo.Map(places, func(p place, _ int) string { return p.name })
}

func placeIDs(places []place) []string {
	return lo.Map(places, func(p place, _ int) string { return p.id })
}

func in(key string, values ...string) *scheduling.Requirement {
	return scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, values...)
}
