package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

const zoneIDsField = "metadata.annotations." + apis.ZoneIDsAnnotation

// classReasons asks the oracle twice: with what EC2 could answer at best for this claim, and at worst.
// A cause in both is sure, and one in the worst case alone is Unknown.
func (q *inquiry) classReasons(ctx context.Context, pool *karpv1.NodePool) []Reason {
	class := q.ownClass(q.after, pool)
	if class == nil || q.today.classes[class.Name] == nil || !apis.Holds(q.claim, karpv1.ConditionTypeLaunched) {
		return nil
	}
	o := q.outlookOf(class)
	images := q.imagesFor(o, q.claim)
	best, worst := q.extremes(o, images)
	// The pool's causes have been found.
	bare := &karpv1.NodePool{Spec: karpv1.NodePoolSpec{Template: karpv1.NodeClaimTemplate{Spec: karpv1.NodeClaimTemplateSpec{NodeClassRef: q.claim.Spec.NodeClassRef}}}}
	best.Pool, worst.Pool = bare, bare
	sure, err := q.oracle.Causes(ctx, best)
	possible, _ := q.oracle.Causes(ctx, worst)

	var reasons []Reason
	causes := lo.Union(sure, possible)
	if doubt, doubted := q.kubeletDoubt(ctx); doubted {
		reasons, causes = []Reason{doubt}, lo.Without(causes, drift.Finding{Cause: drift.ClassHash})
	}
	if q.claim.Annotations[awsv1.AnnotationEC2NodeClassHash] == apis.WithheldHash && len(lo.FromPtr(q.classEdit).hashed) > 0 &&
		slices.Contains(q.drifted, drift.Finding{Cause: drift.ClassHash}) {
		doubt := q.unknown(q.class, "spec", "It was launched from an earlier version of the class. The snapshot does not tell whether this edit brings that back.")
		doubt.Already = true
		reasons, causes = append(reasons, doubt), lo.Without(causes, drift.Finding{Cause: drift.ClassHash})
	}
	for _, finding := range causes {
		if finding.Cause == drift.ClassHash {
			reasons = append(reasons, hashReasons(q.class, q.classEdit, finding, slices.Contains(q.drifted, finding))...)
			continue
		}
		reason := Reason{Object: q.class, Action: lo.Ternary(slices.Contains(sure, finding), Replace, Unknown),
			Cause: string(finding.Cause), Already: slices.Contains(q.drifted, finding)}
		if (finding.Cause == drift.SecurityGroups || finding.Cause == drift.Subnet) && !reason.Already && q.machineHidden(finding.Cause) {
			reason.Action = Unknown
		}
		reason.Field, reason.Message = q.word(o, images, reason)
		reasons = append(reasons, reason)
	}
	if err != nil && q.classEdit.touches(subnetSelector.field, groupSelector.field, reservationSelector.field, imagesField, zoneIDsField) {
		reasons = append(reasons, q.unknown(q.class, "status", fmt.Sprintf("Karpenter could not compare it with the class: %v.", err)))
	}
	return reasons
}

// machineHidden tells whether the class's status is no guide to the instance's subnet or security groups, because
// Karpenter stopped at an earlier cause.
func (q *inquiry) machineHidden(cause cloudprovider.DriftReason) bool {
	recorded := drift.Recorded(q.claim)
	earlier := recorded != "" && recorded != cause && recorded != drift.Subnet && recorded != drift.Reservation
	return earlier && networkMayHaveChanged(q.today.classes[q.class.Name], q.claim.CreationTimestamp)
}

// extremes returns the class's status and the claim's machine as they would be at best, and at worst.
func (q *inquiry) extremes(o *outlook, images imageOutlook) (best, worst drift.Subject) {
	machine := drift.MachineOf(q.claim, o.before)
	best = drift.Subject{Class: new(*o.after), Claim: q.claim, Machine: machine}
	worst = drift.Subject{Class: new(*o.after), Claim: q.claim, Machine: machine}
	best.Class.Status.AMIs, worst.Class.Status.AMIs = images.best, images.worst

	reservations := func(ids sets.Set[string]) []awsv1.CapacityReservation {
		return lo.Map(ids.UnsortedList(), func(id string, _ int) awsv1.CapacityReservation { return awsv1.CapacityReservation{ID: id} })
	}
	best.Class.Status.CapacityReservations, worst.Class.Status.CapacityReservations = reservations(o.reservations.possible()), reservations(o.reservations.sure)
	if o.reservations.open {
		best.Class.Status.CapacityReservations = reservations(sets.New(q.claim.Labels[awsv1.LabelCapacityReservationID]))
	}
	q.placeInSubnets(o, &best, &worst)
	placeInGroups(o, &best, &worst)
	return best, worst
}

