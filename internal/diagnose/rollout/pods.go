package rollout

// This file tells a pod that fails from one that is slow.

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

const (
	// steadyTime is how long a moved pod must stay Ready. One with no probe is Ready until it crashes.
	steadyTime = 10 * time.Second
	// errorTime lets a pod get over an error at its start, such as a crash before the node's agents are up.
	errorTime = time.Minute
	// readyTime is how long a running pod may take to be Ready, beyond what its probes allow.
	readyTime = 5 * time.Minute
	// runTime is how long a pod may take to get a node, its volumes and its images: a Deployment's default deadline.
	runTime = 10 * time.Minute
)

// errorReasons are those for which a kubelet waits after something went wrong.
var errorReasons = []string{"CrashLoopBackOff", "ImagePullBackOff", "ErrImagePull", "CreateContainerError", "CreateContainerConfigError", "RunContainerError"}

func podCondition(pod *corev1.Pod, conditionType corev1.PodConditionType) corev1.PodCondition {
	found, _ := lo.Find(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == conditionType })
	return found
}

func ready(pod *corev1.Pod) bool {
	return podutils.IsActive(pod) && podCondition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// steady asks for a minute more for each restart, so that a pod that runs for a while between crashes is never taken for back.
func steady(pod *corev1.Pod, now time.Time) bool {
	needed := steadyTime + min(time.Duration(restarts(pod))*time.Minute, readyTime)
	return ready(pod) && now.Sub(podCondition(pod, corev1.PodReady).LastTransitionTime.Time) >= needed
}

func restarts(pod *corev1.Pod) int32 {
	return lo.SumBy(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) int32 { return c.RestartCount })
}

func overdue(pod *corev1.Pod, now time.Time) bool {
	return !ready(pod) && now.Sub(pod.CreationTimestamp.Time) > slowAfter
}

// struggles tells whether a pod that is not yet steady has done worse than a start that goes well.
func struggles(pod *corev1.Pod, now time.Time) bool { return restarts(pod) > 0 || overdue(pod, now) }

// podFailure returns what is wrong with a pod, as the end of a sentence, or "" while it may only be slow.
func podFailure(pod *corev1.Pod, now time.Time) string {
	age := now.Sub(pod.CreationTimestamp.Time)
	if ready(pod) || age <= errorTime {
		return ""
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil && slices.Contains(errorReasons, waiting.Reason) {
			return fmt.Sprintf("is in %s on node %s", waiting.Reason, pod.Spec.NodeName)
		}
	}
	if pod.Status.Phase == corev1.PodRunning {
		allowed := readyTime + probeTime(pod)
		if now.Sub(lo.Latest(pod.CreationTimestamp.Time, podCondition(pod, corev1.PodReady).LastTransitionTime.Time, lastStart(pod))) <= allowed {
			return ""
		}
		return fmt.Sprintf("runs on node %s, but is not Ready after %.0f minutes", pod.Spec.NodeName, allowed.Minutes())
	}
	switch {
	case age <= runTime:
		return ""
	case pod.Spec.NodeName == "":
		return fmt.Sprintf("has no node after %.0f minutes", runTime.Minutes())
	}
	return fmt.Sprintf("has not started on node %s after %.0f minutes", pod.Spec.NodeName, runTime.Minutes())
}

// lastStart leaves out restarts, or a pod that a liveness probe keeps killing would always be young.
func lastStart(pod *corev1.Pod) (last time.Time) {
	for _, container := range pod.Status.ContainerStatuses {
		if running := container.State.Running; running != nil && container.RestartCount == 0 {
			last = lo.Latest(last, running.StartedAt.Time)
		}
	}
	return last
}

// probeTime is how long the pod's author expects its start to take.
func probeTime(pod *corev1.Pod) (longest time.Duration) {
	for _, container := range pod.Spec.Containers {
		startup, readiness := lo.FromPtr(container.StartupProbe), lo.FromPtr(container.ReadinessProbe)
		seconds := int64(startup.InitialDelaySeconds) + int64(startup.PeriodSeconds)*int64(startup.FailureThreshold) + int64(readiness.InitialDelaySeconds)
		longest = max(longest, min(time.Duration(seconds), 24*60*60)*time.Second)
	}
	return longest
}

func workloadName(pod *corev1.Pod) string { return Owner(podspec.Workload(pod)).String() }
