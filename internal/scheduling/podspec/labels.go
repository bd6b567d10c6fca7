// Package podspec reads what a pod asks of a node, and tells whether a given node has it. It makes no calls.
package podspec

import (
	"maps"
	"slices"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// RequiredTerms returns the alternatives of the pod's required node affinity. They are the pod's own, and not a copy.
func RequiredTerms(pod *corev1.Pod) []corev1.NodeSelectorTerm {
	required := nodeAffinity(pod).RequiredDuringSchedulingIgnoredDuringExecution
	return lo.FromPtr(required).NodeSelectorTerms
}

func nodeAffinity(pod *corev1.Pod) corev1.NodeAffinity {
	affinity := lo.FromPtr(pod.Spec.Affinity)
	return lo.FromPtr(affinity.NodeAffinity)
}

// Required returns each entry of the pod's nodeSelector, in order of key, and then every expression of its required terms.
func Required(pod *corev1.Pod) []corev1.NodeSelectorRequirement {
	var all []corev1.NodeSelectorRequirement
	for _, key := range slices.Sorted(maps.Keys(pod.Spec.NodeSelector)) {
		all = append(all, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{pod.Spec.NodeSelector[key]}})
	}
	for _, term := range RequiredTerms(pod) {
		all = append(all, term.MatchExpressions...)
	}
	return all
}

// Preferred returns every expression of the pod's preferred node affinity.
func Preferred(pod *corev1.Pod) (all []corev1.NodeSelectorRequirement) {
	for _, term := range nodeAffinity(pod).PreferredDuringSchedulingIgnoredDuringExecution {
		all = append(all, term.Preference.MatchExpressions...)
	}
	return all
}

// Expressions returns all that the pod says of a node's labels, whether it requires or prefers it.
func Expressions(pod *corev1.Pod) []corev1.NodeSelectorRequirement {
	return append(Required(pod), Preferred(pod)...)
}

// Alternatives is Karpenter's reading of the labels that a pod requires: one set for each term, and at least one.
func Alternatives(pod *corev1.Pod) []scheduling.Requirements {
	terms := RequiredTerms(pod)
	if len(terms) == 0 {
		terms = []corev1.NodeSelectorTerm{{}}
	}
	return lo.Map(terms, func(term corev1.NodeSelectorTerm, _ int) scheduling.Requirements {
		wants := scheduling.NewLabelRequirements(pod.Spec.NodeSelector)
		wants.Add(scheduling.NewNodeSelectorRequirements(term.MatchExpressions...).Values()...)
		return wants
	})
}

// Selects is Kubernetes' reading of whether the node has the labels that the pod requires. Unlike Karpenter's, it knows
// no alias for a key. A term that does not parse matches nothing.
func Selects(pod *corev1.Pod, node *corev1.Node) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return matches
}

// Meets is Selects for one expression.
func Meets(node *corev1.Node, expression corev1.NodeSelectorRequirement) bool {
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{expression}}
	met, _ := nodeaffinity.NewLazyErrorNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}).Match(node)
	return met
}

// Untolerated returns the taints that keep the pod off a node. It leaves out PreferNoSchedule: both schedulers give
// up on such a taint before they give up on a pod.
func Untolerated(pod *corev1.Pod, taints []corev1.Taint) []corev1.Taint {
	var hard []corev1.Taint
	for _, taint := range taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !corev1helpers.TolerationsTolerateTaint(logr.Discard(), pod.Spec.Tolerations, &taint, true) {
			hard = append(hard, taint)
		}
	}
	return hard
}

// Tolerates tells whether none of the taints keeps the pod off a node.
func Tolerates(pod *corev1.Pod, taints []corev1.Taint) bool {
	return len(Untolerated(pod, taints)) == 0
}

// MayUse returns a test of whether a pool, with these taints and requirements, could make a node for the pod.
func MayUse(pod *corev1.Pod) func([]corev1.Taint, scheduling.Requirements) bool {
	alternatives := Alternatives(pod)
	return func(taints []corev1.Taint, offered scheduling.Requirements) bool {
		return Tolerates(pod, taints) && slices.ContainsFunc(alternatives, func(wanted scheduling.Requirements) bool {
			return offered.IsCompatible(wanted, scheduling.AllowUndefinedWellKnownLabels)
		})
	}
}

// ClaimVolumes returns the volumes that have a PersistentVolumeClaim, and so may tie the pod to some nodes.
func ClaimVolumes(pod *corev1.Pod) []corev1.Volume {
	return lo.Filter(pod.Spec.Volumes, func(v corev1.Volume, _ int) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil })
}

// ClaimName is that of the PersistentVolumeClaim behind one of those volumes. An ephemeral volume's is made from the pod's.
func ClaimName(pod *corev1.Pod, volume corev1.Volume) string {
	if volume.PersistentVolumeClaim != nil {
		return volume.PersistentVolumeClaim.ClaimName
	}
	return pod.Name + "-" + volume.Name
}

// ClaimNames has that name for each of the pod's claims.
func ClaimNames(pod *corev1.Pod) []string {
	return lo.Map(ClaimVolumes(pod), func(volume corev1.Volume, _ int) string { return ClaimName(pod, volume) })
}

// HasClaims tells whether the pod has any ClaimVolumes.
func HasClaims(pod *corev1.Pod) bool { return len(ClaimVolumes(pod)) > 0 }
