package agent

import (
	"context"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// refusal returns the reason for which a kubelet would fail a pod, or "". It judges labels and NoExecute taints, which
// can change under a running pod, and leaves resources and ports to the scheduler.
func refusal(pod *corev1.Pod, node *corev1.Node) string {
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches {
		return "NodeAffinity"
	}
	for _, taint := range node.Spec.Taints {
		tolerates := func(toleration corev1.Toleration) bool {
			return toleration.ToleratesTaint(logr.Discard(), &taint, false)
		}
		if taint.Effect == corev1.TaintEffectNoExecute && !slices.ContainsFunc(pod.Spec.Tolerations, tolerates) {
			return "TaintToleration"
		}
	}
	return ""
}

// admit returns the reason for which a new pod is refused, or "". It refuses none on the word of the cache alone.
func (a *Agent) admit(ctx context.Context, pod *corev1.Pod) (string, error) {
	if cached, found, _ := a.nodes.GetByKey(pod.Spec.NodeName); found && refusal(pod, cached.(*corev1.Node)) == "" {
		return "", nil
	}
	node, err := a.admin.Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	return refusal(pod, node), nil
}

// RestartKubelet admits a node's pods again, as a kubelet does when it starts. It fails those that the node's labels
// or NoExecute taints no longer suit, and returns their names.
func (a *Agent) RestartKubelet(ctx context.Context, nodeName string) (failed []string, err error) {
	node, err := a.admin.Nodes().Get(ctx, nodeName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	pods, err := a.admin.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName})
	if err != nil {
		return nil, err
	}
	for _, pod := range pods.Items {
		if reason := refusal(&pod, node); reason != "" && !hasEnded(&pod) && pod.DeletionTimestamp == nil {
			if err := a.failPod(ctx, &pod, reason); client.IgnoreNotFound(err) != nil {
				return failed, err
			}
			failed = append(failed, pod.Name)
		}
	}
	return failed, nil
}