// anotherID is an ID that no machine has. It keeps a list in a status from being empty, which Karpenter would not judge.
const anotherID = "another"

func (q *inquiry) placeInSubnets(o *outlook, best, worst *drift.Subject) {
	atBest, atWorst := o.subnets.possible(), o.subnets.sure.Clone()
	if o.subnets.open {
		atBest.Insert(drift.Unseen)
	}
	if atBest.Len() > 0 {
		atWorst.Insert(anotherID)
	}
	candidates := drift.PossibleSubnets(q.claim, o.before)
	if len(candidates) == 0 {
		// It is in none of today's subnets, so it may be in any that the change adds in its zone.
		known := q.knownSubnets()
		candidates = append(lo.Filter(sets.List(atBest.Difference(sets.KeySet(subnetSelector.found(o.before)))), func(id string, _ int) bool {
			return known[id].Zone == "" || known[id].Zone == q.claim.Labels[corev1.LabelTopologyZone]
		}), drift.Unseen)
	}
	best.Machine.SubnetID = lo.FindOrElse(candidates, candidates[0], atBest.Has)
	worst.Machine.SubnetID = lo.FindOrElse(candidates, candidates[0], func(id string) bool { return !atWorst.Has(id) })
	subnet := func(id string, _ int) awsv1.Subnet { return awsv1.Subnet{ID: id} }
	best.Class.Status.Subnets, worst.Class.Status.Subnets = lo.Map(atBest.UnsortedList(), subnet), lo.Map(atWorst.UnsortedList(), subnet)
}

func placeInGroups(o *outlook, best, worst *drift.Subject) {
	attached := sets.New(best.Machine.SecurityGroupIDs...)
	atBest, atWorst := o.groups.sure.Union(o.groups.maybe.Intersection(attached)), o.groups.sure.Clone()
	settled := o.groups.maybe.Len() == 0 && !o.groups.open
	if !settled {
		atWorst.Insert(anotherID)
		if atBest.Len() == 0 {
			atBest.Insert(anotherID)
		}
	}
	// Its groups are not today's, so they may be the new ones.
	if attached.Has(drift.Unseen) && (!settled || !atBest.Equal(sets.KeySet(groupSelector.found(o.before)))) {
		best.Machine.SecurityGroupIDs = atBest.UnsortedList()
	}
	group := func(id string, _ int) awsv1.SecurityGroup { return awsv1.SecurityGroup{ID: id} }
	best.Class.Status.SecurityGroups, worst.Class.Status.SecurityGroups = lo.Map(atBest.UnsortedList(), group), lo.Map(atWorst.UnsortedList(), group)
}

// word gives the field and the message of a cause other than the hash.
func (q *inquiry) word(o *outlook, images imageOutlook, r Reason) (field, message string) {
	switch reservation := q.claim.Labels[awsv1.LabelCapacityReservationID]; {
	case r.Cause == string(drift.Image):
		return imagesField, images.why
	case r.Already && r.Action == Replace: // it holds today, so it is worded as `why node` words it
	case r.Cause == string(drift.Subnet):
		return q.wordSubnet(o, r)
	case r.Cause == string(drift.SecurityGroups):
		return groupSelector.field, wordGroups(o, r)
	case r.Cause == string(drift.Reservation) && r.Action == Replace:
		return reservationSelector.field, fmt.Sprintf("The class does not select the node's reservation, %s.", reservation)
	case r.Cause == string(drift.Reservation):
		return reservationSelector.field, fmt.Sprintf("Only EC2 knows whether the new %s match the node's reservation, %s.", reservationSelector.field, reservation)
	}
	said := nodecause.DriftReason(drift.Finding{Cause: cloudprovider.DriftReason(r.Cause)}, nil, o.before, q.claim)
	return cmp.Or(said.Field, "spec"), said.Message
}

