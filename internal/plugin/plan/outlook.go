package plan

import (
	"maps"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/zones"
)

// An outlook is what is known of a class's status after the change. EC2 decides that, and the plugin cannot ask it.
type outlook struct {
	// before is nil for a new class.
	before, after *awsv1.EC2NodeClass

	subnets, groups, reservations selection
	// selected is subnets before plumbline/zone-ids narrows them.
	selected selection
	// zoneIDsProblem is set if the controller would reject that annotation.
	zoneIDsProblem error
	// images is the status of a live class that has the same terms, if imagesKnown.
	images      []awsv1.AMI
	imagesKnown bool
}

func (s *scenario) outlookOf(after *awsv1.EC2NodeClass) *outlook {
	if known, ok := s.outlooks[after.Name]; ok {
		return known
	}
	o := &outlook{before: s.today.classes[after.Name], after: after}
	o.groups, o.reservations = s.selectionOf(groupSelector, o), s.selectionOf(reservationSelector, o)
	o.selected = s.selectionOf(subnetSelector, o)
	o.subnets = o.selected
	if value, narrows := narrowing(after, s.to.ZoneIDTopology); narrows {
		o.narrow(value, s.knownSubnets())
	}
	for _, twin := range append(lo.Compact([]*awsv1.EC2NodeClass{o.before}), s.settledClasses()...) {
		if !o.imagesKnown && sameImageTerms(twin, after) {
			o.images, o.imagesKnown = twin.Status.AMIs, true
		}
	}
	s.outlooks[after.Name] = o
	return o
}

func (s *scenario) selectionOf(sel selector, o *outlook) selection {
	ofSubnets := sel.field == subnetSelector.field
	if o.before != nil && equivalent(sel.terms(o.before), sel.terms(o.after)) && (!ofSubnets || !s.mayWiden(o)) {
		return exactly(sel.found(o.before))
	}
	selected := resolve(sel.terms(o.after), lo.Map(s.settledClasses(), func(class *awsv1.EC2NodeClass, _ int) sighting {
		_, narrowed := narrowing(class, s.from.ZoneIDTopology)
		return sighting{terms: sel.terms(class), found: sel.found(class), partial: ofSubnets && narrowed}
	}))
	// A class that is not settled bounds nothing, but what its status lists may be selected again.
	if selected.open && o.before != nil {
		selected.maybe = selected.maybe.Union(sets.KeySet(sel.found(o.before))).Difference(selected.sure)
	}
	return selected
}

// mayWiden tells whether subnets that plumbline/zone-ids keeps out of the class's status today may come back.
func (s *scenario) mayWiden(o *outlook) bool {
	before, narrowed := narrowing(o.before, s.from.ZoneIDTopology)
	after, narrows := narrowing(o.after, s.to.ZoneIDTopology)
	return narrowed && (!narrows || !lo.ElementsMatch(apis.SplitZoneIDs(before), apis.SplitZoneIDs(after)))
}

func narrowing(class *awsv1.EC2NodeClass, honoured bool) (value string, narrows bool) {
	value, annotated := class.Annotations[apis.ZoneIDsAnnotation]
	return value, annotated && honoured
}

// narrow follows the subnet provider. That rejects the annotation if it names a zone with no selected subnet, and then
// keeps to the zones that the class had.
func (o *outlook) narrow(value string, known map[string]awsv1.Subnet) {
	zonesOf := func(ids sets.Set[string]) zones.Map {
		return zones.OfClass(&awsv1.EC2NodeClass{Status: awsv1.EC2NodeClassStatus{Subnets: lo.Values(lo.PickByKeys(known, ids.UnsortedList()))}})
	}
	named, had := apis.SplitZoneIDs(value), lo.Values(zones.OfClass(lo.CoalesceOrEmpty(o.before, &awsv1.EC2NodeClass{})))
	_, unsure := apis.ParseZoneIDs(value, zonesOf(o.selected.sure))
	_, problem := apis.ParseZoneIDs(value, zonesOf(o.selected.possible()))
	unseen := o.selected.open || !sets.KeySet(known).IsSuperset(o.selected.sure)

	sure, possible := lo.Intersect(named, had), lo.Union(named, had)
	switch {
	case unsure == nil:
		sure, possible = named, named
	case problem != nil && (!unseen || len(named) == 0 || !lo.EveryBy(named, zones.IsID)):
		sure, possible, o.zoneIDsProblem = had, had, problem
	}
	o.subnets = selection{sure: sets.New[string](), maybe: sets.New[string](), open: o.selected.open}
	for id := range o.selected.possible() {
		switch subnet, seen := known[id]; {
		case o.selected.sure.Has(id) && slices.Contains(sure, subnet.ZoneID):
			o.subnets.sure.Insert(id)
		case !seen || slices.Contains(possible, subnet.ZoneID):
			o.subnets.maybe.Insert(id)
		}
	}
}

// knownSubnets are those in any live class's status, by ID.
func (f *fleet) knownSubnets() map[string]awsv1.Subnet {
	known := map[string]awsv1.Subnet{}
	for _, class := range f.today.classes {
		maps.Copy(known, lo.KeyBy(class.Status.Subnets, func(subnet awsv1.Subnet) string { return subnet.ID }))
	}
	return known
}

// settledClasses are the live classes whose status answers their terms, in order of name.
func (f *fleet) settledClasses() []*awsv1.EC2NodeClass {
	return lo.FilterMap(slices.Sorted(maps.Keys(f.today.classes)), func(name string, _ int) (*awsv1.EC2NodeClass, bool) {
		class := f.today.classes[name]
		resolved := len(class.Status.Subnets) > 0 && len(class.Status.SecurityGroups) > 0 && len(class.Status.AMIs) > 0
		return class, resolved && class.DeletionTimestamp.IsZero() && !lagging(class)
	})
}

// lagging tells whether the class's status is from before its last edit.
func lagging(class *awsv1.EC2NodeClass) bool {
	resolving := []string{awsv1.ConditionTypeSubnetsReady, awsv1.ConditionTypeSecurityGroupsReady, awsv1.ConditionTypeAMIsReady}
	return slices.ContainsFunc(class.Status.Conditions, func(c status.Condition) bool {
		return slices.Contains(resolving, c.Type) && c.ObservedGeneration != 0 && c.ObservedGeneration < class.Generation
	})
}
