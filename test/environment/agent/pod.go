package agent

import (
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// runPod acts a pod out. No container runs, and no probe is sent.
func (a *Agent) runPod(ctx context.Context, key string) error {
	object, found, err := a.pods.GetByKey(key)
	if !found {
		return err
	}
	pod := object.(*corev1.Pod)
	switch {
	case isController(pod):
		return nil
	case pod.DeletionTimestamp != nil:
		// The timestamp is the end of the grace period, and every pod takes all of it.
		if left := time.Until(pod.DeletionTimestamp.Time); left > 0 && !hasEnded(pod) {
			a.queue.AddAfter(task{runPod, key}, left)
			return nil
		}
		return a.as(pod.Spec.NodeName).Pods(pod.Namespace).Delete(ctx, pod.Name,
			metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	case hasEnded(pod):
		return nil
	case pod.Status.Phase == corev1.PodPending:
		return a.startPod(ctx, pod)
	default:
		return a.probePod(ctx, pod, key)
	}
}

func (a *Agent) startPod(ctx context.Context, pod *corev1.Pod) error {
	reason, err := a.admit(ctx, pod)
	if err != nil {
		return err
	}
	if reason != "" {
		return a.failPod(ctx, pod, reason)
	}
	if a.crashes(pod) {
		return a.writeStatus(ctx, pod, corev1.PodStatus{
			Phase: corev1.PodRunning, StartTime: new(metav1.Now()), Conditions: readiness(false),
			ContainerStatuses: containers(pod, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}),
		})
	}
	delay, ever := readyAfter(pod)
	return a.writeStatus(ctx, pod, corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(metav1.Now()), Conditions: readiness(ever && delay == 0)})
}

func (a *Agent) probePod(ctx context.Context, pod *corev1.Pod, key string) error {
	delay, ever := readyAfter(pod)
	if !ever || pod.Status.StartTime == nil || isTrue(pod, corev1.PodReady) || a.crashes(pod) {
		return nil
	}
	if left := time.Until(pod.Status.StartTime.Add(delay)); left > 0 {
		a.queue.AddAfter(task{runPod, key}, left)
		return nil
	}
	status := corev1.PodStatus{Conditions: readiness(true)}
	if len(pod.Status.ContainerStatuses) > 0 {
		status.ContainerStatuses = containers(pod, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}})
	}
	return a.writeStatus(ctx, pod, status)
}

// readyAfter returns how long after its start a pod is ready, if it ever is. A probe passes after its initial delay,
// except on a pause image, which listens on no port and has no program to run.
func readyAfter(pod *corev1.Pod) (delay time.Duration, ever bool) {
	for _, container := range pod.Spec.Containers {
		for _, probe := range lo.Compact([]*corev1.Probe{container.StartupProbe, container.ReadinessProbe}) {
			if image, _, _ := strings.Cut(path.Base(container.Image), ":"); image == "pause" {
				return 0, false
			}
			delay = max(delay, time.Duration(probe.InitialDelaySeconds)*time.Second)
		}
	}
	return delay, lo.EveryBy(pod.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool { return isTrue(pod, gate.ConditionType) })
}

func (a *Agent) failPod(ctx context.Context, pod *corev1.Pod, reason string) error {
	return a.writeStatus(ctx, pod, corev1.PodStatus{
		Phase: corev1.PodFailed, Reason: reason, Message: "Pod was rejected: Predicate " + reason + " failed", Conditions: readiness(false),
	})
}

// writeStatus merges the fields that are set. The UID keeps it from a later pod of the same name.
func (a *Agent) writeStatus(ctx context.Context, pod *corev1.Pod, status corev1.PodStatus) error {
	patch := lo.Must(json.Marshal(map[string]any{"metadata": map[string]any{"uid": pod.UID}, "status": status}))
	_, err := a.as(pod.Spec.NodeName).Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: "kubelet"}, "status")
	return err
}

func readiness(ready bool) []corev1.PodCondition {
	return []corev1.PodCondition{{Type: corev1.PodReady, Status: lo.Ternary(ready, corev1.ConditionTrue, corev1.ConditionFalse), LastTransitionTime: metav1.Now()}}
}

func isTrue(pod *corev1.Pod, condition corev1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition && c.Status == corev1.ConditionTrue })
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}
