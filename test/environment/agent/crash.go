package agent

import (
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/test/environment/awssim"
)

// CrashPods stands for an image that boots and then breaks what runs on it. Until the returned function is called, each
// pod that starts on an instance whose user data has the text is in CrashLoopBackOff.
func (a *Agent) CrashPods(userData string) (mend func()) {
	a.setBroken(func(instance awssim.Instance) bool { return strings.Contains(instance.Template.UserData, userData) })
	return func() {
		a.setBroken(nil)
		for _, key := range a.pods.ListKeys() {
			a.queue.Add(task{runPod, key})
		}
	}
}

func (a *Agent) setBroken(broken func(awssim.Instance) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.broken = broken
}

func (a *Agent) crashes(pod *corev1.Pod) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	instance, simulated := a.instances[pod.Spec.NodeName]
	return a.broken != nil && simulated && a.broken(instance)
}

func containers(pod *corev1.Pod, state corev1.ContainerState) []corev1.ContainerStatus {
	return lo.Map(pod.Spec.Containers, func(c corev1.Container, _ int) corev1.ContainerStatus {
		return corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: state, Ready: state.Running != nil}
	})
}
