package whynode

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/whypod"
)

// mostExplained bounds the pods for which the explainer finds the exact conflict. It takes about a second for each.
const mostExplained = 8

// placeless has a reason for each shape of pod that Karpenter finds no place for, or only one on a node that is not up yet.
func (s *simulation) placeless(ctx context.Context, m *fleetNode, results scheduler.Results) []nodecause.Reason {
	failed := lo.FilterMap(lo.Keys(results.PodErrors), func(pod *corev1.Pod, _ int) (*corev1.Pod, bool) {
		return s.original(pod), !podutils.IsProvisionable(pod)
	})
	slices.SortFunc(failed, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	reasons := lo.Map(lo.PartitionBy(failed, podcause.Shape), func(alike []*corev1.Pod, _ int) nodecause.Reason { return s.fitsNowhere(ctx, m, alike) })
	for _, node := range results.ExistingNodes {
		own := lo.Filter(node.Pods, func(pod *corev1.Pod, _ int) bool { return pod.Spec.NodeName == m.name() })
		if len(own) > 0 && !node.Initialized() {
			reasons = append(reasons, nodecause.Reason{Cause: nodecause.DestinationStarting, Source: nodecause.OfPod(own[0], ""),
				Message: fmt.Sprintf("The place for %s would be on %s, which has not come up yet.", nodecause.PodNames(own), node.Name()), Fix: "Wait, or ask why about that node."})
		}
	}
	return reasons
}

func (s *simulation) fitsNowhere(ctx context.Context, m *fleetNode, alike []*corev1.Pod) nodecause.Reason {
	pod := alike[0]
	if podutils.HasDRARequirements(pod) {
		return s.claimsDevices(alike)
	}
	reason := nodecause.Reason{Cause: nodecause.PodFitsNowhere, Source: nodecause.OfPod(pod, ""),
		Message: fmt.Sprintf("There is no other place for %s, on an existing node or a new one.", nodecause.PodNames(alike))}
	switch explanation, asked := s.explainPod(ctx, m, pod); {
	case !asked:
	case !explanation.Stuck():
		reason.Message += " Alone it would fit, but not beside the other pods that must move."
	default:
		reason.Message += " " + strings.ToUpper(explanation.Summary[:1]) + explanation.Summary[1:]
		if own, found := lo.Find(explanation.Conflict, func(c podcause.Constraint) bool { return c.Kind == "Pod" && c.Field != "" }); found {
			reason.Field = own.Field
		}
	}
	return reason
}

// explainPod asks why the pod would be stuck if it were pending and the node were gone.
func (s *simulation) explainPod(ctx context.Context, without *fleetNode, pod *corev1.Pod) (podcause.Explanation, bool) {
	if s.explained++; s.explained > mostExplained {
		return podcause.Explanation{}, false
	}
	s.state.MarkForDeletion(without.state.ProviderID())
	defer s.state.UnmarkForDeletion(without.state.ProviderID())
	facts, err := whypod.Facts(ctx, s.Picture, s.state)
	if err != nil {
		return podcause.Explanation{}, false
	}
	explainer, err := podcause.New(ctx, facts)
	if err != nil {
		return podcause.Explanation{}, false
	}
	pending := pod.DeepCopy()
	pending.Spec.NodeName, pending.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
	explanation, err := explainer.Explain(ctx, pending, podcause.Observed{})
	return explanation, err == nil
}

// othersFirst is for a node that would go, but for pods that are pending or on nodes that are leaving.
func othersFirst(m *fleetNode, results scheduler.Results) nodecause.Reason {
	isOthers := func(pod *corev1.Pod, _ int) bool { return pod.Spec.NodeName != m.name() }
	stranded := lo.Filter(lo.Keys(results.PodErrors), func(pod *corev1.Pod, i int) bool { return isOthers(pod, i) && !podutils.IsProvisionable(pod) })
	if len(stranded) > 0 {
		first := lo.MinBy(stranded, func(a, b *corev1.Pod) bool { return a.Namespace+"/"+a.Name < b.Namespace+"/"+b.Name })
		return nodecause.Reason{Cause: nodecause.PodFitsNowhere, Source: nodecause.OfPod(first, ""), Fix: "Ask why about node " + first.Spec.NodeName + ".",
			Message: fmt.Sprintf("There is no place for %s, from a node that is being deleted. Karpenter moves no other pod until there is.", nodecause.PodNames(stranded))}
	}
	others := lo.Filter(slices.Concat(
		lo.FlatMap(results.NewNodeClaims, func(claim *scheduler.NodeClaim, _ int) []*corev1.Pod { return claim.Pods }),
		lo.FlatMap(results.ExistingNodes, func(node *scheduler.ExistingNode, _ int) []*corev1.Pod { return node.Pods })), isOthers)
	return nodecause.Reason{Cause: nodecause.OtherPodsWaiting, Source: nodecause.OfClaim(m.Claim, ""),
		Message: fmt.Sprintf("It could go, but a place is also needed for %s, from elsewhere. Karpenter counts that against this move until they have one.", nodecause.PodNames(others))}
}

func several(claims []*scheduler.NodeClaim) nodecause.Reason {
	firsts := lo.Map(claims, func(claim *scheduler.NodeClaim, _ int) *corev1.Pod { return claim.Pods[0] })
	return nodecause.Reason{Cause: nodecause.SeveralNodesNeeded, Source: nodecause.OfPod(firsts[1], ""),
		Message: fmt.Sprintf("Without it, %d new nodes would be needed, as %s would not share one. Karpenter never replaces one node with several.", len(claims), nodecause.PodNames(firsts))}
}
