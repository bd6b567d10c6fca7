package whypod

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

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/text"
)

// A scope is what a question is about.
type scope struct {
	// pods are the named pod, or else the pending pods of a workload or of the namespace.
	pods []*corev1.Pod
	// selector matches the pods of the workload, or all. It is nil for one pod.
	selector labels.Selector
	// kind and name are those of the target, if there is one.
	kind, name string
}

// IsWaiting tells whether a pod that has no node still wants one.
func IsWaiting(pod *corev1.Pod) bool {
	return podutils.IsActive(pod) && pod.Status.Phase != corev1.PodRunning
}

func pendingPods(ctx context.Context, reader client.Reader, namespace string, selector labels.Selector) ([]*corev1.Pod, error) {
	var list corev1.PodList
	if err := reader.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector}, client.MatchingFields{"spec.nodeName": ""}); err != nil {
		return nil, snapshot.ListError("pods", err)
	}
	pods := lo.Filter(lo.ToSlicePtr(list.Items), func(pod *corev1.Pod, _ int) bool { return IsWaiting(pod) })
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return pods, nil
}

// readScope reads nothing outside the question's namespace.
func (v *investigation) readScope(ctx context.Context) (s scope, err error) {
	kind, name, qualified := strings.Cut(v.Target, "/")
	if !qualified {
		kind, name = "pod", v.Target
	}
	key := client.ObjectKey{Namespace: v.Namespace, Name: name}
	s.kind, s.name = snapshot.KindNamed(strings.ToLower(kind)).Kind, name
	switch kind = strings.ToLower(kind); {
	case v.Target == "":
		s = scope{selector: labels.Everything()}
	case name == "":
		return s, fmt.Errorf("%s has no name after the slash", text.Quote(v.Target))
	case snapshot.KindNamed(kind).Kind == "Pod":
		var pod corev1.Pod
		if err := v.Direct.Get(ctx, key, &pod); err != nil {
			return s, fmt.Errorf("in namespace %s: %w", v.Namespace, err)
		}
		s.pods = []*corev1.Pod{&pod}
		return s, nil
	default:
		w, known := newWorkload(kind)
		if !known {
			return s, fmt.Errorf("cannot explain a %s: give a pod, deployment, statefulset, daemonset, replicaset or job", text.Quote(kind))
		}
		if err := v.Direct.Get(ctx, key, w.Object); err != nil {
			return s, fmt.Errorf("in namespace %s: %w", key.Namespace, err)
		}
		if s.selector, err = metav1.LabelSelectorAsSelector(*w.selector); err != nil {
			return s, err
		}
	}
	// The snapshot will need every pod anyway.
	s.pods, err = pendingPods(ctx, lo.Ternary[client.Reader](v.Namespace == "", v.Snapshot, v.Direct), v.Namespace, s.selector)
	return s, err
}

// A workload is an object that makes pods, with pointers to the fields that all such kinds have.
type workload struct {
	client.Object
	selector **metav1.LabelSelector
	template *corev1.PodTemplateSpec
}

// newWorkload returns an empty workload of a kind, which may be spelled in any way that kubectl takes.
func newWorkload(kind string) (workload, bool) {
	switch snapshot.KindNamed(kind).Kind {
	case "Deployment":
		w := &appsv1.Deployment{}
		return workload{w, &w.Spec.Selector, &w.Spec.Template}, true
	case "StatefulSet":
		w := &appsv1.StatefulSet{}
		return workload{w, &w.Spec.Selector, &w.Spec.Template}, true
	case "DaemonSet":
		w := &appsv1.DaemonSet{}
		return workload{w, &w.Spec.Selector, &w.Spec.Template}, true
	case "ReplicaSet":
		w := &appsv1.ReplicaSet{}
		return workload{w, &w.Spec.Selector, &w.Spec.Template}, true
	case "Job":
		w := &batchv1.Job{}
		return workload{w, &w.Spec.Selector, &w.Spec.Template}, true
	}
	return workload{}, false
}
