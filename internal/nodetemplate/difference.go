package nodetemplate

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
)

// FieldManager is the name under which Plumbline's writes appear in managedFields.
const FieldManager = "plumbline"

// Difference is a declared label or taint that a Node lacks, or has with another value.
type Difference struct {
	Key string
	// Effect is empty for a label.
	Effect corev1.TaintEffect
	Want   string
	// Found is nil when the Node lacks the key.
	Found *string
	// Manager last wrote the label, or the Node's list of taints. It is empty where managedFields do not tell,
	// as after the removal of a label.
	Manager string
}

// Evicts tells whether putting it back could evict running pods.
func (d Difference) Evicts() bool {
	return d.Effect == corev1.TaintEffectNoExecute
}

// Declared spells what the Node should have: "label team=a", "taint dedicated=a:NoSchedule".
func (d Difference) Declared() string {
	if d.Effect == "" {
		return fmt.Sprintf("label %s=%s", d.Key, d.Want)
	}
	return "taint " + new(d.taint()).ToString()
}

func (d Difference) String() string {
	text := d.Declared() + " is missing"
	if d.Found != nil {
		text = fmt.Sprintf("%s has the value %q", d.Declared(), *d.Found)
	}
	switch {
	case d.Manager == "":
		return text
	case d.Effect == "":
		return fmt.Sprintf("%s (set by %q)", text, d.Manager)
	}
	return fmt.Sprintf("%s (taints last written by %q)", text, d.Manager)
}

func (d Difference) taint() corev1.Taint {
	return corev1.Taint{Key: d.Key, Value: d.Want, Effect: d.Effect}
}

// Running tells whether Karpenter has registered the node and is not terminating it. Only then is it ours to judge.
func Running(claim *karpv1.NodeClaim, node *corev1.Node) bool {
	if node == nil || !node.DeletionTimestamp.IsZero() || !claim.DeletionTimestamp.IsZero() || !apis.Holds(claim, karpv1.ConditionTypeRegistered) {
		return false
	}
	// The Node may be an older read than the claim. The label alone would not do, as it can be removed like any other.
	return node.Labels[karpv1.NodeRegisteredLabelKey] == "true" ||
		slices.Contains(node.Finalizers, karpv1.TerminationFinalizer) && !closedToPods(node)
}

// Differences lists how a running node departs from what its claim took from the pool, labels first.
// An edit that has yet to reach the node is not a difference: see [Unfinished].
func Differences(claim *karpv1.NodeClaim, node *corev1.Node) []Difference {
	if !Running(claim, node) {
		return nil
	}
	node, _ = CatchUp(claim, node)
	want := declared(claim)
	want.Labels[karpv1.NodeRegisteredLabelKey] = "true"
	if demoting(claim, node) {
		want.Labels = lo.OmitBy(want.Labels, func(key, _ string) bool {
			return key == karpv1.CapacityTypeLabelKey || cloudprovider.ReservedCapacityLabels.Has(key)
		})
	}
	differences := compare(want, node)
	for i := range differences {
		differences[i].Manager = lastWriter(node, differences[i])
	}
	return differences
}

// declared is the template's labels and permanent taints, and the labels that Karpenter chose for the claim.
func declared(claim *karpv1.NodeClaim) fields {
	current, err := recordOf(claim)
	if errors.Is(err, apis.ErrNoTemplateRecord) {
		// The spec is immutable, so it is only right for a claim that has never been edited.
		current.Template.Taints = claim.Spec.Taints
	}
	chosen := lo.PickBy(claim.Labels, func(key, _ string) bool { return wellKnown(key) || constrains(claim.Spec.Requirements, key) })
	return fields{
		Labels: lo.Assign(chosen, lo.OmitBy(current.Template.Labels, func(key, _ string) bool { return wellKnown(key) })),
		Taints: lo.Reject(current.Template.Taints, func(taint corev1.Taint, _ int) bool {
			return scheduling.IsKnownEphemeralTaint(&taint) || indexOfTaint(claim.Spec.StartupTaints, taintName(taint)) >= 0
		}),
	}
}

// demoting tells whether Karpenter is relabelling a node whose capacity reservation has ended. It writes the claim
// and the Node in turn, and a repair in between would leave the reservation's labels on the Node for good.
func demoting(claim *karpv1.NodeClaim, node *corev1.Node) bool {
	types := []string{claim.Labels[karpv1.CapacityTypeLabelKey], node.Labels[karpv1.CapacityTypeLabelKey]}
	return slices.Contains(types, karpv1.CapacityTypeReserved) && slices.Contains(types, karpv1.CapacityTypeOnDemand)
}

func compare(want fields, node *corev1.Node) []Difference {
	var differences []Difference
	check := func(d Difference, name string, actual map[string]string) {
		if found, present := actual[name]; !present {
			differences = append(differences, d)
		} else if found != d.Want {
			d.Found = &found
			differences = append(differences, d)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(want.Labels)) {
		check(Difference{Key: key, Want: want.Labels[key]}, key, node.Labels)
	}
	taints := taintValues(node.Spec.Taints)
	for _, taint := range want.Taints {
		check(Difference{Key: taint.Key, Effect: taint.Effect, Want: taint.Value}, taintName(taint), taints)
	}
	return differences
}

func lastWriter(node *corev1.Node, d Difference) string {
	path := []string{"spec", "taints"}
	if d.Effect == "" {
		path = []string{"metadata", "labels", d.Key}
	}
	for _, entry := range node.ManagedFields {
		// Karpenter rewrites the list of taints in passing, and never removes a declared one.
		if entry.Manager != FieldManager && entry.Manager != "karpenter" && apis.Owns(entry, path...) {
			return entry.Manager
		}
	}
	return ""
}
