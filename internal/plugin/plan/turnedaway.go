package plan

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// turnedAway returns the pods that keep running on nodes that are edited in place, and whose successors those nodes
// would then refuse. It needs readWorkloads.
func (s *scenario) turnedAway(ctx context.Context, nodes []Node) []mover {
	var movers []mover
	for i, claim := range s.claims {
		node, edit := s.NodeOf(claim), s.edits[diagnose.Pool(apis.PoolName(claim))]
		if nodes[i].Action != Edit || node == nil || !edit.touches("spec.template", syncField) {
			continue
		}
		before, after := s.aroundEdit(claim, node)
		for _, pod := range lo.Filter(s.podsOf(claim), func(pod *corev1.Pod, _ int) bool { return podutils.IsReschedulable(pod) }) {
			if successor := s.others.successorOf(pod); s.takes(ctx, before, pod) && !s.takes(ctx, after, successor) {
				movers = append(movers, mover{pod: pod, successor: successor, turnedAway: true})
			}
		}
	}
	return movers
}

// aroundEdit returns the node before and after its pool's template is applied to it. They have only the pool's
// taints, as any other may be lifted at any time, and before has none: a pod that runs there is past them.
func (s *scenario) aroundEdit(claim *karpv1.NodeClaim, node *corev1.Node) (before, after *corev1.Node) {
	today, template := lo.FromPtr(s.today.pools[apis.PoolName(claim)]).Spec.Template, s.after.pools[apis.PoolName(claim)].Spec.Template
	before, after = &corev1.Node{ObjectMeta: node.ObjectMeta}, &corev1.Node{ObjectMeta: node.ObjectMeta}
	after.Labels = lo.Assign(lo.OmitByKeys(node.Labels, lo.Keys(today.Labels)), template.Labels)
	after.Spec.Taints = lo.Reject(template.Spec.Taints, func(taint corev1.Taint, _ int) bool {
		return slices.ContainsFunc(node.Spec.Taints, func(had corev1.Taint) bool { return had.MatchTaint(&taint) && had.Value == taint.Value })
	})
	return before, after
}

// takes applies each of kube-scheduler's filters that looks at a node's labels or taints.
func (s *scenario) takes(ctx context.Context, node *corev1.Node, pod *corev1.Pod) bool {
	if podspec.NeedsOf(pod, nil).Fit(podspec.Host{Node: node}).Answer != podspec.Yes || !lo.Every(lo.Keys(node.Labels), podspec.NeededKeys(pod)) {
		return false
	}
	// A volume that cannot be looked up rules out no node. If the cause is a failed read, the explainer reports it.
	places, _ := scheduler.NewVolumeTopology(s.snapshot).GetRequirements(ctx, pod)
	return len(places) == 0 || slices.ContainsFunc(places, func(place scheduling.Requirements) bool {
		return scheduling.NewLabelRequirements(node.Labels).IsCompatible(place)
	})
}
