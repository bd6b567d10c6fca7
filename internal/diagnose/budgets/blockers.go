package budgets

import (
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/diagnose"
)

// The kinds of object that hold a node up.
const (
	KindPod = "Pod"
	KindPDB = "PodDisruptionBudget"
)

// Blocker is a Node or a Pod with karpenter.sh/do-not-disrupt, or a PodDisruptionBudget that allows no eviction now.
type Blocker struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Overlapping is set for a budget that shares a pod with another. Kubernetes never evicts such a pod.
	Overlapping bool `json:"overlapping,omitempty"`
}

// String completes "blocked by ...".
func (b Blocker) String() string {
	switch {
	case b.Kind == diagnose.KindNode:
		return "do-not-disrupt on the node"
	case b.Kind == KindPod:
		return fmt.Sprintf("do-not-disrupt on pod %s/%s", b.Namespace, b.Name)
	case b.Overlapping:
		return fmt.Sprintf("%s %s/%s, which shares a pod with another", b.Kind, b.Namespace, b.Name)
	}
	return fmt.Sprintf("%s %s/%s", b.Kind, b.Namespace, b.Name)
}

// Blockers returns all that keeps Karpenter from disrupting a node, where Karpenter stops at the first.
// pods are the node's, and budgets come from pdb.NewLimits.
func Blockers(node *corev1.Node, pods []*corev1.Pod, budgets pdb.Limits, now time.Time) []Blocker {
	var blockers []Blocker
	clock := clocktesting.NewFakeClock(now)
	if node.Annotations[karpv1.DoNotDisruptAnnotationKey] == "true" {
		blockers = append(blockers, Blocker{Kind: diagnose.KindNode, Name: node.Name})
	}
	for _, pod := range pods {
		if !podutils.IsDisruptable(pod, clock, nil) {
			blockers = append(blockers, Blocker{Kind: KindPod, Namespace: pod.Namespace, Name: pod.Name})
		}
		keys, _ := budgets.CanEvictPods([]*corev1.Pod{pod}, clock, nil)
		for _, key := range keys {
			blockers = append(blockers, Blocker{Kind: KindPDB, Namespace: key.Namespace, Name: key.Name, Overlapping: len(keys) > 1})
		}
	}
	return lo.Uniq(blockers)
}

// OverriddenAfter returns how long into a drift or a deletion of the claim the blocker counts, if there is a limit.
// The period is the claim's own: an edit of the pool's reaches only new nodes. Consolidation overrides nothing.
func (b Blocker) OverriddenAfter(claim *karpv1.NodeClaim) (time.Duration, bool) {
	if b.Kind == diagnose.KindNode || claim.Spec.TerminationGracePeriod == nil {
		return 0, false
	}
	return claim.Spec.TerminationGracePeriod.Duration, true
}
