package nodetemplate

import (
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// displacement names a DaemonSet that the edit would take off the node. Other pods outlive a change of labels,
// but the DaemonSet controller deletes a pod whose node no longer matches, with no regard for what depends on it.
func displacement(s Subject, taints []corev1.Taint, after *corev1.Node) string {
	if maps.Equal(s.Node.Labels, after.Labels) {
		return ""
	}
	var displaced []string
	for i := range s.DaemonSets {
		set := &s.DaemonSets[i]
		if selects(set, s.Node) && !selects(set, after) && runs(set, s.Pods, taints) {
			displaced = append(displaced, set.Namespace+"/"+set.Name)
		}
	}
	if len(displaced) == 0 {
		return ""
	}
	return fmt.Sprintf("the new labels would take the pod of DaemonSet %s off the node", slices.Min(displaced))
}

func selects(set *appsv1.DaemonSet, node *corev1.Node) bool {
	// The DaemonSet controller also takes a term that does not parse as no match.
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: set.Spec.Template.Spec}).Match(node)
	return matches
}

// runs counts a pod that is due as well as one that is there, so the verdict does not flip while a pod is being replaced.
func runs(set *appsv1.DaemonSet, pods []corev1.Pod, taints []corev1.Taint) bool {
	for i := range pods {
		if metav1.IsControlledBy(&pods[i], set) {
			return true
		}
	}
	barriers := slices.DeleteFunc(slices.Clone(taints), func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
	return scheduling.Taints(barriers).Tolerates(set.Spec.Template.Spec.Tolerations) == nil
}
