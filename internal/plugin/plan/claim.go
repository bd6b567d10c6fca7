package plan

import (
	"context"
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
)

// An inquiry is the work on one claim in one scenario.
type inquiry struct {
	*scenario
	claim *karpv1.NodeClaim
	// pool and class name the claim's own. Their edits are nil if they are not changed.
	pool, class         diagnose.Object
	poolEdit, classEdit *edit
	// drifted has the causes of its drift before the change.
	drifted []drift.Finding
	// unjudged is set if Karpenter stops at an error today, so that its mark on the claim may be out of date.
	unjudged bool
}

func (s *scenario) reasonsFor(ctx context.Context, claim *karpv1.NodeClaim) ([]Reason, error) {
	q := &inquiry{scenario: s, claim: claim, pool: diagnose.Pool(apis.PoolName(claim)), class: diagnose.Class(apis.ClassNamedBy(claim.Spec.NodeClassRef))}
	q.poolEdit, q.classEdit = s.edits[q.pool], s.edits[q.class]
	if reasons := q.deletion(); len(reasons) > 0 {
		return reasons, nil
	}
	for _, object := range []diagnose.Object{q.pool, q.class} {
		if err := s.unusable[object]; err != nil {
			return []Reason{{Object: object, Field: "spec", Action: Unknown, Already: s.edits[object] == nil, Message: err.Error() + "."}}, nil
		}
	}
	pool := s.after.pools[q.pool.Name]
	switch {
	case pool == nil:
		return nil, nil // A claim with no pool never drifts.
	case q.class.Name == "" && q.poolEdit.touches("spec"):
		return []Reason{q.unknown(q.pool, "spec.template.spec.nodeClassRef", "The pool does not use an EC2NodeClass, so another controller manages it.")}, nil
	case q.class.Name == "":
		return nil, nil
	}
	if before := s.today.pools[q.pool.Name]; before != nil && apis.Holds(claim, karpv1.ConditionTypeLaunched) {
		var err error
		q.drifted, err = s.oracle.Today(ctx, before, q.ownClass(s.today, before), claim)
		q.unjudged = err != nil
		q.noteAge(before)
	}
	reasons, err := q.poolReasons(ctx, pool)
	if err != nil {
		return nil, err
	}
	reasons = slices.Concat(reasons, q.classReasons(ctx, pool), q.recordedDrift())
	if !slices.ContainsFunc(reasons, func(r Reason) bool { return r.Action == Replace }) {
		reasons = slices.Concat(reasons, q.poolDoubts(), q.classDoubts(ctx, pool), q.undoneDrift(reasons))
	}
	return append(reasons, q.ownerDoubts(q.pool, q.class)...), nil
}

// ownClass returns nil if the pool has moved on to another class. Its hash says so, and to compare would add only noise.
func (q *inquiry) ownClass(c configuration, pool *karpv1.NodePool) *awsv1.EC2NodeClass {
	return lo.Ternary(apis.ClassName(pool) == q.class.Name, c.classOf(pool), nil)
}

func (q *inquiry) unknown(object diagnose.Object, field, message string) Reason {
	return Reason{Object: object, Field: field, Action: Unknown, Message: message}
}

func (q *inquiry) deletion() []Reason {
	claim, node := diagnose.Claim(q.claim.Name), diagnose.Node(q.claim.Status.NodeName)
	if !q.claim.DeletionTimestamp.IsZero() {
		return []Reason{{Object: claim, Field: "metadata.deletionTimestamp", Action: Delete, Already: true, Message: "It is being deleted."}}
	}
	for _, object := range []diagnose.Object{claim, node} {
		if q.edits[object].deletes() {
			return []Reason{{Object: object, Field: "metadata.name", Action: Delete, Message: "A deletion by hand waits for no disruption budget."}}
		}
	}
	pool := q.today.pools[q.pool.Name]
	if pool == nil || (!q.poolEdit.deletes() && pool.DeletionTimestamp.IsZero()) {
		return nil
	}
	if !slices.ContainsFunc(q.claim.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return owner.Kind == diagnose.KindPool && owner.Name == pool.Name
	}) {
		return []Reason{{Object: q.pool, Field: "metadata.name", Action: Keep, Message: "The pool does not own the NodeClaim, so it stays, and Karpenter never disrupts it again."}}
	}
	return []Reason{{Object: q.pool, Field: "metadata.name", Action: Delete, Already: !pool.DeletionTimestamp.IsZero(),
		Message: "Deleting a pool deletes all its nodes at once, whatever its budgets say."}}
}

