package podspec

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/utils/daemonset"
)

// ExpectedDaemonPod returns the pod for which Karpenter keeps room on a new node. That is a running one if there is any,
// because admission may have changed it. The caller may change the result.
func ExpectedDaemonPod(set *appsv1.DaemonSet, cluster *state.Cluster) (pod *corev1.Pod, running bool) {
	template := daemonset.PodForDaemonSet(set.DeepCopy())
	if pod = cluster.GetDaemonSetPod(set); pod == nil {
		return template, false
	}
	// The DaemonSet controller pins each pod to its node, in place of the template's terms.
	if pod.Name = set.Name; len(RequiredTerms(template)) > 0 {
		pod.Spec.Affinity = template.Spec.Affinity
	}
	return pod, true
}

// NextDaemonPod returns the pod that the DaemonSet controller would ask for, with the tolerations that it gives to all.
// It shares memory with the DaemonSet.
func NextDaemonPod(set *appsv1.DaemonSet) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace, Name: set.Name, Labels: set.Spec.Template.Labels}, Spec: set.Spec.Template.Spec}
	pod.Spec.Tolerations = slices.Clip(pod.Spec.Tolerations)
	tolerate := func(effect corev1.TaintEffect, taints ...string) {
		for _, key := range taints {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect})
		}
	}
	tolerate(corev1.TaintEffectNoExecute, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
	tolerate(corev1.TaintEffectNoSchedule, corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable)
	if pod.Spec.HostNetwork {
		tolerate(corev1.TaintEffectNoSchedule, corev1.TaintNodeNetworkUnavailable)
	}
	return pod
}
