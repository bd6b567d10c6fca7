package fixes

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// withoutPodsOwn takes out of a changed template what admission gave the pod, and what came along because the change
// is to a list that a patch replaces whole. It may change what spec points to.
func withoutPodsOwn(spec, template corev1.PodSpec, pod *corev1.Pod) corev1.PodSpec {
	has := func(all []corev1.Toleration, t corev1.Toleration) bool {
		return slices.ContainsFunc(all, func(other corev1.Toleration) bool { return equality.Semantic.DeepEqual(other, t) })
	}
	spec.Tolerations = slices.DeleteFunc(spec.Tolerations, func(t corev1.Toleration) bool { return has(pod.Spec.Tolerations, t) && !has(template.Tolerations, t) })

	// The API server copies matchLabelKeys into a pod's selectors, and in a template they would outlive the revision.
	unresolve := func(selector *metav1.LabelSelector, keys []string) {
		if selector != nil {
			selector.MatchExpressions = slices.DeleteFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool { return slices.Contains(keys, r.Key) })
		}
	}
	for _, spread := range spec.TopologySpreadConstraints {
		unresolve(spread.LabelSelector, spread.MatchLabelKeys)
	}
	affinity := lo.FromPtr(spec.Affinity)
	for _, rules := range []corev1.PodAffinity{lo.FromPtr(affinity.PodAffinity), corev1.PodAffinity(lo.FromPtr(affinity.PodAntiAffinity))} {
		preferred := lo.Map(rules.PreferredDuringSchedulingIgnoredDuringExecution, func(t corev1.WeightedPodAffinityTerm, _ int) corev1.PodAffinityTerm { return t.PodAffinityTerm })
		for _, term := range append(preferred, rules.RequiredDuringSchedulingIgnoredDuringExecution...) {
			unresolve(term.LabelSelector, slices.Concat(term.MatchLabelKeys, term.MismatchLabelKeys))
		}
	}
	return spec
}
