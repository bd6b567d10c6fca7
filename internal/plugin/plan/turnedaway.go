package plan

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// editInPlace gives the rehearsal the claim's Node as the edit leaves it. Pods keep running there even if it would
// refuse their successors, so it returns those of them.
func (c *comparison) editInPlace(ctx context.Context, claim *karpv1.NodeClaim) (refused []*corev1.Pod) {
	node, pool := c.NodeOf(claim), c.after.pools[apis.PoolName(claim)]
	if node == nil || !c.edits[diagnose.Pool(apis.PoolName(claim))].touches("spec.template", syncField) {
		return nil
	}
	today := lo.FromPtr(c.today.pools[pool.Name]).Spec.Template
	edited := node.DeepCopy()
	edited.Labels = lo.Assign(lo.OmitByKeys(node.Labels, lo.Keys(today.Labels)), pool.Spec.Template.Labels)
	edited.Spec.Taints = append(taintsWithout(node.Spec.Taints, slices.Concat(today.Spec.Taints, pool.Spec.Template.Spec.Taints)), pool.Spec.Template.Spec.Taints...)
	c.change.Edited[node.Name] = edited

	// Only the new taints count: a pod that runs there is past the others.
	before := &corev1.Node{ObjectMeta: node.ObjectMeta}
	after := &corev1.Node{ObjectMeta: edited.ObjectMeta, Spec: corev1.NodeSpec{Taints: taintsWithout(edited.Spec.Taints, node.Spec.Taints)}}
	return lo.Filter(c.podsOf(claim), func(pod *corev1.Pod, _ int) bool {
		return podutils.IsReschedulable(pod) && !c.rolled[pod.UID] && c.takes(ctx, before, pod) && !c.takes(ctx, after, pod)
	})
}

func taintsWithout(taints, unwanted []corev1.Taint) []corev1.Taint {
	return lo.Reject(taints, func(taint corev1.Taint, _ int) bool {
		return slices.ContainsFunc(unwanted, func(other corev1.Taint) bool { return other.MatchTaint(&taint) && other.Value == taint.Value })
	})
}

// trySuccessors has the rehearsal look for a place for each pod's successor, once all else is done.
func (c *comparison) trySuccessors(pods []*corev1.Pod) {
	if len(pods) == 0 {
		return
	}
	rollout := rehearsal.Rollout{Old: pods, Passing: true}
	for _, pod := range pods {
		successor := pending(pod)
		successor.UID += types.UID("-successor-of-" + pod.Namespace + "/" + pod.Name)
		rollout.New = append(rollout.New, successor)
		c.turnedAway[successor.UID] = pod
	}
	c.change.Rollouts = append(slices.Clip(c.change.Rollouts), rollout)
}

func pending(pod *corev1.Pod) *corev1.Pod {
	unbound := *pod
	unbound.Spec.NodeName, unbound.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
	return &unbound
}

// takes applies each of kube-scheduler's filters that looks at a node's labels or taints.
func (s *scenario) takes(ctx context.Context, node *corev1.Node, pod *corev1.Pod) bool {
	if podspec.NeedsOf(pod, nil).Fit(podspec.Host{Node: node}).Answer != podspec.Yes || !lo.Every(lo.Keys(node.Labels), podspec.NeededKeys(pod)) {
		return false
	}
	// A volume that cannot be looked up rules out no node.
	places, _ := scheduler.NewVolumeTopology(s.snapshot).GetRequirements(ctx, pod)
	return len(places) == 0 || slices.ContainsFunc(places, func(place scheduling.Requirements) bool {
		return scheduling.NewLabelRequirements(node.Labels).IsCompatible(place)
	})
}
