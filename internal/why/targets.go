package why

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/snapshot"
	"github.com/plumbline/plumbline/internal/text"
)

// PendingPods returns the pods of a namespace that have no node.
func PendingPods(ctx context.Context, reader client.Reader, namespace string) ([]*corev1.Pod, error) {
	return targetPods(ctx, reader, reader, namespace, "")
}

// targetPods returns the named pod, or else the pending pods of a workload or of the namespace.
func targetPods(ctx context.Context, reader, everything client.Reader, namespace, target string) ([]*corev1.Pod, error) {
	kind, name, qualified := strings.Cut(target, "/")
	if !qualified {
		kind, name = "pod", target
	}
	key := client.ObjectKey{Namespace: namespace, Name: name}
	selector := labels.Everything()
	switch kind = strings.ToLower(kind); {
	case target == "":
	case name == "":
		return nil, fmt.Errorf("%s has no name after the slash", text.Quote(target))
	case slices.Contains([]string{"po", "pod", "pods"}, kind):
		var pod corev1.Pod
		if err := reader.Get(ctx, key, &pod); err != nil {
			return nil, fmt.Errorf("in namespace %s: %w", namespace, err)
		}
		return []*corev1.Pod{&pod}, nil
	default:
		var err error
		if selector, err = workloadSelector(ctx, reader, kind, key); err != nil {
			return nil, err
		}
	}
	var list corev1.PodList
	if err := everything.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector}, client.MatchingFields{"spec.nodeName": ""}); err != nil {
		return nil, snapshot.ListError("pods", err)
	}
	pods := lo.Reject(lo.ToSlicePtr(list.Items), func(pod *corev1.Pod, _ int) bool { return podutils.IsTerminal(pod) || podutils.IsTerminating(pod) })
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return pods, nil
}

func workloadSelector(ctx context.Context, reader client.Reader, kind string, key client.ObjectKey) (labels.Selector, error) {
	var (
		workload client.Object
		selector **metav1.LabelSelector
	)
	// kubectl prints kinds with their group, as in deployment.apps.
	switch short, _, _ := strings.Cut(kind, "."); short {
	case "deploy", "deployment", "deployments":
		w := &appsv1.Deployment{}
		workload, selector = w, &w.Spec.Selector
	case "sts", "statefulset", "statefulsets":
		w := &appsv1.StatefulSet{}
		workload, selector = w, &w.Spec.Selector
	case "rs", "replicaset", "replicasets":
		w := &appsv1.ReplicaSet{}
		workload, selector = w, &w.Spec.Selector
	case "job", "jobs":
		w := &batchv1.Job{}
		workload, selector = w, &w.Spec.Selector
	default:
		return nil, fmt.Errorf("cannot explain a %s: give a pod, deployment, statefulset, replicaset or job", text.Quote(kind))
	}
	if err := reader.Get(ctx, key, workload); err != nil {
		return nil, fmt.Errorf("in namespace %s: %w", key.Namespace, err)
	}
	return metav1.LabelSelectorAsSelector(*selector)
}
