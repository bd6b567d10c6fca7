package podspec

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// AffinityTerms returns the pod's required affinity to other pods. They are the pod's own, and not a copy.
func AffinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	affinity := lo.FromPtr(pod.Spec.Affinity)
	return lo.FromPtr(affinity.PodAffinity).RequiredDuringSchedulingIgnoredDuringExecution
}

// AntiAffinityTerms returns the pod's required anti-affinity. They are the pod's own, and not a copy.
func AntiAffinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	affinity := lo.FromPtr(pod.Spec.Affinity)
	return lo.FromPtr(affinity.PodAntiAffinity).RequiredDuringSchedulingIgnoredDuringExecution
}

// SpreadKeys returns the topology keys over which the pod must spread.
func SpreadKeys(pod *corev1.Pod) []string {
	return lo.FilterMap(pod.Spec.TopologySpreadConstraints, func(spread corev1.TopologySpreadConstraint, _ int) (string, bool) {
		return spread.TopologyKey, spread.WhenUnsatisfiable == corev1.DoNotSchedule
	})
}

// KeysOf returns the topology key of each term.
func KeysOf(terms []corev1.PodAffinityTerm) []string {
	return lo.Map(terms, func(term corev1.PodAffinityTerm, _ int) string { return term.TopologyKey })
}

// NeededKeys returns the topology keys that a node must have for the pod: those of its required spreads and affinity.
func NeededKeys(pod *corev1.Pod) []string {
	return append(SpreadKeys(pod), KeysOf(AffinityTerms(pod))...)
}

// TopologyKeys returns, in sorted order, every label by which the pods count other pods, in preferences too.
func TopologyKeys(pods ...*corev1.Pod) []string {
	var keys []string
	for _, pod := range pods {
		keys = append(keys, KeysOf(slices.Concat(AffinityTerms(pod), AntiAffinityTerms(pod)))...)
		for _, spread := range pod.Spec.TopologySpreadConstraints {
			keys = append(keys, spread.TopologyKey)
		}
		affinity := lo.FromPtr(pod.Spec.Affinity)
		with, apart := lo.FromPtr(affinity.PodAffinity), lo.FromPtr(affinity.PodAntiAffinity)
		for _, term := range slices.Concat(with.PreferredDuringSchedulingIgnoredDuringExecution, apart.PreferredDuringSchedulingIgnoredDuringExecution) {
			keys = append(keys, term.PodAffinityTerm.TopologyKey)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Namespaces returns those in which a term of the pod's is sure to look. Its namespaceSelector may add others.
func Namespaces(pod *corev1.Pod, term corev1.PodAffinityTerm) []string {
	if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
		return []string{pod.Namespace}
	}
	return term.Namespaces
}

// Matches tells whether a term of the pod's selects the other pod. It is Maybe if that turns on a namespace's labels.
func Matches(pod *corev1.Pod, term corev1.PodAffinityTerm, other *corev1.Pod) Answer {
	answer := Yes
	if !slices.Contains(Namespaces(pod, term), other.Namespace) {
		if term.NamespaceSelector == nil {
			return No
		}
		answer = Maybe
	}
	if selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector); err != nil || !selector.Matches(labels.Set(other.Labels)) {
		return No
	}
	return answer
}
