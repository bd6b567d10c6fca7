package check

import (
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/zones"
)

const (
	ZoneValue         Code = "ZoneValue"
	ZoneWithoutSubnet Code = "ZoneWithoutSubnet"
	ZoneConflict      Code = "ZoneConflict"
)

var zoneRule = rule{pool: checkZones, docs: docs{
	ZoneValue:         "A zone name is given as an ID, or an ID as a name",
	ZoneWithoutSubnet: "A pool allows a zone where its class has no subnet",
	ZoneConflict:      "A pool's zone and zone ID requirements leave no zone",
}}

// zoneKey is one of the two labels that name a zone.
type zoneKey struct {
	label, noun, example string
	// fits says whether a value has the form that this label's values have.
	fits func(string) bool
	of   func(awsv1.Subnet) string
}

var (
	byName = zoneKey{
		corev1.LabelTopologyZone, "a zone name", "us-east-1a",
		zones.IsName, func(s awsv1.Subnet) string { return s.Zone },
	}
	byID = zoneKey{
		awsv1.LabelTopologyZoneID, "a zone ID", "use1-az1",
		zones.IsID, func(s awsv1.Subnet) string { return s.ZoneID },
	}
)

func (k zoneKey) find(subnets []awsv1.Subnet, value string) (awsv1.Subnet, bool) {
	return lo.Find(subnets, func(s awsv1.Subnet) bool { return k.of(s) == value })
}

// currentSubnets returns nothing unless the class's status answers its present spec.
func currentSubnets(class *awsv1.EC2NodeClass) []awsv1.Subnet {
	if class == nil || currentCondition(class, awsv1.ConditionTypeSubnetsReady) == nil {
		return nil
	}
	return class.Status.Subnets
}

func checkZones(p *poolPass) []Finding {
	subnets := currentSubnets(p.facts.Class)
	findings := zoneProblems(p.constraints, p.facts.Class, subnets)
	p.zonesVerified = len(subnets) > 0 && len(findings) == 0
	return findings
}

func zoneProblems(constraints []constraint, class *awsv1.EC2NodeClass, subnets []awsv1.Subnet) []Finding {
	var findings []Finding
	merged := merge(constraints)
	for _, keys := range [][2]zoneKey{{byName, byID}, {byID, byName}} {
		key, other := keys[0], keys[1]
		for _, c := range withKeys(constraints, key.label) {
			var unreachable []string
			for _, value := range lo.Uniq(c.Values) {
				switch _, reachable := key.find(subnets, value); {
				case reachable:
				case !key.fits(value):
					findings = append(findings, wrongZoneValue(c, value, key, other, subnets))
				case len(subnets) > 0 && c.Operator == corev1.NodeSelectorOpIn && merged.Get(key.label).Has(value):
					unreachable = append(unreachable, value)
				}
			}
			if len(unreachable) > 0 {
				findings = append(findings, zoneWithoutSubnet(c, unreachable, class))
			}
		}
	}
	if len(findings) == 0 && len(subnets) > 0 {
		return zoneConflict(withKeys(constraints, byName.label, byID.label), class)
	}
	if len(findings) == 0 && class != nil {
		return outsideAnnotation(withKeys(constraints, byID.label), class)
	}
	return findings
}

// outsideAnnotation judges a pool's AZ IDs with no subnets known, from the only IDs that its class may have.
func outsideAnnotation(constraints []constraint, class *awsv1.EC2NodeClass) []Finding {
	kept := apis.SplitZoneIDs(class.Annotations[apis.ZoneIDsAnnotation])
	if len(kept) == 0 || !lo.EveryBy(kept, zones.IsID) {
		return nil
	}
	allowed := merge(constraints).Get(byID.label)
	return lo.FilterMap(constraints, func(c constraint, _ int) (Finding, bool) {
		outside := lo.Filter(lo.Without(c.Values, kept...), func(id string, _ int) bool { return allowed.Has(id) })
		return Finding{
			Severity: Error, Code: ZoneWithoutSubnet, Field: c.field,
			Problem: fmt.Sprintf("%s allows %s, where EC2NodeClass %s has no subnet: its %s annotation keeps only %s.",
				c.field, list(outside), class.Name, apis.ZoneIDsAnnotation, list(kept)),
			Fix:   "Take the zone out of the NodePool, or add it to the annotation.",
			Patch: c.patchValues(lo.Without(c.Values, outside...)),
		}, c.Operator == corev1.NodeSelectorOpIn && len(outside) > 0
	})
}

