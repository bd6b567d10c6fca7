package nodetemplate

import (
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

// Subject is a NodeClaim and its surroundings.
type Subject struct {
	Pool  *karpv1.NodePool
	Claim *karpv1.NodeClaim
	// Node is nil until the claim has registered.
	Node *corev1.Node
	// DaemonSets and the node's Pods can only turn an Edit into a Replace, so a caller may fetch them on seeing an Edit.
	DaemonSets []appsv1.DaemonSet
	Pods       []corev1.Pod
	// DaemonPod is optional. It finds a current pod of a DaemonSet on any node, which shows what admission adds to its template.
	DaemonPod func(*appsv1.DaemonSet) *corev1.Pod
	// FreshDaemonPod is optional. It finds such a pod that was admitted moments ago, and since the pool took its template.
	FreshDaemonPod func(*appsv1.DaemonSet) *corev1.Pod
	// Volumes are those that are bound to each pod's claims.
	Volumes map[client.ObjectKey][]*corev1.PersistentVolume
	// Arrivals take the place of Pods while there is no Node.
	Arrivals []Arrival
}

// Action is what a claim needs in order to agree with its pool's template.
type Action string

const (
	// None means that the claim agrees already.
	None Action = "None"
	// Adopt means that it agrees, and has no record yet.
	Adopt Action = "Adopt"
	// Edit means that it can be made to agree in place.
	Edit Action = "Edit"
	// Replace leaves it to Karpenter's drift.
	Replace Action = "Replace"
)

// Plan is the verdict on one claim.
type Plan struct {
	Action Action
	// Reason is set when an InPlace pool's claim must be replaced. It completes "The node is replaced because ...".
	Reason string
	// Harm is set if the reason is what runs on the node. Such a verdict changes when the pods do.
	Harm *Harm

	record record
	hash   string
}

// WritesClaim tells whether [Stamp] has anything to do. An Edit whose first write is done has only the Node left.
// A Replace has a record to write if the claim was still joining when its pool was edited.
func (p Plan) WritesClaim() bool {
	return p.hash != ""
}

func replaceFor(harm *Harm) Plan {
	return Plan{Action: Replace, Reason: harm.String(), Harm: harm}
}

// Assess compares a claim and its node with the pool's template.
func Assess(s Subject) Plan {
	plan := assessClaim(s)
	if plan.Action != None || s.Node == nil {
		return plan
	}
	node, behind := CatchUp(s.Claim, s.Node)
	if !behind {
		return plan
	}
	if harm := HarmOf(s, node); harm != nil {
		return replaceFor(harm)
	}
	return Plan{Action: Edit}
}

func assessClaim(s Subject) Plan {
	claimHash, hashed := s.Claim.Annotations[karpv1.NodePoolHashAnnotationKey]
	if !hashed || s.Claim.Annotations[karpv1.NodePoolHashVersionAnnotationKey] != karpv1.NodePoolHashVersion {
		// Karpenter does not compare such a claim either, until it has rehashed it.
		return Plan{Action: None}
	}
	mode, _ := apis.SyncModeOf(s.Pool)
	hash, target := s.Pool.Hash(), fieldsOf(s.Pool)
	current, err := recordOf(s.Claim)
	if claimHash == hash {
		if err != nil {
			return Plan{Action: Adopt, record: record{Version: apis.TemplateRecordVersion, Template: target}, hash: hash}
		}
		// An upgrade that rehashes claims in the middle of an edit leaves the hashes equal and the record behind.
		if mode != apis.InPlace || empty(changed(current.Template, target)) {
			return Plan{Action: None}
		}
		return planEdit(s, current, hash)
	}
	if mode != apis.InPlace {
		return Plan{Action: Replace}
	}
	if current, err = startingPoint(s.Pool, s.Claim); err != nil {
		return Plan{Action: Replace, Reason: err.Error()}
	}
	plan := planEdit(s, current, hash)
	// Pods come and go. Without a record, the drift would pass for one from before Plumbline's time, and never be undone.
	if plan.Harm != nil && s.Node != nil && !lo.HasKey(s.Claim.Annotations, apis.TemplateRecordAnnotation) {
		plan.record, plan.hash = record{Version: apis.TemplateRecordVersion, Template: current.Template}, claimHash
	}
	return plan
}

// startingPoint returns the record to edit from, provided that only editable fields have changed since.
func startingPoint(pool *karpv1.NodePool, claim *karpv1.NodeClaim) (record, error) {
	current, err := recordOf(claim)
	unrecorded := errors.Is(err, apis.ErrNoTemplateRecord)
	switch {
	case err == nil && hashMatches(pool, claim, current.Template):
		return current, nil
	case err != nil && !unrecorded:
		return record{}, err
	case unrecorded && drifted(claim):
		return record{}, errors.New("it had already drifted before Plumbline could record its template")
	case unrecorded:
		if from, ok := reconstruct(pool, claim); ok {
			return record{Template: from}, nil
		}
	}
	if fixed := fixedFieldsChanged(pool, claim); len(fixed) > 0 {
		return record{}, fmt.Errorf("spec.template.spec.%s changed, which only a new node can take", fixed[0])
	}
	return record{}, errors.New("it was made from a template that Plumbline cannot reconstruct")
}

func planEdit(s Subject, current record, hash string) Plan {
	next := current.next(fieldsOf(s.Pool), s.Node)
	if reason := needsNewNode(s.Pool, changed(current.Template, next.Template)); reason != "" {
		return Plan{Action: Replace, Reason: reason}
	}
	var harm *Harm
	if s.Node == nil {
		harm = foresee(s, next)
	} else {
		harm = HarmOf(s, next.applyTo(s.Claim, s.Node))
	}
	if harm != nil {
		return replaceFor(harm)
	}
	if reason := Overdue(s); reason != "" {
		return Plan{Action: Replace, Reason: reason}
	}
	return Plan{Action: Edit, record: next, hash: hash}
}

// needsNewNode says why no running node can take the edited keys, whatever runs on it. It returns "" if one can.
func needsNewNode(pool *karpv1.NodePool, edited keys) string {
	spec := pool.Spec.Template.Spec
	for _, taint := range spec.Taints {
		if taint.Effect == corev1.TaintEffectNoExecute && slices.Contains(edited.Taints, taintName(taint)) {
			return fmt.Sprintf("taint %q is new or changed, and would evict pods past their disruption budgets", taint.ToString())
		}
	}
	for _, key := range edited.Labels {
		if wellKnown(key) {
			return fmt.Sprintf("label %q changed, and is a well-known label that describes the machine", key)
		}
		if constrains(spec.Requirements, key) {
			return fmt.Sprintf("label %q changed, and the pool's requirements also name it", key)
		}
	}
	if key, found := lo.Find(edited.Annotations, controllerOwned); found {
		return fmt.Sprintf("annotation %q changed, and the controller keeps that one for itself", key)
	}
	return ""
}

// drifted reads the conditions directly, because StatusConditions() initialises those that are missing.
func drifted(claim *karpv1.NodeClaim) bool {
	return apis.Holds(claim, karpv1.ConditionTypeDrifted)
}

// Stamp returns the claim with a plan carried out: its labels, annotations, record and Karpenter's own hash.
// They must be stored in one write, and before the Node is changed.
func Stamp(claim *karpv1.NodeClaim, plan Plan) *karpv1.NodeClaim {
	claim = claim.DeepCopy()
	if !plan.WritesClaim() {
		return claim
	}
	claim.Labels = copyKeys(claim.Labels, plan.record.Template.Labels, plan.record.Edited.Labels)
	claim.Annotations = copyKeys(claim.Annotations, plan.record.Template.Annotations, plan.record.Edited.Annotations)
	claim.Annotations[apis.TemplateRecordAnnotation] = apis.TemplateRecord(plan.record).String()
	claim.Annotations[karpv1.NodePoolHashAnnotationKey] = plan.hash
	return claim
}

// CatchUp returns the node with the edits that its claim has taken and it has not, and whether there were any.
// If there were none, it returns its argument. Ask [HarmOf] before storing the result.
func CatchUp(claim *karpv1.NodeClaim, node *corev1.Node) (*corev1.Node, bool) {
	current, err := recordOf(claim)
	if err != nil || !current.aheadOf(node) {
		return node, false
	}
	node = current.applyTo(claim, node)
	// Registration copied the hash to the Node. Nothing reads it there, but a stale one would mislead.
	node.Annotations = copyKeys(node.Annotations, claim.Annotations, []string{karpv1.NodePoolHashAnnotationKey})
	return node, true
}

// Unfinished tells whether an edit in place has yet to reach the claim or its node.
// Going back to the official controller now would replace the node, or leave it cordoned or without the edit.
func Unfinished(s Subject) bool {
	if !s.Claim.DeletionTimestamp.IsZero() {
		return false
	}
	if current, err := recordOf(s.Claim); err == nil && s.Node != nil && (current.aheadOf(s.Node) || Cordoned(s.Node)) {
		return true
	}
	mode, _ := apis.SyncModeOf(s.Pool)
	if mode != apis.InPlace {
		return false
	}
	plan := Assess(s)
	return plan.Action == Edit || HidesDrift(s, plan)
}
