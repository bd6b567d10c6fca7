package running

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A replica is one pod of the controller.
type replica struct {
	Controller
	pod    *corev1.Pod
	status corev1.ContainerStatus
	// failing is set if the kubelet cannot pull or start its container, and leads if the Lease names it.
	running, failing, stopping, leads bool
}

// readReplicas returns the Deployment's pods, and the leader even if it is not one of them. lease may be nil.
func readReplicas(ctx context.Context, reader client.Reader, deployment *appsv1.Deployment, lease *coordinationv1.Lease) ([]replica, error) {
	selector, err := metav1.LabelSelectorAsSelector(deployment.Spec.Selector)
	if err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := reader.List(ctx, &pods, client.InNamespace(deployment.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, err
	}
	// A holder signs with its host name, an underscore and a UUID.
	leader, _, _ := strings.Cut(lo.FromPtr(lo.FromPtr(lease).Spec.HolderIdentity), "_")
	if leader != "" && !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Name == leader }) {
		// The holder may be gone. On the host's network, it has signed with its node's name.
		var pod corev1.Pod
		if reader.Get(ctx, client.ObjectKey{Namespace: deployment.Namespace, Name: leader}, &pod) == nil {
			pods.Items = append(pods.Items, pod)
		}
	}
	return lo.FilterMap(lo.ToSlicePtr(pods.Items), func(pod *corev1.Pod, _ int) (replica, bool) {
		container, isKarpenter := containerOf(pod.Spec)
		r := replica{Controller: describe(container), pod: pod, stopping: pod.DeletionTimestamp != nil, leads: pod.Name == leader}
		r.status, _ = lo.Find(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool { return status.Name == container.Name })
		r.failing = !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, lo.FromPtr(r.status.State.Waiting).Reason)
		r.running = pod.Status.Phase == corev1.PodRunning && !r.failing
		return r, isKarpenter
	}), nil
}

// readLease returns nil if the controller holds no election, or its Lease cannot be read.
func readLease(ctx context.Context, reader client.Reader, deployment *appsv1.Deployment, variables map[string]string) *coordinationv1.Lease {
	if off, _ := strconv.ParseBool(variables[noElectionVariable]); off {
		return nil
	}
	name := cmp.Or(variables[leaseNameVariable], "karpenter-leader-election")
	// The plugin asks for no verb but list.
	var leases coordinationv1.LeaseList
	if reader.List(ctx, &leases, client.InNamespace(cmp.Or(variables[leaseNamespaceVariable], deployment.Namespace))) != nil {
		return nil
	}
	return lo.FindOrElse(lo.ToSlicePtr(leases.Items), nil, func(lease *coordinationv1.Lease) bool { return lease.Name == name })
}
