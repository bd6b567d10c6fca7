package workloads

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (p *play) deployment(after *appsv1.Deployment) error {
	live, _ := p.live.(*appsv1.Deployment)
	switch {
	case after.Spec.Paused && p.changed:
		p.note("It is paused, so no pod is made from its new template.")
		if live == nil {
			return nil
		}
		return p.resize(func() *corev1.Pod { return p.replica(live, false) })
	case p.changed, live.Spec.Paused && !after.Spec.Paused && live.Status.UpdatedReplicas < live.Status.Replicas:
		return p.roll(after)
	}
	return p.resize(func() *corev1.Pod { return p.replica(after, false) })
}

func (p *play) roll(after *appsv1.Deployment) error {
	count, _ := Replicas(after)
	old := inOrderOfDeletion(p.pods)
	// The controller scales down before it rolls.
	surplus := max(len(old)-count, 0)
	p.Restarts = len(old) > surplus
	p.Dropped, p.Old, p.MinReady = old[:surplus], old[surplus:], time.Duration(after.Spec.MinReadySeconds)*time.Second
	rolling, quarter := lo.FromPtr(after.Spec.Strategy.RollingUpdate), intstr.FromString("25%")
	// Validate has refused what does not parse.
	p.Surge, _ = intstr.GetScaledValueFromIntOrPercent(cmp.Or(rolling.MaxSurge, &quarter), count, true)
	p.Unavailable, _ = intstr.GetScaledValueFromIntOrPercent(cmp.Or(rolling.MaxUnavailable, &quarter), count, false)
	if p.Surge == 0 && p.Unavailable == 0 {
		p.Unavailable = 1
	}
	if after.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType {
		p.Surge, p.Unavailable = 0, count
	}
	return p.addAlike(count, func() *corev1.Pod { return p.replica(after, true) })
}

// replica is a pod of a new ReplicaSet, or of today's.
func (p *play) replica(from client.Object, newSet bool) *corev1.Pod {
	revision := p.newRevision()
	owner := &metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: p.Name + "-" + revision, UID: p.uid("ReplicaSet", p.Name), Controller: new(true)}
	if !newSet && p.sample != nil {
		revision, owner = p.sample.Labels[appsv1.DefaultDeploymentUniqueLabelKey], metav1.GetControllerOf(p.sample)
	}
	return p.prototype(from, owner, map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: revision})
}

// resize adds or drops pods for a change of replicas.
func (p *play) resize(prototype func() *corev1.Pod) error {
	today, exists := Replicas(p.live)
	if !exists {
		today = len(p.pods)
	}
	count, _ := Replicas(p.after)
	return p.resizeFrom(today, count, prototype)
}

// resizeFrom does not make up for pods that are missing today: that is not the change's doing.
func (p *play) resizeFrom(today, count int, prototype func() *corev1.Pod) error {
	if count < today {
		p.Dropped = inOrderOfDeletion(p.pods)[:max(len(p.pods)-count, 0)]
	}
	return p.addAlike(count-today, prototype)
}

// inOrderOfDeletion is the ReplicaSet controller's order. Where that picks at random among pods of about one age, this
// takes the newest.
func inOrderOfDeletion(pods []*corev1.Pod) []*corev1.Pod {
	together := lo.CountValuesBy(pods, func(pod *corev1.Pod) string { return pod.Spec.NodeName })
	ranks := lo.SliceToMap(pods, func(pod *corev1.Pod) (*corev1.Pod, []int64) {
		ready, isReady := lo.Find(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		cost, _ := strconv.ParseInt(pod.Annotations[corev1.PodDeletionCost], 10, 32) // One that does not parse is 0.
		return pod, []int64{
			oneIf(pod.Spec.NodeName != ""), oneIf(pod.Status.Phase == corev1.PodUnknown) + 2*oneIf(pod.Status.Phase == corev1.PodRunning), oneIf(isReady),
			cost, -int64(together[pod.Spec.NodeName]), -ready.LastTransitionTime.Unix(), -pod.CreationTimestamp.Unix(),
		}
	})
	return slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int {
		return cmp.Or(slices.Compare(ranks[a], ranks[b]), cmp.Compare(a.Name, b.Name))
	})
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
