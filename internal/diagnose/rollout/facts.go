package rollout

import (
	"cmp"
	"slices"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
)

// Facts are what the cluster shows of one pool. Nothing in them is changed.
type Facts struct {
	// Now is in whole seconds, as the API server's times are.
	Now      time.Time
	Revision string
	// NotReady and NotReadySince are what the function NotReady returns.
	NotReady      string
	NotReadySince time.Time
	Claims        []*karpv1.NodeClaim
	// Queued tells whether Karpenter's queue has a command for the claim.
	Queued func(*karpv1.NodeClaim) bool
	PodsOn func(node string) []*corev1.Pod
	PodsOf func(Owner) []*corev1.Pod
	// Replicas returns how many pods an owner wants, if that is known of its kind. It is asked only when pods are missing.
	Replicas func(Owner) (int, bool)
}

func (f Facts) claim(name string) *karpv1.NodeClaim {
	claim, _ := lo.Find(f.Claims, func(c *karpv1.NodeClaim) bool { return c.Name == name })
	return claim
}

// toMove returns the pods that a drain of the claim's node has yet to evict, and that would need another node.
func (f Facts) toMove(claim *karpv1.NodeClaim) []*corev1.Pod {
	if claim.Status.NodeName == "" {
		return nil
	}
	return lo.Filter(f.PodsOn(claim.Status.NodeName), func(pod *corev1.Pod, _ int) bool { return podutils.IsReschedulable(pod) })
}

// Outdated tells whether a claim has drifted, and its deletion has not begun.
func Outdated(claim *karpv1.NodeClaim) bool {
	return claim.DeletionTimestamp == nil && apis.Holds(claim, karpv1.ConditionTypeDrifted)
}

// current returns the claims that have not drifted, and are not being deleted.
func (f Facts) current() []*karpv1.NodeClaim {
	return lo.Filter(f.Claims, func(claim *karpv1.NodeClaim, _ int) bool { return claim.DeletionTimestamp == nil && !Outdated(claim) })
}

// newClaims returns the current claims that show what a launch gives today. An older one may have been spared only
// because the change is not for its kind of node.
func (f Facts) newClaims(started time.Time) []*karpv1.NodeClaim {
	outdated := lo.Filter(f.Claims, func(claim *karpv1.NodeClaim, _ int) bool { return Outdated(claim) })
	return lo.Filter(f.current(), func(claim *karpv1.NodeClaim, _ int) bool {
		younger := func(other *karpv1.NodeClaim) bool { return !other.CreationTimestamp.Before(&claim.CreationTimestamp) }
		return !claim.CreationTimestamp.Time.Before(started) || !slices.ContainsFunc(outdated, younger)
	})
}

// NotReady returns why and since when a pool is not Ready, or "".
func NotReady(pool *karpv1.NodePool) (why string, since time.Time) {
	// The class's condition says more than the summary does.
	for _, conditionType := range []string{karpv1.ConditionTypeNodeClassReady, status.ConditionReady} {
		if condition, _ := lo.Find(pool.Status.Conditions, func(c status.Condition) bool { return c.Type == conditionType }); condition.IsFalse() {
			return cmp.Or(condition.Message, condition.Reason, conditionType+"=False"), condition.LastTransitionTime.Time
		}
	}
	return "", time.Time{}
}

// ZoneOf returns the AZ ID of a claim, or its zone's name if it has none.
func ZoneOf(claim *karpv1.NodeClaim) string {
	return cmp.Or(claim.Labels[awsv1.LabelTopologyZoneID], claim.Labels[corev1.LabelTopologyZone])
}

func initialized(claim *karpv1.NodeClaim) bool {
	return apis.Holds(claim, karpv1.ConditionTypeInitialized)
}

// conditionOf returns an empty condition if the claim has none of that type.
func conditionOf(claim *karpv1.NodeClaim, conditionType string) status.Condition {
	found, _ := lo.Find(claim.Status.Conditions, func(c status.Condition) bool { return c.Type == conditionType })
	return found
}