func withKeys(constraints []constraint, keys ...string) []constraint {
	return lo.Filter(constraints, func(c constraint, _ int) bool { return slices.Contains(keys, c.parsed.Key) })
}

func wrongZoneValue(c constraint, value string, key, other zoneKey, subnets []awsv1.Subnet) Finding {
	finding := Finding{
		Severity: Error, Code: ZoneValue, Field: c.field,
		Problem: fmt.Sprintf("%s gives %s for %s, which is not %s.", c.field, text.Quote(value), c.Key, key.noun),
		Fix:     fmt.Sprintf("Write %s, such as %s.", key.noun, key.example),
	}
	if other.fits(value) {
		finding.Problem = fmt.Sprintf("%s gives %s for %s, which is %s and not %s.", c.field, text.Quote(value), c.Key, other.noun, key.noun)
		finding.Fix = fmt.Sprintf("Write %s, such as %s, or use the key %s.", key.noun, key.example, other.label)
		if subnet, ok := other.find(subnets, value); ok {
			finding.Fix = fmt.Sprintf("Write %s, or use the key %s.", key.of(subnet), other.label)
			finding.Patch = c.patchValues(lo.Map(c.Values, func(value string, _ int) string {
				subnet, _ := other.find(subnets, value)
				return lo.CoalesceOrEmpty(key.of(subnet), value)
			}))
		}
	}
	return finding
}

func zoneWithoutSubnet(c constraint, values []string, class *awsv1.EC2NodeClass) Finding {
	where := "spec.subnetSelectorTerms"
	if class.Annotations[apis.ZoneIDsAnnotation] != "" {
		where += " and its " + apis.ZoneIDsAnnotation + " annotation"
	}
	return Finding{
		Severity: Error, Code: ZoneWithoutSubnet, Field: c.field,
		Problem: fmt.Sprintf("%s allows %s, where EC2NodeClass %s has no subnet: its subnets are in %s. No node can launch there, and a hard topology spread can stall on it.",
			c.field, list(values), class.Name, describeZones(class.Status.Subnets)),
		Fix:   fmt.Sprintf("Take the zone out of the NodePool, or select a subnet there with the class's %s.", where),
		Patch: c.patchValues(lo.Without(c.Values, values...)),
	}
}

func zoneConflict(constraints []constraint, class *awsv1.EC2NodeClass) []Finding {
	conflict := smallestConflict(constraints, func(subset []constraint) bool {
		merged := merge(subset)
		return slices.ContainsFunc(class.Status.Subnets, func(s awsv1.Subnet) bool {
			return merged.Get(byName.label).Has(s.Zone) && merged.Get(byID.label).Has(s.ZoneID)
		})
	})
	if len(conflict) == 0 {
		return nil
	}
	return []Finding{{
		Severity: Error, Code: ZoneConflict, Field: conflict[0].field,
		Problem: fmt.Sprintf("No zone satisfies %s. EC2NodeClass %s has subnets in %s.", describeConstraints(conflict), class.Name, describeZones(class.Status.Subnets)),
		Fix:     "Make them admit one of those zones. Names map to IDs differently in each account, so it is safest to use only one of the two keys.",
	}}
}

func describeZones(subnets []awsv1.Subnet) string {
	names := lo.Uniq(lo.Map(subnets, func(s awsv1.Subnet, _ int) string { return s.Zone + " (" + s.ZoneID + ")" }))
	slices.Sort(names)
	return list(names)
}
