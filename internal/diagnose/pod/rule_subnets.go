package pod

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

const kindSubnets kind = "subnets"

var subnetsRule = rule{
	kind: kindSubnets, side: sideOffered, step: stepSubnets, cost: costOfWaiting, cause: ifBlamed(CauseZone),
	constraints: func(p *problem, _ context.Context) constraints {
		if p.addHypotheticalZones(); len(p.unreachable) == 0 {
			return nil
		}
		return constraints{p.subnetsConstraint()}
	},
}

var subnetID = regexp.MustCompile(`subnet-[0-9a-z]+`)

// addHypotheticalZones prepares the offerings that there would be with a subnet in every zone that the problem mentions.
func (p *problem) addHypotheticalZones() {
	mentions := slices.Concat(p.volumeNeeds, p.constraints.requirements())
	if slices.ContainsFunc(lo.Keys(p.domains), isZoneKey) {
		// Every zone with a node is a topology domain.
		mentions = append(mentions, in(corev1.LabelTopologyZone, lo.Keys(p.zones.Map)...))
	}
	if p.fail(checkZones(diagnose.Pod(p.pod), mentions)); p.err != nil {
		return
	}
	p.unreachable = lo.Without(p.zones.mentioned(mentions), subnetZones(p.pool.class)...)
	exclusions := lo.Filter(mentions, func(r *scheduling.Requirement, _ int) bool { return r.Operator() == corev1.NodeSelectorOpNotIn })
	if len(admitted(subnetZones(p.pool.class), exclusions)) == 0 {
		p.unreachable = lo.Uniq(append(p.unreachable, zone{unknownZone, unknownZone}))
	}
	p.hypothetical = map[string]cloudprovider.Offerings{}
	for capacityType, sample := range lo.OmitByKeys(p.catalog.samples, []string{karpv1.CapacityTypeReserved}) {
		for _, where := range p.unreachable {
			requirements := maps.Clone(sample.Requirements)
			requirements[corev1.LabelTopologyZone] = in(corev1.LabelTopologyZone, where.name)
			requirements[awsv1.LabelTopologyZoneID] = in(awsv1.LabelTopologyZoneID, where.id)
			p.hypothetical[capacityType] = append(p.hypothetical[capacityType], &cloudprovider.Offering{Requirements: requirements, Available: true})
		}
	}
}

func (p *problem) subnetsConstraint() *constraint {
	class := p.pool.class
	c := &constraint{object: p.pool.classObject(), field: "spec.subnetSelectorTerms",
		fact: subnetsFact{class.Name, zoneNames(subnetZones(class))}, impose: func(t *trial) { t.onlySubnets = true }}
	c.remedies = func(s *solution) []remedy {
		if broken, ok := brokenSubnetTerm(class); ok {
			return []remedy{broken}
		}
		wanted := admitted(p.unreachable, s.labels.Values())
		// A value that does not look like a zone's name or ID is a mistake, and no place for a subnet.
		plausible := lo.FilterMap(wanted, func(at zone, _ int) (string, bool) {
			return lo.Ternary(at.name != unknownZone, at.name, at.id), at.couldBeNear(subnetZones(class)[0])
		})
		if len(plausible) == 0 && !slices.Contains(wanted, zone{unknownZone, unknownZone}) {
			return nil
		}
		where := lo.CoalesceOrEmpty(text.Series(sorted(plausible), 2, "or"), "another zone")
		if _, narrowed := class.Annotations[apis.ZoneIDsAnnotation]; narrowed {
			where += ", and allow that zone in its " + apis.ZoneIDsAnnotation + " annotation"
		}
		return []remedy{{text: fmt.Sprintf("Give EC2NodeClass %s a subnet in %s.", class.Name, where), unrehearsable: turnsOnAWS}}
	}
	return c
}

// brokenSubnetTerm finds a term that names a subnet and matches none. The zone of that subnet cannot be known.
func brokenSubnetTerm(class *awsv1.EC2NodeClass) (remedy, bool) {
	for i, term := range class.Spec.SubnetSelectorTerms {
		ids := subnetID.FindAllString(term.ID, -1)
		if len(ids) == 0 || slices.ContainsFunc(class.Status.Subnets, func(s awsv1.Subnet) bool { return s.ID == term.ID }) {
			continue
		}
		r := remedy{likely: true, unrehearsable: "only AWS knows which subnet the term then selects"}
		advice := "check that it exists, and that the " + apis.ZoneIDsAnnotation + " annotation allows its zone"
		if _, narrowed := class.Annotations[apis.ZoneIDsAnnotation]; !narrowed {
			advice = "check that it exists in this account and region"
		}
		if ids[0] != term.ID {
			advice = strayText(term.ID, ids)
			r.class = func(class *awsv1.EC2NodeClass) {
				terms := lo.Map(ids, func(id string, _ int) awsv1.SubnetSelectorTerm { return awsv1.SubnetSelectorTerm{ID: id} })
				class.Spec.SubnetSelectorTerms = slices.Replace(class.Spec.SubnetSelectorTerms, i, i+1, terms...)
			}
		}
		r.text = fmt.Sprintf("The class's subnetSelectorTerms[%d], %s, matches nothing: %s.", i, text.Quote(term.ID), advice)
		return r, true
	}
	return remedy{}, false
}

func strayText(written string, ids []string) string {
	switch {
	case len(ids) > 1:
		return "give each ID a term of its own"
	case strings.TrimLeft(written, " ") == ids[0]:
		return "remove the leading space"
	case strings.TrimRight(written, " ") == ids[0]:
		return "remove the trailing space"
	}
	return "write only " + ids[0]
}

type subnetsFact struct {
	class string
	zones []string
}

func (f subnetsFact) statement(z zoneMap) string {
	return fmt.Sprintf("EC2NodeClass %s has subnets only in %s", f.class, z.values(corev1.LabelTopologyZone, f.zones, "and"))
}
