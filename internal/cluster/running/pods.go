package running

import (
	"cmp"
	"context"
	"slices"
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
	// failing is set if the kubelet cannot pull or start its container, and leads if the Lease names it.
	running, failing, stopping, leads bool
}

// readReplicas returns the Deployment's pods, and the leader even if it is not one of them.
func readReplicas(ctx context.Context, reader client.Reader, deployment *appsv1.Deployment) ([]replica, error) {
	selector, err := metav1.LabelSelectorAsSelector(deployment.Spec.Selector)
	if err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := reader.List(ctx, &pods, client.InNamespace(deployment.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, err
	}
	leader := readLeader(ctx, reader, deployment)
	if leader != "" && !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Name == leader }) {
		// The holder may be gone. On the host's network, it has signed with its node's name.
		var pod corev1.Pod
		if reader.Get(ctx, client.ObjectKey{Namespace: deployment.Namespace, Name: leader}, &pod) == nil {
			pods.Items = append(pods.Items, pod)
		}
	}
	return lo.FilterMap(pods.Items, func(pod corev1.Pod, _ int) (replica, bool) {
		container, isKarpenter := containerOf(pod.Spec)
		r := replica{Controller: describe(container), failing: failsToStart(pod, container.Name), stopping: pod.DeletionTimestamp != nil, leads: pod.Name == leader}
		r.running = pod.Status.Phase == corev1.PodRunning && !r.failing
		return r, isKarpenter
	}), nil
}

func failsToStart(pod corev1.Pod, container string) bool {
	status, _ := lo.Find(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool { return status.Name == container })
	waiting := status.State.Waiting
	return waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason)
}

// readLeader returns the name of the pod that holds the Lease, or "" if that cannot be read.
func readLeader(ctx context.Context, reader client.Reader, deployment *appsv1.Deployment) string {
	container, _ := containerOf(deployment.Spec.Template.Spec)
	variables := describe(container).Variables
	name := cmp.Or(variables["LEADER_ELECTION_NAME"], "karpenter-leader-election")
	// A plan asks for no verb but list.
	var leases coordinationv1.LeaseList
	if reader.List(ctx, &leases, client.InNamespace(cmp.Or(variables["LEADER_ELECTION_NAMESPACE"], deployment.Namespace))) != nil {
		return ""
	}
	lease, _ := lo.Find(leases.Items, func(lease coordinationv1.Lease) bool { return lease.Name == name })
	// A holder signs with its host name, an underscore and a UUID.
	pod, _, _ := strings.Cut(lo.FromPtr(lease.Spec.HolderIdentity), "_")
	return pod
}