// recordedDrift trusts Karpenter where it has found a cause that the oracle cannot, such as a type that EC2 has retired.
func (q *inquiry) recordedDrift() []Reason {
	cause := drift.Recorded(q.claim)
	if cause == "" || slices.ContainsFunc(q.drifted, func(f drift.Finding) bool { return f.Cause == cause }) {
		return nil
	}
	// A reservation that the class no longer selects is also an offering that it no longer has.
	mayReturn := cause == disruption.InstanceTypeNotFound && lo.HasKey(q.claim.Labels, awsv1.LabelCapacityReservationID) && q.classEdit.touches(reservationSelector.field)
	mayReturn = mayReturn || (q.unjudged && q.classEdit.touches("spec", zoneIDsField))
	return []Reason{{Object: diagnose.Claim(q.claim.Name), Field: "status.conditions", Action: lo.Ternary(mayReturn, Unknown, Replace), Cause: string(cause), Already: true,
		Message: fmt.Sprintf("Karpenter has marked it as drifted: %s.", cause)}}
}

// undoneDrift speaks of a claim that is marked today, and for which no sure cause is left. Karpenter records only the
// first cause, and nothing in the cluster shows an instance's subnet or security groups, so those may lie behind it.
func (q *inquiry) undoneDrift(reasons []Reason) []Reason {
	cause, class := drift.Recorded(q.claim), q.today.classes[q.class.Name]
	if cause == "" || slices.ContainsFunc(reasons, func(r Reason) bool {
		return (r.Cause == string(cause) || r.Field == kubeletField) && r.Action == Unknown
	}) {
		return nil
	}
	reason := Reason{Object: q.class, Field: "spec", Action: Keep, Message: fmt.Sprintf("It has drifted (%s), and this change undoes that.", cause)}
	if cause == drift.PoolHash || cause == drift.Requirements || cause == drift.MaxAge {
		reason.Object = q.pool
	}
	// Age is the last cause to be looked for, so it hides no other.
	if class != nil && cause != drift.MaxAge && networkMayHaveChanged(class, q.claim.CreationTimestamp) {
		reason.Action, reason.Already = Unknown, true
		reason.Message += " It stays unless the class's subnets or security groups have also changed since its launch: Karpenter records only the first cause."
	}
	return []Reason{reason}
}

func networkMayHaveChanged(class *awsv1.EC2NodeClass, since metav1.Time) bool {
	writers := lo.Filter(class.ManagedFields, func(entry metav1.ManagedFieldsEntry, _ int) bool {
		return apis.Owns(entry, "spec", "subnetSelectorTerms") || apis.Owns(entry, "spec", "securityGroupSelectorTerms")
	})
	return class.Generation > 1 && (len(writers) == 0 ||
		slices.ContainsFunc(writers, func(entry metav1.ManagedFieldsEntry) bool { return entry.Time == nil || !entry.Time.Before(&since) }))
}

// hashDoubts are what keeps an object's hash from being foretold. today and after are its annotations.
func (q *inquiry) hashDoubts(e *edit, today, after map[string]string, hashKey, versionKey, version string) []Reason {
	if e == nil || e.deletes() {
		return nil
	}
	var doubts []Reason
	if running, hashed := today[versionKey]; hashed && running != version && e.touches("spec") {
		doubts = append(doubts, q.unknown(e.Object, "spec", fmt.Sprintf(
			"The running Karpenter hashes a %s by version %s, and this plugin by %s. Use a plugin that serves that Karpenter.", e.Kind, running, version)))
	}
	if written, ok := e.typed.GetAnnotations()[hashKey]; ok && written != today[hashKey] && written != after[hashKey] {
		doubts = append(doubts, q.unknown(e.Object, "metadata.annotations."+hashKey, fmt.Sprintf(
			"The manifest sets an old value of Karpenter's own annotation %s. Nodes count as drifted until Karpenter corrects it: remove it.", hashKey)))
	}
	return doubts
}

// hashReasons name the fields that move an object's hash. today is set if the claim's hash is out of date anyway.
func hashReasons(object diagnose.Object, e *edit, cause drift.Finding, today bool) []Reason {
	noun := lo.Ternary(object.Kind == diagnose.KindPool, "pool", "class")
	var reasons []Reason
	for _, change := range lo.FromPtr(e).hashed {
		reasons = append(reasons, Reason{Object: object, Field: change.Field(), Action: Replace, Cause: string(cause.Cause),
			Message: fmt.Sprintf("%s is part of the %s's hash.", section(change.Path), noun)})
	}
	if today || len(reasons) == 0 {
		reasons = append(reasons, Reason{Object: object, Field: lo.Ternary(object.Kind == diagnose.KindPool, "spec.template", "spec"), Action: Replace,
			Cause: string(cause.Cause), Already: !lo.FromPtr(e).created, Message: fmt.Sprintf("It was launched from an earlier version of the %s.", noun)})
	}
	return reasons
}