func (q *inquiry) wordSubnet(o *outlook, r Reason) (field, message string) {
	zone, candidates := q.claim.Labels[corev1.LabelTopologyZone], drift.PossibleSubnets(q.claim, o.before)
	lost := lo.Reject(candidates, func(id string, _ int) bool { return o.subnets.possible().Has(id) })
	switch byAnnotation := len(candidates) > 0 && o.selected.sure.HasAll(candidates...); {
	case byAnnotation:
		place := fmt.Sprintf("%s leaves out %s (%s)", apis.ZoneIDsAnnotation, q.knownSubnets()[candidates[0]].ZoneID, zone)
		return zoneIDsField, place + lo.Ternary(r.Action == Replace, ".", ", and only EC2 knows whether the class has subnets in all the zones that it names. If not, it is rejected.")
	case len(candidates) == 0 && r.Action == Replace:
		message = fmt.Sprintf("Its subnet in %s is not among the class's.", zone)
	case len(candidates) == 0:
		message = fmt.Sprintf("Its subnet in %s is not among the class's today, and only EC2 knows whether it will be.", zone)
	case r.Action == Replace:
		message = fmt.Sprintf("The class loses %s in %s.", strings.Join(lost, " and "), zone)
	case len(lost) == len(candidates):
		message = fmt.Sprintf("The class loses %s in %s, and only EC2 knows which subnet the node is in.", strings.Join(lost, " and "), zone)
	case len(lost) > 0:
		message = fmt.Sprintf("The class loses %s, one of its %d subnets in %s, and only EC2 knows which of them the node is in.", strings.Join(lost, " and "), len(candidates), zone)
	default:
		message = fmt.Sprintf("Only EC2 knows whether the new %s match the node's subnet.", subnetSelector.field)
	}
	return subnetSelector.field, message
}

func wordGroups(o *outlook, r Reason) string {
	switch {
	case r.Already:
		return "Its security groups are not the class's today, and only EC2 knows whether they will be."
	case r.Action == Unknown && o.groups.maybe.Len() == 0 && !o.groups.open:
		return "The class's security groups change, and only EC2 knows which the node has."
	case r.Action == Unknown:
		return fmt.Sprintf("Only EC2 knows which security groups the new %s match. Any difference replaces the node.", groupSelector.field)
	}
	had := sets.KeySet(groupSelector.found(o.before))
	var parts []string
	if lost := had.Difference(o.groups.possible()); lost.Len() > 0 {
		parts = append(parts, "lose "+strings.Join(sets.List(lost), ", "))
	}
	if gained := o.groups.sure.Difference(had); gained.Len() > 0 {
		parts = append(parts, "gain "+strings.Join(sets.List(gained), ", "))
	}
	return fmt.Sprintf("The class's security groups %s, and Karpenter does not change an instance's.", strings.Join(parts, " and "))
}

func (q *inquiry) classDoubts(ctx context.Context, pool *karpv1.NodePool) []Reason {
	before, after := q.today.classes[q.class.Name], q.after.classes[q.class.Name]
	switch {
	case apis.ClassName(pool) != q.class.Name:
		return []Reason{q.unknown(q.pool, "spec.template.spec.nodeClassRef", "The pool names another class than the NodeClaim, whose hash Karpenter does not compare.")}
	case after == nil:
		return nil
	case before == nil:
		return []Reason{q.unknown(q.class, "spec", "The class that the node was launched from is gone, so there is nothing to compare the new one with.")}
	}
	doubts := q.hashDoubts(q.classEdit, before.Annotations, after.Annotations,
		awsv1.AnnotationEC2NodeClassHash, awsv1.AnnotationEC2NodeClassHashVersion, line.From(ctx).ClassHashVersion)
	if lagging(before) {
		doubts = append(doubts, q.unknown(q.class, "status.conditions", "Karpenter has not resolved the class since its last edit. Plan again once it has."))
	}
	_, narrows := narrowing(after, q.to.ZoneIDTopology && !q.from.ZoneIDTopology)
	if !apis.Holds(q.claim, karpv1.ConditionTypeLaunched) && (narrows || q.classEdit.touches("spec", zoneIDsField)) {
		doubts = append(doubts, q.unknown(q.class, "spec", "It has not been launched yet, and drifts if its launch comes before the change."))
	}
	return doubts
}
