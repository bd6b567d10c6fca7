package plan

import (
	"maps"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A term selects subnets, security groups or reservations. Exactly one of its fields is set.
type term struct {
	id string
	// name is a security group's. Groups in different VPCs can share one.
	name string
	// filters must all hold, and only EC2 knows of what.
	filters map[string]string
}

// covers tells whether t selects all that other does, whatever the account holds.
func (t term) covers(other term) bool {
	if t.filters == nil || other.filters == nil {
		return t.filters == nil && other.filters == nil && t.id == other.id && t.name == other.name
	}
	return lo.EveryBy(lo.Keys(t.filters), func(key string) bool {
		value, present := other.filters[key]
		return present && (value == t.filters[key] || t.filters[key] == "*")
	})
}

func coveredBy(terms []term, t term) bool {
	return slices.ContainsFunc(terms, func(wider term) bool { return wider.covers(t) })
}

func equivalent(a, b []term) bool {
	return lo.EveryBy(a, func(t term) bool { return coveredBy(b, t) }) && lo.EveryBy(b, func(t term) bool { return coveredBy(a, t) })
}

// newTerm reports false for a term that selects nothing. As in upstream, an ID wins over a name, and a name over tags.
func newTerm(id, name string, tags map[string]string) (term, bool) {
	switch {
	case strings.ContainsAny(id, "*?"):
		return term{filters: map[string]string{"id": id}}, true
	case id != "":
		// EC2 does not trim it.
		return term{id: id}, id == strings.TrimSpace(id)
	case strings.ContainsAny(name, "*?"):
		return term{filters: map[string]string{"name": name}}, true
	case name != "":
		return term{name: name}, true
	}
	return term{filters: lo.MapKeys(tags, func(_, key string) string { return "tag:" + key })}, len(tags) > 0
}

// A selector is one of a class's lists of terms, with the part of its status that they resolve to.
type selector struct {
	field string
	terms func(*awsv1.EC2NodeClass) []term
	// found has the names of what the status lists, by ID.
	found func(*awsv1.EC2NodeClass) map[string]string
}

var (
	subnetSelector = selector{"spec.subnetSelectorTerms",
		func(class *awsv1.EC2NodeClass) []term {
			return lo.FilterMap(class.Spec.SubnetSelectorTerms, func(t awsv1.SubnetSelectorTerm, _ int) (term, bool) { return newTerm(t.ID, "", t.Tags) })
		},
		func(class *awsv1.EC2NodeClass) map[string]string {
			return lo.SliceToMap(class.Status.Subnets, func(s awsv1.Subnet) (string, string) { return s.ID, "" })
		}}
	groupSelector = selector{"spec.securityGroupSelectorTerms",
		func(class *awsv1.EC2NodeClass) []term {
			return lo.FilterMap(class.Spec.SecurityGroupSelectorTerms, func(t awsv1.SecurityGroupSelectorTerm, _ int) (term, bool) {
				return newTerm(t.ID, t.Name, t.Tags)
			})
		},
		func(class *awsv1.EC2NodeClass) map[string]string {
			return lo.SliceToMap(class.Status.SecurityGroups, func(g awsv1.SecurityGroup) (string, string) { return g.ID, g.Name })
		}}
	reservationSelector = selector{"spec.capacityReservationSelectorTerms",
		func(class *awsv1.EC2NodeClass) []term {
			return lo.FilterMap(class.Spec.CapacityReservationSelectorTerms, func(t awsv1.CapacityReservationSelectorTerm, _ int) (term, bool) {
				converted, selects := newTerm(t.ID, "", t.Tags)
				if t.ID == "" {
					maps.Copy(converted.filters, lo.OmitByValues(map[string]string{"owner": t.OwnerID, "criteria": t.InstanceMatchCriteria}, []string{""}))
				}
				return converted, selects || t.InstanceMatchCriteria != ""
			})
		},
		func(class *awsv1.EC2NodeClass) map[string]string {
			return lo.SliceToMap(class.Status.CapacityReservations, func(r awsv1.CapacityReservation) (string, string) { return r.ID, "" })
		}}
)

// A sighting is what EC2 answered for one live class's terms.
type sighting struct {
	terms []term
	found map[string]string
	// partial is set if the terms select more than was found, because plumbline/zone-ids may have left some out.
	partial bool
}

// A selection is what is known of the IDs that some terms select.
type selection struct {
	sure, maybe sets.Set[string]
	// open is set if they may also select what no class's status shows.
	open bool
}

func exactly(found map[string]string) selection {
	return selection{sure: sets.KeySet(found), maybe: sets.New[string]()}
}

func (s selection) possible() sets.Set[string] { return s.sure.Union(s.maybe) }

// resolve bounds what terms select by what the live classes' terms did. An ID that no class has tried is taken to exist.
func resolve(terms []term, sightings []sighting) selection {
	s := exactly(nil)
	names := map[string]string{}
	for _, seen := range sightings {
		maps.Copy(names, seen.found)
		s.sure.Insert(seen.surelySelectedBy(terms)...)
	}
	for _, t := range terms {
		bound, bounded := upperBound(t, sightings)
		switch {
		case t.id != "" && (!bounded || bound.Has(t.id)):
			s.sure.Insert(t.id)
		case t.name != "":
			s.sure.Insert(lo.Keys(lo.PickByValues(names, []string{t.name}))...)
			s.open = s.open || !bounded
		case t.id == "":
			s.maybe, s.open = s.maybe.Union(lo.Ternary(bounded, bound, sets.KeySet(names))), s.open || !bounded
		}
	}
	s.maybe = s.maybe.Difference(s.sure)
	return s
}

// surelySelectedBy returns what only the sighting's filters can have found, if terms cover all of those.
func (seen sighting) surelySelectedBy(terms []term) []string {
	if slices.ContainsFunc(seen.terms, func(t term) bool { return t.filters != nil && !coveredBy(terms, t) }) {
		return nil
	}
	return lo.Keys(lo.OmitBy(seen.found, func(id, name string) bool {
		return slices.ContainsFunc(seen.terms, func(t term) bool { return t.id == id || (t.name != "" && t.name == name) })
	}))
}

// upperBound returns all that t can select, if some live class has a term that covers it.
func upperBound(t term, sightings []sighting) (bound sets.Set[string], bounded bool) {
	for _, seen := range sightings {
		if !seen.partial && coveredBy(seen.terms, t) {
			bound, bounded = lo.Ternary(bounded, bound.Intersection(sets.KeySet(seen.found)), sets.KeySet(seen.found)), true
		}
	}
	return bound, bounded
}
