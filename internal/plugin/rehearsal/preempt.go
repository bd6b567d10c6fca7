package rehearsal

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// fitOn tells whether a pod would fit on a node, were some of the node's pods gone.
func fitOn(p *pod, n *node, gone []*pod) podspec.Fit {
	free := n.unrequested()
	if len(gone) > 0 {
		free = resources.Merge(append(lo.Map(gone, func(other *pod, _ int) corev1.ResourceList { return other.requests() }), free)...)
	}
	return p.fit().Fit(podspec.Host{Node: n.asHost(), Free: free, Pods: lo.Map(lo.Without(n.pods, gone...), func(other *pod, _ int) *corev1.Pod { return other.Pod })})
}

func priority(p *pod) int32 { return corev1helpers.PodPriority(p.Pod) }

// preempt makes room for a pod as kube-scheduler would, on the node where that takes the fewest pods of lower priority.
func (w *world) preempt(p *pod, among []*node) bool {
	var fewest []*pod
	for _, n := range among {
		if victims := victimsOn(n, p, nil); len(victims) > 0 && (fewest == nil || len(victims) < len(fewest)) {
			fewest = victims
		}
	}
	for _, victim := range fewest {
		w.evict(victim)
	}
	return fewest != nil
}

// victimsOn takes all pods of lower priority, and then spares each that can be, the most important first. It
// returns nil if that makes no room, also with the pods that are gone anyway.
func victimsOn(n *node, p *pod, gone []*pod) []*pod {
	victims := lo.Filter(n.pods, func(other *pod, _ int) bool { return other.aim != nil && priority(other) < priority(p) })
	if len(victims) == 0 || lo.FromPtr(p.Spec.PreemptionPolicy) == corev1.PreemptNever || fitOn(p, n, slices.Concat(gone, victims)).Answer == podspec.No {
		return nil
	}
	for _, spared := range slices.SortedStableFunc(slices.Values(victims), func(a, b *pod) int { return cmp.Compare(priority(b), priority(a)) }) {
		if fewer := lo.Without(victims, spared); fitOn(p, n, slices.Concat(gone, fewer)).Answer != podspec.No {
			victims = fewer
		}
	}
	return victims
}
